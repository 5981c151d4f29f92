"""The work of `silt remove`: removes the shadows from image files."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from silt_jax import devices, images
from silt_jax.commands.models import Models
from silt_jax.commands.outputs import Outputs
from silt_jax.detection.detector import validate_threshold
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.progress import create_progress_bar, log_message
from silt_jax.images import discovery, writing
from silt_jax.images.reading import Header, read_headers
from silt_jax.images.validity import clear_invalid
from silt_jax.labels.label import Label, MaskOptions
from silt_jax.labels.sets import learn_labels
from silt_jax.labels.soft_masks import wrap_soft_mask
from silt_jax.removal.pipeline import (
    RemovalInputs,
    RemovalOptions,
    RemovalOutput,
    RemovalRequest,
    RemovalResult,
)

OUTPUT_FORMATS = ("png", "same")

_Outcome = Literal["changed", "unchanged", "failed"]


class ResultFiles(NamedTuple):
    """Which files are written for each image."""

    output_format: str = "png"
    comparison: bool = False
    save_mask: bool = False

    def add_entry(self, outputs: Outputs, identity: str, source: Path, header: Header) -> None:
        extra_names = [f"{identity}_comparison.jpg"] * self.comparison + [f"{identity}_mask.png"] * self.save_mask
        name = identity + _choose_extension(source, header, self.output_format)
        outputs.add_entry(identity, source, header, [name], extra_names)

    def create_rasters(self, output: RemovalOutput) -> list[images.Raster]:
        """Returns the content of each file that `add_entry` declares."""
        raster, source, mask, min_window_size = output
        keeps_bands = self.output_format == "same" or raster.georeference
        rasters = [raster if keeps_bands else writing.expand_gray_to_rgb(raster)]
        if self.comparison:
            halves = [clear_invalid(half.rgb, source.valid) for half in (source, raster)]
            rasters.append(images.Raster(np.hstack(halves), profile=raster.profile))
        if self.save_mask:
            assert mask is not None
            rasters.append(wrap_soft_mask(mask, min_window_size))
        return rasters


def parse_coordinates(text: str) -> list[int]:
    return [round(float(part)) for part in text.split(",")]


def _choose_extension(source: Path, header: Header, output_format: str) -> str:
    format_name = header.format.replace("MPO", "JPEG")
    loses_validity = format_name == "JPEG" and header.may_have_invalid_pixels
    keeps_format = header.georeferenced or (output_format == "same" and not loses_validity)
    extensions = writing.EXTENSIONS.get(format_name if keeps_format else "PNG", writing.EXTENSIONS["PNG"])
    return source.suffix if output_format == "same" and source.suffix.lower() in extensions else extensions[0]


def _find_labels(
    image_paths: dict[str, Path], source: Path | None, options: MaskOptions, errors: ErrorCollector
) -> Mapping[str, Label | None]:
    return dict.fromkeys(image_paths) if source is None else learn_labels(image_paths, source, options, errors)


def remove_files(
    input_paths: list[Path],
    *,
    out: Path,
    models: Models,
    overwrite: bool = False,
    masks: Path | None = None,
    threshold: float | None = None,
    shadow_class: str = "",
    mask_orientation: str = "",
    polarity: str = "auto",
    strength: float = 1,
    at: Sequence[Sequence[int]] = (),
    box: Sequence[Sequence[int]] = (),
    keep: Path | None = None,
    reference: Path | None = None,
    output_format: str = "png",
    comparison: bool = False,
    save_mask: bool = False,
    **options: Any,
) -> None:
    """`options` are `sampler` and that sampler's options."""
    errors, selection = ErrorCollector(), RemovalOptions(strength, at, box)
    result_files = ResultFiles(output_format, comparison, save_mask)
    selection.validate_values()
    validate_threshold(threshold)
    if masks and threshold is not None:
        raise SiltError("--threshold applies to the detector, which --masks replaces. Omit one of them.")
    image_paths = discovery.find_input_images(input_paths, errors)
    for source in (masks, keep):
        image_paths = discovery.exclude_masks(image_paths, source) if source and source.is_dir() else image_paths
    mask_files = _find_labels(image_paths, masks, MaskOptions(shadow_class, mask_orientation), errors)
    keep_files = _find_labels(image_paths, keep, MaskOptions("", mask_orientation), errors)
    references = discovery.find_companion_files(
        image_paths, reference, errors, kind="reference", suffixes=discovery.TARGET_SUFFIXES
    )
    paired = mask_files.keys() & keep_files.keys() & references.keys()
    headers = read_headers({identity: path for identity, path in image_paths.items() if identity in paired}, errors)

    settings = {"command": "remove", "model": models.remover_path, "detector": models.detector_path, **options}
    settings |= {"masks": masks, "keep": keep, "reference": reference, "selection": selection, "class": shadow_class}
    outputs = Outputs(out, settings | {"inverted": polarity == "black" or None, "threshold": threshold})
    for identity, header in headers.items():
        with errors.catch_errors():
            result_files.add_entry(outputs, identity, image_paths[identity], header)

    input_checksums: dict[str, list[Any]] = {}  # Of the paired arrays from which each result is computed.

    def read_paired_arrays(identity: str, shape: images.Shape) -> list[Any]:
        """Returns the mask, the reference and the keep mask, each None unless it was given."""
        files = mask_files[identity], keep_files[identity]
        mask, keep_mask = (file.read_mask(shape) if file else None for file in files)
        return [mask, images.read_raster(references[identity]).filled_rgb if reference else None, keep_mask]

    def hash_inputs(identity: str, arrays: list[Any]) -> list[Any]:
        checksums = [None if array is None else zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
        return [*checksums, label.min_window_size if (label := mask_files[identity]) else None]

    def load_inputs(identity: str) -> RemovalInputs:
        raster = images.read_raster(image_paths[identity])
        mask, reference_image, keep_mask = arrays = read_paired_arrays(identity, raster.bands.shape)
        input_checksums[identity] = hash_inputs(identity, arrays)
        min_window_size = label.min_window_size if (label := mask_files[identity]) else None
        return RemovalInputs(raster, mask, keep_mask, reference_image, min_window_size)

    def save_result(result: RemovalResult[str]) -> _Outcome:
        with errors.catch_errors():
            output = result.get_output()
            checksums = dependencies + input_checksums[result.context]
            outputs.write_results(result.context, result_files.create_rasters(output), checksums)
            return "unchanged" if output.has_empty_mask else "changed"
        return "failed"

    requests = {
        identity: RemovalRequest(
            identity, functools.partial(load_inputs, identity), header.shape, image_paths[identity], polarity, threshold
        )
        for identity, header in headers.items()
    }
    arguments = [*input_paths, *filter(None, (masks, keep, reference)), *models.local_paths]
    label_paths = [file.path for file in (*mask_files.values(), *keep_files.values()) if file]
    input_files = filter(None, (*image_paths.values(), *label_paths, *references.values()))
    with outputs.lock_directory(arguments=arguments, input_files=input_files, overwrite=overwrite):
        remover = models.get_remover(**options)
        if reference:
            remover.pipeline.check_reference_support()
        if save_mask and not (masks or remover.pipeline.detects_masks(selection, threshold)):
            raise SiltError(
                f"--save-mask: the {remover.sampler} sampler uses no mask here. Pass --threshold or --masks."
            )
        dependencies = [output_format, models.remover_checksums, masks is None and models.detector_checksums]
        pending = outputs.find_pending(
            lambda identity: (
                dependencies + hash_inputs(identity, read_paired_arrays(identity, headers[identity].upright_shape))
            ),
            errors,
        )
        if masks and pending:
            remover.pipeline.check_polarity(requests.values(), masks, "--polarity")
        devices.log_devices(f". Sampler: {remover.sampler}, {remover.network_calls} network calls an image")
        stream = remover.pipeline.remove_shadows((requests[identity] for identity in pending), selection, save_result)
        outcomes = list(create_progress_bar(stream, "Removing", total=len(pending)))
    written_count, unchanged_count = len(outcomes) - outcomes.count("failed"), outcomes.count("unchanged")
    summary = outputs.format_summary(
        "images", image_count=len(image_paths), pending_count=len(pending), written_count=written_count
    )
    log_message(summary + f" {unchanged_count} had no shadow to remove." * bool(unchanged_count))
    errors.raise_errors()
