"""One image's annotation: regions, each with a class."""

import collections
import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from silt_jax import images
from silt_jax.errors import SiltError
from silt_jax.host.progress import log_notice
from silt_jax.images.pairing import report_unused
from silt_jax.images.reading import MAX_PIXELS
from silt_jax.labels.annotations.patches import Patch
from silt_jax.labels.classes import ClassRoles, assign_roles
from silt_jax.labels.label import Label, MaskOptions

MAX_BYTES = 2 * 2**30  # Of one file. COCO's own largest has under half a gigabyte.
# A stated size beyond both this and the image is not rasterized in full. It covers a 24-megapixel camera.
MAX_RASTER_SIDE = 6144
DEFAULT_SHAPE = (1024, 1024)  # Without a stated size or an image.
_SHADOW, _IGNORED = 1, 2


class Region(NamedTuple):
    class_name: str
    name: str  # Locates it in its file, such as "line 3".
    # From the size that its coordinates refer to, and the raster's shape. None if it has no contour, as a box.
    rasterize: Callable[[images.Shape, images.Shape], Patch] | None


@dataclasses.dataclass(frozen=True)
class Annotation(Label):
    format_name: str
    image_name: str = ""  # As the file has it, if the file describes several images.
    size: images.Shape | None = None  # As the file states it.
    regions: tuple[Region, ...] = dataclasses.field(default=(), repr=False)
    classes: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)  # Its set's names and ids.
    is_upright: bool = False  # Whether its tool always applies EXIF orientation.
    is_layered: bool = False  # Whether each region overwrites the earlier ones, whatever their classes.
    other_files: tuple[Path, ...] = ()
    error: str = ""  # Why it cannot be read. It is raised on use, so that the other images still work.
    roles: ClassRoles = dataclasses.field(default_factory=ClassRoles)

    def __str__(self) -> str:
        return f"{self.path} ({self.image_name})" if self.image_name else str(self.path)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, *self.other_files

    @property
    def ignores(self) -> bool:
        return bool(self.roles.ignored)

    def get_shape(self, image_shape: images.Shape) -> images.Shape:
        return limit_shape(self.size, image_shape) if self.size else image_shape[:2]

    def get_unoriented_shape(self) -> images.Shape | None:
        return None if self.is_upright else self.size

    def _read_shadow(self, image_shape: images.Shape | None) -> images.Mask:
        return images.encode_mask(self._rasterize_roles(image_shape) == _SHADOW)

    def _read_ignored(self, image_shape: images.Shape | None) -> np.ndarray:
        return self._rasterize_roles(image_shape) == _IGNORED

    def _rasterize_roles(self, image_shape: images.Shape | None) -> np.ndarray:
        if self.error:
            raise SiltError(self.error)
        roles = dict.fromkeys(self.roles.shadow, _SHADOW) | dict.fromkeys(self.roles.ignored, _IGNORED)
        if self.is_layered:
            regions = [region for region in self.regions if region.rasterize or region.class_name in roles]
        else:
            regions = [region for name in roles for region in self.regions if region.class_name == name]
        raster = np.zeros(self.get_shape(image_shape or DEFAULT_SHAPE), np.uint8)
        for region in regions:
            patch = self.rasterize_region(region, raster.shape)
            np.copyto(raster[patch.window], roles.get(region.class_name, 0), where=patch.pixels)
        return raster

    def rasterize_region(self, region: Region, shape: images.Shape) -> Patch:
        if region.rasterize is None:
            raise SiltError(
                f"{self}, {region.name}: this {region.class_name!r} is a box or another shape without a supported "
                "outline. Export polygons or masks, not boxes."
            )
        with explain_errors(f"{self}, {region.name}", self.format_name):
            patch = region.rasterize(self.size or shape, shape)
        if not patch.pixels.size:
            _report_empty_region(f"{region.name} of {self}")
        return patch


@functools.lru_cache(maxsize=100_000)  # Once, though every round reads the annotation.
def _report_empty_region(name: str) -> None:
    report_unused([name], "it covers no pixel of the image")


def limit_shape(size: images.Shape, image_shape: images.Shape = ()) -> images.Shape:
    """Returns the raster shape for the stated `size`."""
    return images.limit_longest_side(size, max((*image_shape[:2], MAX_RASTER_SIDE)))


def parse_size(height: Any, width: Any) -> images.Shape | None:
    """Returns a stated size, or None if it is null or zero."""
    if not (height and width):
        return None
    if min(size := (int(height), int(width))) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"an image's size is {width}x{height}")
    return size


@contextlib.contextmanager
def explain_errors(name: object, format_name: str) -> Iterator[None]:
    """Converts the exceptions that malformed content causes to a `SiltError` that starts with `name`."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        hint = "Save it as UTF-8" if isinstance(error, UnicodeDecodeError) else "Correct it, or export it again"
        raise SiltError(f"{name}: cannot be read as {format_name} ({cause}). {hint}.") from None


def parse_annotation(annotation: Annotation, parse_fields: Callable[[], dict[str, Any]]) -> Annotation:
    """Returns `annotation` with the fields from `parse_fields`, or with its `error` set if that fails."""
    try:
        with explain_errors(annotation, annotation.format_name):
            return dataclasses.replace(annotation, **parse_fields())
    except SiltError as error:
        return dataclasses.replace(annotation, error=str(error))


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise SiltError(f"{path}: is over {MAX_BYTES >> 30} GiB. Export it in parts.")
    return path.read_bytes()


def read_json(path: Path) -> Any:
    with explain_errors(path, "JSON"):
        return json.loads(read_bytes(path))


def resolve_classes(annotations: list[Annotation], options: MaskOptions) -> list[Annotation]:
    """Assigns each class its role, and logs the roles and the regions of other classes."""
    class_lists = {id(annotation.classes): annotation.classes for annotation in annotations}  # A set shares one.
    classes = dict.fromkeys(entry for entries in class_lists.values() for entry in entries)
    roles, first = assign_roles(classes, options, annotations[0].path), annotations[0]
    ignored = f", and ignoring {' and '.join(roles.ignored)}" * bool(roles.ignored)
    shadow = " and ".join(roles.shadow) or "nothing"
    log_notice(f"Reading {shadow} as shadow in the {first.format_name} annotations{ignored}.")
    annotations_by_class = collections.defaultdict(list)
    for annotation in annotations:
        for region in annotation.regions:
            if region.class_name not in roles.shadow + roles.ignored:
                annotations_by_class[region.class_name].append(annotation)
    for name, (example, *others) in annotations_by_class.items():
        log_notice(f"Reading {name} as not shadow: {len(others) + 1} of the regions, such as in {example}.")
    return [dataclasses.replace(annotation, roles=roles) for annotation in annotations]
