"""What the values in a set of masks mean. It is inferred once from all of them, as one file alone is ambiguous."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import cv2
import numpy as np
from PIL import ImageColor

from silt_jax import images
from silt_jax.errors import SiltError
from silt_jax.images.mask_decoding import (
    BLACK,
    JPEG_TOLERANCE,
    MAX_CLASSES,
    WHITE,
    AlphaRole,
    ClassStatistics,
    Color,
    MaskValues,
)
from silt_jax.labels.label import MaskOptions

VOC_VOID = (224, 224, 192)  # Entry 255 of Pascal VOC's palette.
_ONE = (1, 1, 1)
_MIN_WHITE_PEAK = 192  # Soft masks that reach this are on the scale of 0 to 255.


@dataclasses.dataclass(frozen=True)
class Encoding:
    shadow: tuple[Color, ...] = (WHITE,)
    lit: tuple[Color, ...] = (BLACK,)  # The first is the background.
    ignored: tuple[Color, ...] = ()
    scales_ones: bool = True  # Whether a file of zeros and ones is read as black and white.
    alpha_is_validity: bool = False  # Whether opaque black is the background, and not a stroke on a transparent layer.

    def __str__(self) -> str:
        roles = {"shadow": self.shadow, "not shadow": self.lit, "ignored": self.ignored}
        return "; ".join(
            f"{' and '.join(map(format_color, colors))}: {role}" for role, colors in roles.items() if colors
        )

    def decode_mask(self, mask: MaskValues) -> images.Mask:
        """Between two classes, soft values are kept, except in a lossy file, where they may be ringing."""
        values = self._get_values(mask)
        values = values * np.uint8(255) if self.scales_ones and values.max() == 1 else values
        if len(self.shadow + self.lit + self.ignored) > 2:
            return images.encode_mask(self._classify_pixels(values) < len(self.shadow))
        start, span = np.array(self.lit[0]), np.subtract(self.shadow[0], self.lit[0])
        line = 255 * np.append(span, -start @ span) / (span @ span)
        soft_mask = cv2.transform(values, np.array([line if values.shape[-1] == 3 else [line[:3].sum(), line[3]]]))
        return images.encode_mask(images.is_shadow(soft_mask)) if mask.is_lossy else soft_mask

    def decode_ignored(self, mask: MaskValues) -> np.ndarray:
        return self._classify_pixels(self._get_values(mask)) >= len(self.shadow + self.lit)

    def decode_background(self, mask: MaskValues) -> np.ndarray:
        return self._classify_pixels(self._get_values(mask)) == len(self.shadow)

    def _get_values(self, mask: MaskValues) -> np.ndarray:
        is_empty = self.alpha_is_validity and mask.alpha_role == AlphaRole.AMBIGUOUS
        return np.zeros_like(mask.values) if is_empty else mask.values

    def _classify_pixels(self, values: np.ndarray) -> np.ndarray:
        """Returns the index of each pixel's nearest color in `shadow + lit + ignored`."""
        classes = np.array(self.shadow + self.lit + self.ignored, np.float32)

        def find_indices(colors: np.ndarray) -> np.ndarray:
            return (np.square(classes).sum(axis=1) - colors @ (2 * classes.T)).argmin(axis=-1).astype(np.uint8)

        if values.shape[-1] == 1:
            return cv2.LUT(values, find_indices(np.arange(256.0).repeat(3).reshape(-1, 3))).reshape(values.shape[:2])
        return np.concatenate([find_indices(values[rows]) for rows in images.split_rows(values.shape)])


WHITE_ON_BLACK = Encoding()


def format_color(color: Color) -> str:
    return str(color[0]) if len(set(color)) == 1 else "#{:02x}{:02x}{:02x}".format(*color)


def infer_encoding(statistics: Mapping[Any, ClassStatistics], options: MaskOptions) -> Encoding:
    """Returns the one encoding that fits every file.

    Args:
        statistics: Of each file, by its name.
        options: The user's options.

    Raises:
        SiltError: If several encodings fit.
    """
    if alpha_is_validity := any(each.alpha_role == AlphaRole.VALIDITY for each in statistics.values()):
        statistics = {name: each for name, each in statistics.items() if each.alpha_role != AlphaRole.AMBIGUOUS}
    encoding = _infer_colors(statistics, options.shadow_class, options.format_option("shadow_class"))
    return dataclasses.replace(encoding, alpha_is_validity=alpha_is_validity)


