"""CVAT's `labelmap.txt`, which declares the class of each color in a directory of masks."""

import re
from collections.abc import Mapping
from pathlib import Path

from silt_jax.errors import SiltError
from silt_jax.images.mask_decoding import BLACK, JPEG_TOLERANCE, WHITE, ClassStatistics, Color
from silt_jax.labels import encodings
from silt_jax.labels.annotations.base import read_bytes
from silt_jax.labels.classes import assign_roles, is_background
from silt_jax.labels.encodings import Encoding
from silt_jax.labels.label import MaskOptions

_ROW = re.compile(r"(?P<name>.+?)\s*:\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:.*)?")


def find_label_map(directory: Path) -> Path | None:
    """Looks in the mask `directory`, in its parent, and in the root of the CVAT export that contains it."""
    directory = directory.absolute()
    roots = (parent.parent for parent in directory.parents if parent.name == "SegmentationClass")
    paths = (each / "labelmap.txt" for each in (directory, directory.parent, *roots))
    return next(filter(Path.is_file, paths), None)


def _read_colors(path: Path) -> dict[str, Color]:
    colors, text = {}, read_bytes(path).decode("utf-8-sig", errors="replace")
    if not re.search(r"\d\W+\d+\W+\d", text):  # TensorFlow's file of this name lists no colors.
        return {}
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if line and not line.startswith("#"):
            if not (row := _ROW.fullmatch(line)):
                raise SiltError(f"{path}, line {number}: is not 'label:red,green,blue::' in UTF-8. Correct the line.")
            colors[row["name"]] = int(row[2]), int(row[3]), int(row[4])
    return colors


def read_encoding(directory: Path, statistics: Mapping[Path, ClassStatistics], options: MaskOptions) -> Encoding | None:
    """Returns the encoding that a label map declares for the masks with `statistics`, or None if there is none."""
    if not (path := find_label_map(directory)) or not (colors := _read_colors(path)):
        return None
    files_by_color, _ = encodings.collect_classes(statistics)
    is_binary = WHITE not in colors.values() and files_by_color.keys() - {BLACK} == {WHITE}
    if is_binary or not all(each.classes for each in statistics.values()):
        return None  # Binary or soft masks, such as predictions, that are only stored near the label map.
    tolerance = JPEG_TOLERANCE * any(each.is_approximate for each in statistics.values())
    # A mask has either the declared colors or, in one channel, their row indices.
    indices = {name: (index, index, index) for index, name in enumerate(colors)}
    for values, void in ((colors, encodings.VOC_VOID), (indices, WHITE)):
        known = [*values.values(), BLACK, void]
        nearest = {color: encodings.find_nearest_color(color, known, tolerance) for color in files_by_color}
        if all(nearest.values()):
            break
    else:
        color = next(each for each in files_by_color if each != BLACK and each not in colors.values())
        raise SiltError(
            f"{files_by_color[color][0]} has the color {encodings.format_color(color)}, which {path} does not "
            "declare. Add it there, or remove that file if it is for other masks."
        )

    # `options.shadow_class` may be a color or an index, as for any mask image.
    parts = [part.strip() for part in options.shadow_class.split("+")]
    ids = {encodings.parse_color(part, list(values.values()), statistics): part.lower() for part in parts if part}
    roles = assign_roles([(name, ids.get(color, "")) for name, color in values.items()], options, path)
    shadow = tuple(dict.fromkeys(values[name] for name in roles.shadow))
    if clashes := [name for name, color in values.items() if color in shadow and name not in roles.shadow]:
        raise SiltError(f"{path} gives {clashes[0]} the color of shadow. Change one color, and export again.")
    present = [color for color in dict.fromkeys(nearest.values()) if color and color not in shadow]
    ignored = {values[name] for name in roles.ignored} | ({void} - set(values.values()))
    background = next((color for name, color in values.items() if is_background(name)), BLACK)
    lit = [color for color in dict.fromkeys([background, *present]) if color not in (*shadow, *ignored)]
    return Encoding(
        shadow or (WHITE if background != WHITE else BLACK,),
        tuple(lit) or (WHITE if WHITE not in shadow else BLACK,),
        tuple(color for color in present if color in ignored),
        scales_ones=False,
    )
