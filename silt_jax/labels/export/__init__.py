"""Writers of new masks, in an annotation tool's format or in that of the masks that they replace."""

import functools
from collections.abc import Callable
from pathlib import Path

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.labels.annotations.base import Annotation
from silt_jax.labels.annotations.coco import NAME as COCO
from silt_jax.labels.annotations.labelme import NAME as LABELME
from silt_jax.labels.export.coco import write_coco
from silt_jax.labels.export.edits import Files, MaskReader
from silt_jax.labels.export.labelme import write_labelme
from silt_jax.labels.export.mask_files import write_mask_files
from silt_jax.labels.items import Item

# Takes the items, the reader of their new masks, the output directory, and the collector of each item's errors.
Writer = Callable[[list[Item], MaskReader, Path, ErrorCollector], Files]


def _write_source_format(
    items: list[Item], read_mask: MaskReader, output_directory: Path, errors: ErrorCollector
) -> Files:
    writers: dict[str, Writer] = {"": write_mask_files, COCO: write_coco, LABELME: write_labelme}
    name = next((item.mask.format_name for item in items if isinstance(item.mask, Annotation)), "")
    if name not in writers:
        raise SiltError(f"Masks are not written for {name}. Pass --format coco-polygons, which its tools import.")
    return writers[name](items, read_mask, output_directory, errors)


WRITERS: dict[str, Writer] = {
    "same": _write_source_format,
    "coco": write_coco,
    "coco-polygons": functools.partial(write_coco, polygons_only=True),
    "labelme": write_labelme,
}
