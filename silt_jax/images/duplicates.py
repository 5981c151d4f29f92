"""Near-duplicate detection. A recompressed or resized copy matches, and another shot of the same scene does not."""

import base64
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from silt_jax import images
from silt_jax.host.threads import map_in_threads

_THUMBNAIL_SIDE, _COMPARISON_SIDE = 6, 96  # Pixels.
# In 8-bit levels. Tuned on SRD's and SBU's images, downsampled up to three times and saved at JPEG quality 50.
_MAX_THUMBNAIL_DIFFERENCE, _MAX_MEAN_DIFFERENCE, _MAX_LOCAL_DIFFERENCE = 6, 2, 8
_EDGE_TOLERANCE = 0.25  # As a fraction of the local range.
_NEIGHBOR_COUNT = 8  # Only the nearest are compared, so that a fixed camera's frames do not take quadratic time.


class ImageFingerprint(NamedTuple):
    path: Path
    digest: str  # Of its pixels.
    thumbnail: str


def create_thumbnail(image: images.RgbImage) -> str:
    """Returns the RGB bytes of `image` at `_THUMBNAIL_SIDE`, in Base64."""
    return base64.b64encode(images.resize_image(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)).tobytes()).decode()


def find_duplicates(
    queries: Sequence[ImageFingerprint], references: Sequence[ImageFingerprint], *, exact: bool = False
) -> list[bool]:
    """Returns whether each of `queries` has the pixels of a reference or, unless `exact`, is a near-duplicate."""
    references_by_digest = {reference.digest: reference for reference in references}
    if exact or not (queries and references):
        return [query.digest in references_by_digest for query in queries]
    references = list(references_by_digest.values())
    distances, neighbors = KDTree(_decode_thumbnails(references)).query(
        _decode_thumbnails(queries),
        k=list(range(1, _NEIGHBOR_COUNT + 1)),
        p=np.inf,
        distance_upper_bound=_MAX_THUMBNAIL_DIFFERENCE + 0.5,
    )

    @functools.lru_cache(4096)
    def read_low_res(path: Path) -> np.ndarray:
        gray = images.convert_to_gray(images.read_photo(path))
        low_res = images.resize_image(gray, (_COMPARISON_SIDE, _COMPARISON_SIDE))
        return cv2.GaussianBlur(low_res.astype(np.float32), (0, 0), 1.5)

    def is_duplicate(index: int) -> bool:
        query, candidates = queries[index], neighbors[index][np.isfinite(distances[index])]
        return query.digest in references_by_digest or any(
            _is_similar(read_low_res(query.path), read_low_res(references[candidate].path)) for candidate in candidates
        )

    return list(map_in_threads(is_duplicate, range(len(queries))))


def _is_similar(first: np.ndarray, second: np.ndarray) -> bool:
    """Resizing may shift an edge by a fraction of a pixel, so the tolerance grows with the local range."""
    difference, local_range = np.abs(first - second), cv2.morphologyEx(first, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    excess = difference - _EDGE_TOLERANCE * local_range
    return difference.mean() <= _MAX_MEAN_DIFFERENCE and excess.max() <= _MAX_LOCAL_DIFFERENCE


def _decode_thumbnails(fingerprints: Sequence[ImageFingerprint]) -> np.ndarray:
    return np.array([np.frombuffer(base64.b64decode(each.thumbnail), np.uint8) for each in fingerprints], float)
