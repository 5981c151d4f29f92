"""The values and the classes in a mask file, before anything is assumed about what they mean."""

import enum
from typing import NamedTuple

import cv2
import numpy as np

from silt_jax.errors import SiltError
from silt_jax.images.pixels import Mask, encode_mask, is_shadow, to_bytes
from silt_jax.images.raster import Raster
from silt_jax.images.reading import PathLike, decode_raster

Color = tuple[int, int, int]  # A gray value or a class id is repeated three times.
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
MAX_CLASSES = 32
JPEG_TOLERANCE = 24  # JPEG changes a flat color by less than this, in any channel.

_MIN_FLAT_FRACTION = 0.15  # Among soft edges or noise, a class is flat over this fraction of the foreground.


class AlphaRole(enum.Enum):
    NONE = enum.auto()  # There is no transparency, or it is the background of colored strokes.
    VALIDITY = enum.auto()  # The opaque pixels are a mask by themselves: black, and other values.
    AMBIGUOUS = enum.auto()  # They are all black: either strokes, as `values` assumes, or an empty mask.


class MaskValues(NamedTuple):
    values: np.ndarray  # uint8, upright: [h, w, 1] for gray and [h, w, 3] for color.
    is_lossy: bool = False
    palette: tuple[int, ...] = ()
    alpha_role: AlphaRole = AlphaRole.NONE


class ClassStatistics(NamedTuple):
    """The classes in one file."""

    classes: dict[Color, bool]  # Each, and whether it fills an area rather than lines or isolated pixels.
    is_approximate: bool = False  # Whether they were estimated among noise or soft edges.
    peak: Color | None = None  # Of a soft mask: its strongest value.
    is_peak_flat: bool = False  # As it is in a brush stroke, and is not in a probability map.
    palette: tuple[int, ...] = ()
    alpha_role: AlphaRole = AlphaRole.NONE


def read_mask_values(path: PathLike, data: bytes | None = None) -> MaskValues:
    raster, palette = decode_raster(path, data)
    return get_mask_values(raster, path)._replace(palette=tuple(palette))


def get_mask_values(raster: Raster, name: object) -> MaskValues:
    values, alpha_role = _convert_to_uint8(raster.color_bands, name), AlphaRole.NONE
    if raster.alpha is not None:
        values, alpha_role = _composite_on_black(values, _convert_to_uint8(raster.bands[..., raster.alpha], name))
    values = np.ascontiguousarray(values)
    if values.shape[-1] == 3 and all(np.array_equal(values[..., 0], values[..., n]) for n in (1, 2)):
        values = np.ascontiguousarray(values[..., :1])
    return MaskValues(values, raster.format in ("JPEG", "MPO", "HEIF", "AVIF"), alpha_role=alpha_role)