def _infer_colors(statistics: Mapping[Any, ClassStatistics], shadow_class: str, option_name: str) -> Encoding:
    files_by_color, peak = collect_classes(statistics)
    background = _select_background(files_by_color)
    foreground = [color for color in files_by_color if color != background]
    is_faint = False
    if not foreground and peak and _get_distance(peak, background) > 1:
        is_brush = np.ptp(peak) > JPEG_TOLERANCE or any(each.is_peak_flat for each in statistics.values())
        is_faint = not is_brush and peak[0] <= images.MID_GRAY  # Either faint strokes or low probabilities.
        foreground = [peak if is_faint or (is_brush and min(peak) < _MIN_WHITE_PEAK) else WHITE]
    elif peak and min(peak) >= _MIN_WHITE_PEAK and foreground == [_ONE]:
        foreground.append(WHITE)
    is_white_void = all(max(color) <= MAX_CLASSES for color in foreground if color != WHITE) and any(
        WHITE in each.classes and len(each.classes.keys() - {background}) > 1 for each in statistics.values()
    )
    void = tuple(c for c in foreground if len(foreground) > 1 and (c == VOC_VOID or (c == WHITE and is_white_void)))
    foreground = [color for color in foreground if color not in void]
    is_binary = background == BLACK and not void and set(foreground) <= {_ONE, WHITE}

    def build_error(cause: str) -> SiltError:
        files = {color: files_by_color.get(color) or list(statistics) for color in (background, *foreground, *void)}
        listed = [f"{format_color(color)} (in {len(each)}, such as {each[0]})" for color, each in files.items()]
        return SiltError(
            f"{cause} The masks hold {', '.join(listed[:MAX_CLASSES])}. Name the shadow with {option_name}, such as "
            f"{option_name}='{format_color((*foreground, background)[0])}'; join several with +."
        )

    if shadow_class:
        known = [background, *foreground, *void] + [WHITE] * is_faint
        shadow = tuple(dict.fromkeys(parse_color(part.strip(), known, statistics) for part in shadow_class.split("+")))
        if not any(color is None for color in shadow):
            others = [color for color in known if color not in shadow]
            lit = tuple(color for color in others if color not in void) or (BLACK if BLACK not in shadow else WHITE,)
            return Encoding(tuple(filter(None, shadow)), lit, tuple(c for c in others if c in void), _ONE not in known)
        if not (is_binary and _ONE not in foreground):  # One option serves every set of a run, and some may be binary.
            raise build_error(f"No mask has the class {shadow_class}.")
    if is_binary:
        return WHITE_ON_BLACK
    is_solid = any(each.classes.get(foreground[0]) for each in statistics.values()) if foreground else False
    if len(foreground) > 1 or (void and not (is_solid and (foreground == [_ONE] or VOC_VOID in void))):
        raise build_error("The masks have several classes, and any might be shadow.")
    if is_faint:
        raise build_error(
            "The masks are soft, and never pass mid-gray. If they are probabilities, their shadow is 255."
        )
    is_noisy = all(each.is_approximate for each in statistics.values())
    if foreground and _get_distance(foreground[0], background) < JPEG_TOLERANCE // 2 and is_noisy:
        raise build_error("The masks are too faint to tell from noise, as when class ids are saved as JPEG.")
    shadow_colors = tuple(foreground) or (WHITE if background != WHITE else BLACK,)
    return Encoding(shadow_colors, (background,), void, scales_ones=not void)


def _get_distance(first: Color, second: Color) -> int:
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def find_nearest_color(color: Color, candidates: Iterable[Color], tolerance: int) -> Color | None:
    """Returns the nearest of `candidates` within `tolerance`. A class id matches only exactly."""
    distance, nearest = min((_get_distance(color, each), each) for each in candidates)
    return nearest if distance <= (tolerance if max(nearest) > MAX_CLASSES else 0) else None


def collect_classes(statistics: Mapping[Any, ClassStatistics]) -> tuple[dict[Color, list[Any]], Color | None]:
    """Returns the files that have each class, and the peak value of the soft masks, if there are any."""
    files_by_color: dict[Color, list[Any]] = collections.defaultdict(list)
    for name, each in sorted(statistics.items(), key=lambda entry: entry[1].is_approximate):
        for color in each.classes:
            known = (*files_by_color, BLACK, WHITE) if each.is_approximate else ()
            nearest = next((other for other in known if _get_distance(other, color) <= JPEG_TOLERANCE // 2), color)
            files_by_color[nearest].append(name)
            if len(files_by_color) > 256:
                raise SiltError(f"{name}: the masks have over 256 colors, as ordinary images do. Check the path.")
    if soft_masks := [name for name, each in statistics.items() if not each.classes]:  # Their values rise from black.
        files_by_color[BLACK] += soft_masks
    background, peaks = _select_background(files_by_color), (each.peak for each in statistics.values() if each.peak)
    return dict(files_by_color), max(peaks, key=lambda peak: _get_distance(peak, background), default=None)


def _select_background(colors: Mapping[Color, Any]) -> Color:
    """Black; or else white, if another class has a hue; or else the darkest."""
    if BLACK in colors or len(colors) < 2:
        return BLACK
    has_hue = any(np.ptp(color) > JPEG_TOLERANCE for color in colors)
    return WHITE if WHITE in colors and has_hue else min(colors, key=sum)


def parse_color(text: str, known: list[Color], statistics: Mapping[Any, ClassStatistics]) -> Color | None:
    """Returns the one of `known` that `text` names: a value, a palette index in `statistics`, or a color."""
    colors: list[Any] = []
    if re.fullmatch("[0-9]{1,5}", text):
        index = int(text)
        palettes = {each.palette for each in statistics.values() if each.palette}
        colors = [palette[3 * index : 3 * index + 3] for palette in palettes]
        colors.append((index if index < 256 else round(index / 257),) * 3)
    elif re.fullmatch(r"[(\[]?\d+, *\d+, *\d+[)\]]?", text):
        colors = [tuple(map(int, re.findall(r"\d+", text)))]
    elif re.fullmatch("#[0-9a-fA-F]{6}", text) or text.lower() in ImageColor.colormap:
        colors = [ImageColor.getrgb(text)[:3]]
    colors = [color for color in colors if len(color) == 3]
    best = min(colors, key=lambda color: min(_get_distance(color, each) for each in known), default=None)
    return best and find_nearest_color(best, known, JPEG_TOLERANCE)
