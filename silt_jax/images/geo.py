"""Georeferencing, nodata values and mask bands, through rasterio, which is imported only for files that have them."""

import contextlib
import dataclasses
import io
import os
import tempfile
import threading
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from silt_jax.images.pixels import Shape
from silt_jax.images.raster import Raster, apply_orientation, invert_orientation

# The GDAL driver for each of Pillow's formats. Naming it keeps GDAL from trying those that open other files or URLs.
DRIVERS = {
    "TIFF": "GTiff",
    "JPEG": "JPEG",
    "MPO": "JPEG",
    "PNG": "PNG",
    "JPEG2000": "JP2OpenJPEG",
    "BMP": "BMP",
    "GIF": "GIF",
}
_BLOCK_CACHE_MIB = 64  # GDAL's default is 5% of the memory, and each block is read only once.
_STEM = "raster"
_WARNING_FILTER_LOCK = threading.Lock()


class BandMetadata(NamedTuple):
    """Has one item for each band in each field. The first four are named as rasterio's attributes."""

    descriptions: tuple[str | None, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    units: tuple[str | None, ...]
    tags: tuple[dict[str, str], ...]


@dataclasses.dataclass(frozen=True)
class Georeference:
    """Maps the stored pixels, before any EXIF orientation, to map coordinates. Values have rasterio's types."""

    crs: Any  # Of `transform` or `gcps`.
    transform: Any
    gcps: list[Any]
    rpcs: Any
    tags: dict[str, str]
    bands: BandMetadata | None

    @property
    def has_coordinates(self) -> bool:
        return bool(self.crs or self.gcps or self.rpcs) or self.transform is not None

    def drop_band_metadata(self) -> "Georeference":
        return dataclasses.replace(self, bands=None)


def _get_world_file_suffix(extension: str) -> str:
    """ESRI's convention: the extension's first and last letters, then "w"."""
    return f"{extension[:2]}{extension[-1:]}w".lower()


def find_sidecars(path: Path) -> list[Path]:
    """Returns the files beside the image `path` from which GDAL reads a georeference or a validity mask."""
    extension = path.suffix
    suffixes = (_get_world_file_suffix(extension), f"{extension}w".lower(), ".wld", ".tab", ".rpb", "_rpc.txt")
    candidates = [
        *([path.stem + suffix, path.stem + suffix.upper()] for suffix in dict.fromkeys(suffixes)),
        *([path.name + suffix] for suffix in (".aux.xml", ".msk")),
    ]

    def find_first(names: list[str]) -> Path | None:
        # Path.is_file raises for a name that is too long.
        return next(filter(os.path.isfile, (path.parent / name for name in names)), None)

    sidecars = list(filter(None, map(find_first, candidates)))
    return sidecars and sidecars + list(filter(None, [find_first([f"{path.stem}.prj", f"{path.stem}.PRJ"])]))


def _open_with_rasterio(path: str | Path, mode: str, **options: Any) -> Any:
    import rasterio

    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(path, mode, **options)


@contextlib.contextmanager
def open_dataset(file: IO[bytes], path: Path, format_name: str) -> Iterator[Any]:
    """Yields a rasterio dataset for `file`, with the sidecars of `path`.

    GDAL gets copies in memory, as it takes only UTF-8 paths and gives some prefixes a meaning.
    """
    import rasterio

    file.seek(0)
    contents = {path.name: file.read()} | {sidecar.name: sidecar.read_bytes() for sidecar in find_sidecars(path)}
    with rasterio.Env(GDAL_CACHEMAX=_BLOCK_CACHE_MIB << 20), contextlib.ExitStack() as stack:
        directory = uuid.uuid4().hex
        copies = [
            stack.enter_context(rasterio.MemoryFile(data, directory, _STEM + name.removeprefix(path.stem)))
            for name, data in contents.items()
        ]
        yield stack.enter_context(_open_with_rasterio(copies[0].name, "r", driver=DRIVERS[format_name]))


def read_georeference(dataset: Any, path: Path) -> Georeference:
    import rasterio

    gcps, gcp_crs = dataset.gcps
    crs = gcp_crs if gcps else dataset.crs
    for sidecar in find_sidecars(path) if not crs else ():
        if sidecar.suffix.lower() == ".prj":  # GIS programs read it with a world file, and GDAL does not.
            with contextlib.suppress(ValueError):
                crs = rasterio.CRS.from_wkt(sidecar.read_text("utf-8-sig"))

    def select_tags(band_index: int) -> dict[str, str]:
        """Omits TIFF's baseline tags, which the encoder writes, and statistics of the unedited pixels."""
        tags = dataset.tags(band_index)
        return {name: value for name, value in tags.items() if not name.startswith(("TIFFTAG_", "STATISTICS_"))}

    band_tags = tuple(map(select_tags, dataset.indexes))
    bands = BandMetadata(dataset.descriptions, dataset.scales, dataset.offsets, dataset.units, band_tags)
    transform = None if dataset.transform.is_identity else dataset.transform
    return Georeference(crs, transform, gcps, dataset.rpcs, select_tags(0), bands)


def read_bands(dataset: Any) -> np.ndarray:
    """Returns the stored samples as `[h, w, c]`."""
    bands = np.empty((*dataset.shape, dataset.count), dataset.dtypes[0])
    dataset.read(out=bands.transpose(2, 0, 1))
    return bands


def has_mask_band(dataset: Any) -> bool:
    """Returns whether `dataset` has an internal or external mask, as opposed to an alpha band or a nodata value."""
    return not {flag.name for flag in dataset.mask_flag_enums[0]} & {"all_valid", "alpha", "nodata"}


def read_mask(dataset: Any, *, include_nodata: bool) -> np.ndarray | None:
    """Returns the mask band, or with `include_nodata` GDAL's mask for the nodata value. True is valid."""
    if not (has_mask_band(dataset) or (include_nodata and dataset.nodata is not None)):
        return None
    valid = np.zeros(dataset.shape, bool)
    for band_index in dataset.indexes[:1] if has_mask_band(dataset) else dataset.indexes:
        valid |= dataset.read_masks(band_index) > 0
    return valid


def _set_coordinates(dataset: Any, georeference: Georeference) -> None:
    import rasterio

    if georeference.transform is not None:
        dataset.transform = georeference.transform
    if georeference.gcps and georeference.transform is None:
        dataset.gcps = georeference.gcps, georeference.crs or rasterio.CRS()
    elif georeference.crs:
        dataset.crs = georeference.crs
    if georeference.rpcs:
        dataset.rpcs = georeference.rpcs


def convert_to_geotiff(tiff_file: io.BytesIO, raster: Raster) -> bytes:
    """Returns `tiff_file`, which holds `raster` as stored, with its georeference, nodata value and mask."""
    import rasterio

    options = {"GDAL_TIFF_INTERNAL_MASK": True, "GDAL_PAM_ENABLED": False, "GDAL_CACHEMAX": _BLOCK_CACHE_MIB << 20}
    with rasterio.Env(**options), rasterio.MemoryFile() as copy:
        with tiff_file:  # Closing it frees its buffer.
            copy.write(tiff_file.getvalue())
        with _open_with_rasterio(copy.name, "r+", driver="GTiff") as dataset:
            if georeference := raster.georeference:
                _set_coordinates(dataset, georeference)
                dataset.update_tags(**georeference.tags)
                if bands := georeference.bands:
                    dataset.descriptions, dataset.scales, dataset.offsets, dataset.units = bands[:4]
                    for band_index, tags in zip(dataset.indexes, bands.tags, strict=True):
                        dataset.update_tags(band_index, **tags)
            if raster.nodata is not None:
                dataset.nodata = raster.nodata
            if raster.stored_mask is not None:
                dataset.write_mask(
                    invert_orientation(raster.stored_mask, raster.orientation).view(np.uint8) * np.uint8(255)
                )
        return bytes(copy.getbuffer())


def _make_upright(georeference: Georeference, stored_shape: Shape, orientation: int) -> Georeference:
    """Returns the georeference of the pixels after `orientation` is applied. RPCs cannot be rotated."""
    import rasterio
    from rasterio.control import GroundControlPoint

    if orientation == 1:
        return georeference
    height, width = stored_shape[:2]
    corners = apply_orientation(np.array([[(0, 0), (width, 0)], [(0, height), (width, height)]]), orientation)
    origin = corners[0, 0]
    to_stored = np.column_stack([np.sign(corners[0, 1] - origin), np.sign(corners[1, 0] - origin), origin])
    gcps = []
    for point in georeference.gcps:
        column, row = to_stored[:, :2].T @ (np.array([point.col, point.row]) - origin)
        gcps.append(GroundControlPoint(row, column, point.x, point.y, point.z, point.id, point.info))
    transform = georeference.transform
    if transform is not None:
        transform = rasterio.Affine(*(np.reshape(tuple(transform), (3, 3))[:2] @ [*to_stored, (0, 0, 1)]).ravel())
    return dataclasses.replace(georeference, transform=transform, gcps=gcps, rpcs=None)


def encode_sidecars(georeference: Georeference, name: str, stored_shape: Shape, orientation: int) -> dict[str, bytes]:
    """Returns the world file and GDAL's `.aux.xml`, by name, for the upright image `name` that is not a TIFF."""
    georeference = _make_upright(georeference, stored_shape, orientation)
    stem, extension = name[: name.rindex(".")], name[name.rindex(".") :]
    names = {f"{_STEM}.wld": stem + _get_world_file_suffix(extension), f"{_STEM}.png.aux.xml": f"{name}.aux.xml"}
    with tempfile.TemporaryDirectory() as directory:
        options = {"driver": "PNG", "width": 1, "height": 1, "count": 1, "dtype": "uint8", "worldfile": "YES"}
        with _open_with_rasterio(Path(directory, f"{_STEM}.png"), "w", **options) as dataset:
            _set_coordinates(dataset, georeference)
        return {names[path.name]: path.read_bytes() for path in sorted(Path(directory).iterdir()) if path.name in names}
