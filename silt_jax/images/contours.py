"""The alignment of a mask's contour with the image's edges.

A true shadow's contour lies on an edge, dark inside and bright outside. The contour of an incomplete, shifted or loose
mask crosses uniform regions instead. The measure uses no network, so it is independent of the model that it assesses.
"""

from typing import NamedTuple

import cv2
import numpy as np

from silt_jax import images

_WORKING_SIDE = 256  # The shorter side is limited to this, so that a penumbra is a few pixels wide.
_MAX_MARGIN = 20  # The largest erosion, in pixels at that size.
# An eroded contour needs this multiple of the original's edge strength, and this much for each contour pixel.
# Tuned on SRD's training masks, true and dilated.
_MIN_STRENGTH_RATIO, _MIN_CONTRAST = 3, 0.04
# A component must be this thick, and gain this edge strength for each contour pixel that it adds.
# Tuned on SRD's noisy masks.
_MIN_THICKNESS, _EDGE_COST = 3, 0.005
# For a trusted network's proposals, tuned on sbu-dev's masks with the noise of benchmarks/label_noise.py:
# the edge cost as a multiple of the proposal's contrast, and a pixel's gain as a multiple of the error rate.
_RELATIVE_EDGE_COST, _AREA_GAIN = 0.045, 0.04


def _downsample_pair(gray: np.ndarray, shadow: np.ndarray) -> tuple[np.ndarray, images.Mask]:
    """Returns the log luminance and the soft mask, at the working size."""
    scale = min(1, _WORKING_SIDE / min(gray.shape))
    shape = round(gray.shape[0] * scale), round(gray.shape[1] * scale)
    log_luminance = np.log(images.resize_image(gray, shape) + np.float32(8))
    return log_luminance, images.resize_image(images.encode_mask(shadow), shape)


class EdgeFit(NamedTuple):
    edge_strength: float  # The inward drop in log luminance, summed along the contour.
    length: float

    @property
    def contrast(self) -> float | None:
        """The edge strength per unit of contour length, or None if there is no contour."""
        return self.edge_strength / self.length if self.length > 1 else None


def measure_edge_fit(gray: np.ndarray, shadow: np.ndarray) -> EdgeFit:
    """Returns `-sum(grad(log luminance) . grad(mask))` and `sum(|grad(mask)|)`, for `[h, w]` inputs."""
    (image_x, image_y), (mask_x, mask_y) = map(_compute_gradient, _downsample_pair(gray, shadow))
    return EdgeFit(float(-(image_x * mask_x + image_y * mask_y).sum()), float(np.hypot(mask_x, mask_y).sum()))


def compute_edge_statistics(gray: np.ndarray, shadow: np.ndarray, *, prefix: str = "") -> dict[str, float | None]:
    """Returns `measure_edge_fit` under the keys that `summary.json` uses."""
    result = measure_edge_fit(gray, shadow)
    return {f"{prefix}edge_contrast": result.contrast, f"{prefix}edge_total": result.edge_strength}


def _compute_gradient(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(array, cv2.CV_32F, 1, 0), cv2.Sobel(array, cv2.CV_32F, 0, 1)


def _compute_distance_to_contour(shadow: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(images.encode_mask(shadow), cv2.DIST_L2, 5)


def _compute_laplacian(log_luminance: np.ndarray) -> np.ndarray:
    """By the divergence theorem, its sum over a region is the edge strength of the region's contour."""
    return cv2.Laplacian(cv2.GaussianBlur(log_luminance, (0, 0), 1.5), cv2.CV_32F)


def filter_changes_by_edges(
    gray: np.ndarray, start: np.ndarray, proposal: np.ndarray, *, is_trusted: bool = False
) -> np.ndarray:
    """Returns `start`, with each component that `proposal` adds or removes if that moves the contour onto edges.

    If the proposal `is_trusted`, edges count only as far as they compare with the proposal's own, and each changed
    pixel counts too, in proportion to the mask's false-positive or false-negative rate against the proposal.
    """
    log_luminance, before = _downsample_pair(gray, start)
    laplacian, before, result = _compute_laplacian(log_luminance), images.is_shadow(before), start.copy()
    cross = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.float32)

    def count_neighbors(array: np.ndarray) -> np.ndarray:
        return cv2.filter2D(array.astype(np.float32), -1, cross, borderType=cv2.BORDER_REPLICATE)

    edge_cost = (
        max(_EDGE_COST, _RELATIVE_EDGE_COST * (measure_edge_fit(gray, proposal).contrast or 0))
        if is_trusted
        else _EDGE_COST
    )
    for sign, editable, proposed in ((1, ~before, proposal), (-1, before, ~proposal)):
        changed = proposed & (start != proposal)
        error_rate = np.count_nonzero(changed) / (np.count_nonzero(proposed) or 1)
        pixel_gain = sign * laplacian + is_trusted * _AREA_GAIN * error_rate
        low_res_changed = images.is_shadow(images.resize_image(images.encode_mask(changed), before.shape)) & editable
        # An opening drops the thin differences that a mask and a prediction always have along a contour.
        opened = cv2.morphologyEx(images.encode_mask(low_res_changed), cv2.MORPH_OPEN, np.ones((_MIN_THICKNESS,) * 2))
        components = low_res_changed & (cv2.dilate(opened, np.ones((_MIN_THICKNESS,) * 2)) > 0)
        count, labels = cv2.connectedComponents(images.encode_mask(components))
        gains, added_lengths, removed_lengths = (
            np.bincount(labels.ravel(), weights.ravel(), count)
            for weights in (pixel_gain, count_neighbors(editable & ~components), count_neighbors(~editable))
        )
        is_accepted = gains > edge_cost * (added_lengths - removed_lengths)
        is_accepted[0] = False
        accepted_region = cv2.dilate(images.encode_mask(is_accepted[np.asarray(labels, int)]), np.ones((3, 3)))
        result ^= changed & images.is_shadow(images.resize_image(accepted_region, start.shape))
    return result


def erode_margin(gray: np.ndarray, shadow: np.ndarray) -> np.ndarray:
    """Erodes a mask that was drawn with a margin around its shadow. Returns any other `shadow` itself.

    The erosion depth maximizes the contour's edge strength. A network trained on such masks learns the margin, so it
    cannot remove it.
    """
    log_luminance, low_res = _downsample_pair(gray, shadow)
    distances = _compute_distance_to_contour(images.is_shadow(low_res))
    distances = np.ceil(np.minimum(distances, _MAX_MARGIN + 1)).astype(int)
    laplacian = _compute_laplacian(log_luminance)
    edge_strengths = np.bincount(distances.ravel(), laplacian.ravel(), _MAX_MARGIN + 2)[:0:-1].cumsum()[::-1]
    margin, length = edge_strengths.argmax(), np.count_nonzero(distances == 1)
    if margin == 0 or edge_strengths[margin] <= max(_MIN_STRENGTH_RATIO * edge_strengths[0], _MIN_CONTRAST * length):
        return shadow
    return _compute_distance_to_contour(shadow) > margin * len(shadow) / len(low_res)
