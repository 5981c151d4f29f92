from .masks import score_masks as score_masks
from .results import score_images as score_images
