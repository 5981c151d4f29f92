from . import images as images
from . import removal as removal
from . import scenes as scenes
from . import scoring as scoring
from .config import load_config as load_config
from .detection.detector import Detector as Detector
from .detection.detector import load_detector as load_detector
from .detection.recipes.anchored import repair_labels as repair_labels
from .detection.recipes.base import Recipe as Recipe
from .detection.recipes.paper import accept as accept
from .detection.recipes.paper import threshold_map as threshold_map
from .detection.recipes.paper import tune_labels as tune_labels
from .errors import SiltError as SiltError
from .ops.counterfeit import distraction as distraction
from .ops.counterfeit import random_noise as random_noise
from .ops.views import fuse as fuse
from .ops.views import merge_views as merge_views
from .ops.views import split_views as split_views
from .removal.remover import Remover as Remover
from .removal.remover import load_remover as load_remover
from .server.launcher import Server as Server
from .server.launcher import start_server as start_server
from .training import train as train

__version__: str
