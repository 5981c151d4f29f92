"""The previews in a run's `report/`: a JPEG of each image, and a PNG for each version of its mask."""

import base64
import hashlib

import cv2
import numpy as np

from silt_jax import images
from silt_jax.data.decisions import MaskVersion
from silt_jax.data.label_store import get_version_directory

PREVIEW_SIZE = 1280  # Pixels along the longer side.


def hash_item_id(item_id: str) -> str:
    """Returns a URL-safe key, which is the file stem of the item's previews."""
    return hashlib.sha256(item_id.encode(errors="surrogateescape")).hexdigest()[:12]


def get_image_name(item_id: str) -> str:
    return f"report/photos/{hash_item_id(item_id)}.jpg"


def get_masks_name(item_id: str, version: MaskVersion) -> str:
    return f"report/{get_version_directory(version)}/{hash_item_id(item_id)}.png"


def stack_masks(red: images.Mask, green: images.Mask, shape: images.Shape) -> images.RgbImage:
    """Returns two masks, binarized at `shape`, as the channels that the viewer's filters color."""
    channels = [images.encode_mask(images.is_shadow(images.resize_image(mask, shape))) for mask in (red, green)]
    return cv2.merge([*channels, np.zeros_like(channels[0])])


def encode_jpeg(image: images.RgbImage) -> bytes:
    return cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def encode_data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