def _convert_to_uint8(values: np.ndarray, name: object) -> np.ndarray:
    """Class ids are preserved, and -1 or NaN, which mean "ignore", become 255."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return encode_mask(values)
    if values.dtype.kind == "f" and (np.rint(values) != values)[np.isfinite(values)].any():
        return to_bytes(np.nan_to_num(values), white=1 if np.nanmax(values) <= 2 else 255)  # Resampling overshoots.
    values = np.where(values >= 0, values, 255)
    if values.max() > 65535:
        raise SiltError(f"{name}: its values lie beyond 16 bits. Export it with 8 or 16 bits.")
    is_class_id = values <= 255 if values.max() <= 255 or len(np.unique(values)) <= MAX_CLASSES else False
    return np.where(is_class_id, values, np.rint(values / np.float32(257))).astype(np.uint8)


def _composite_on_black(values: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, AlphaRole]:
    """Transparent pixels become black. Strokes of one color are scaled to full opacity, and to white if gray."""
    alpha = np.ascontiguousarray(alpha)
    is_visible = alpha > (peak := int(alpha.max())) // 2
    if is_visible.all():
        return values, AlphaRole.NONE
    if not peak:
        return np.zeros_like(values), AlphaRole.NONE
    visible, opaque = values[is_visible], values[alpha == peak]  # An editor rounds the color of a stroke's soft edge.
    is_black = ~opaque.any(axis=-1)
    if is_black.any() and not is_black.all():
        return values * is_visible[..., None], AlphaRole.VALIDITY
    if np.ptp(visible, axis=0).max() > JPEG_TOLERANCE or 0 < opaque.min() < opaque.max() <= MAX_CLASSES:
        return values * is_visible[..., None], AlphaRole.NONE
    color = visible.mean(axis=0) if np.ptp(visible.mean(axis=0)) > JPEG_TOLERANCE else np.array([255])
    strokes = np.rint(np.arange(256)[:, None] / peak * color).clip(0, 255).astype(np.uint8)[alpha]
    return strokes, AlphaRole.AMBIGUOUS if is_black.all() else AlphaRole.NONE


def compute_class_statistics(mask: MaskValues) -> ClassStatistics:
    distinct, _ = _count_values(mask.values)
    if mask.is_lossy or len(distinct) > MAX_CLASSES:
        statistics = _estimate_flat_classes(mask, distinct)
    elif len(distinct) <= 2:
        statistics = ClassStatistics(dict.fromkeys(map(_convert_to_color, distinct), True))
    else:
        solid = set(map(_convert_to_color, _count_values(mask.values[_compute_local_range(mask.values, 3) == 0])[0]))
        has_ids = distinct.max() <= MAX_CLASSES or len(distinct) <= 4
        statistics = ClassStatistics(
            {
                color: color in solid
                for color, value in zip(map(_convert_to_color, distinct), distinct, strict=True)
                if color in solid or (has_ids and value.max() <= MAX_CLASSES) or not _is_blend(value, distinct)
            }
        )
    return statistics._replace(palette=mask.palette, alpha_role=mask.alpha_role)


def _estimate_flat_classes(mask: MaskValues, distinct: np.ndarray) -> ClassStatistics:
    """The most frequent flat color, and any other that is flat over `_MIN_FLAT_FRACTION` of the rest."""
    values = mask.values
    flat, counts = _count_values(values[_compute_local_range(values, 5) <= 4 * mask.is_lossy])
    classes: dict[Color, bool] = {}
    background = flat[counts.argmax()] if len(flat) else distinct[0]
    distance = np.abs(distinct - background).max(axis=-1)
    if distance.max() <= JPEG_TOLERANCE // 2 < background.max():
        return ClassStatistics({_convert_to_color(background): True}, is_approximate=True)
    difference = cv2.absdiff(values, np.array([*_convert_to_color(background), 0], float)).reshape(values.shape)
    foreground_count = np.count_nonzero(difference.max(axis=-1) > distance.max() / 2)
    min_count = 0.0
    while len(flat) and (is_near := np.abs(flat - flat[counts.argmax()]).max(axis=-1) <= JPEG_TOLERANCE // 2).any():
        if counts[is_near].sum() < min_count:
            break
        classes[_convert_to_color(flat[counts.argmax()])] = True
        flat, counts, min_count = flat[~is_near], counts[~is_near], max(_MIN_FLAT_FRACTION * foreground_count, 25)
    extremes = [_convert_to_color(distinct[distance.argmax()]), _convert_to_color(background)]
    if np.ptp(distinct, axis=-1).max() > 2 * JPEG_TOLERANCE or max(map(np.ptp, [*classes, *extremes])) > JPEG_TOLERANCE:
        return ClassStatistics(classes or {extremes[1]: True}, True, peak=extremes[0] if len(classes) < 2 else None)
    # In gray, flat values may be the plateaus of a soft mask. A lossless file needs three of them to have classes.
    if len(classes) == 3 or (len(classes) == 2 and mask.is_lossy):
        return ClassStatistics(classes, is_approximate=True)
    peak = _convert_to_color(distinct.max(keepdims=True)[0])
    return ClassStatistics({}, True, peak, len(classes) > 1 and peak[0] - max(classes)[0] <= JPEG_TOLERANCE // 2)


def _count_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct values, as rows of integers, and the pixel count of each."""
    channel_count = values.shape[-1]
    if channel_count == 1 and values.size:
        pixels = values.reshape(-1, 1) if values.ndim == 2 else values
        counts = cv2.calcHist([pixels], [0], None, [256], [0, 256]).ravel()
        return np.flatnonzero(counts)[:, None], counts[counts > 0].astype(int)
    packed = np.zeros((*values.shape[:-1], 4), np.uint8)
    packed[..., :channel_count] = values
    codes, counts = np.unique(packed.view("<u4"), return_counts=True)
    return codes.view(np.uint8).reshape(-1, 4)[:, :channel_count].astype(int), counts


def _convert_to_color(value: np.ndarray) -> Color:
    red, green, blue = np.broadcast_to(value, 3).tolist()
    return red, green, blue


def _compute_local_range(values: np.ndarray, size: int) -> np.ndarray:
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((size, size))).reshape(values.shape).max(axis=-1)


def _is_blend(value: np.ndarray, distinct: np.ndarray) -> bool:
    """Whether `value` interpolates two others of `distinct`, as the pixels of an antialiased edge do."""
    others = distinct[(distinct != value).any(axis=-1)]
    start, span = others[:, None], others[None] - others[:, None]
    weight = (((value - start) * span).sum(axis=-1) / np.maximum(np.square(span).sum(axis=-1), 1))[..., None]
    return bool(((weight > 0) & (weight < 1) & (np.abs(start + weight * span - value) <= 2)).all(axis=-1).any())


def read_saved_mask(path: PathLike, data: bytes) -> Mask:
    """Reads a mask that a run wrote, which the user may have corrected in an editor."""
    values = read_mask_values(path, data).values
    return values[..., 0] if values.shape[-1] == 1 else encode_mask(is_shadow(values.max(axis=-1)))
