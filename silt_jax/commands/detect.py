"""The work of `silt detect`: writes a mask for each image file."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from silt_jax import devices, images
from silt_jax.commands.models import Models
from silt_jax.commands.outputs import Outputs
from silt_jax.detection.detector import validate_threshold
from silt_jax.detection.predictor import Job
from silt_jax.errors import ErrorCollector
from silt_jax.host.grouping import group_by_size
from silt_jax.host.progress import create_progress_bar, log_message
from silt_jax.host.threads import map_in_threads
from silt_jax.images import discovery, overlays
from silt_jax.images.reading import read_headers
from silt_jax.images.validity import clear_invalid


def detect_files(
    input_paths: list[Path],
    *,
    out: Path,
    models: Models,
    overwrite: bool = False,
    threshold: float | None = None,
    tile_size: int | None = None,
    fusion: bool | None = None,
    probabilities: bool = False,
    overlay: bool = False,
) -> None:
    validate_threshold(threshold)
    errors = ErrorCollector()
    image_paths = discovery.find_input_images(input_paths, errors)
    headers = read_headers(image_paths, errors)
    settings = {"model": models.detector_path, "fusion": fusion, "threshold": threshold, "tile_size": tile_size}
    outputs = Outputs(out, {"command": "detect", **settings})
    for identity, header in headers.items():
        extension = ".tif" if header.georeferenced else ".png"
        names = [identity + extension] + [f"{identity}_probability{extension}"] * probabilities
        with errors.catch_errors():
            outputs.add_entry(identity, image_paths[identity], header, names, [f"{identity}_overlay.jpg"] * overlay)

    def load_job(identity: str) -> Job | None:
        with errors.catch_errors():
            raster = images.read_raster(image_paths[identity])
            return detector.create_job(raster, (identity, raster))
        return None

    def save_results(prediction: tuple[Job, list[np.ndarray]]) -> bool:
        job, (probability,) = prediction
        identity, raster = job.context
        shadow = probability > protocol.threshold
        results = [raster.wrap_mask(images.encode_mask(shadow))]
        if probabilities:
            results.append(raster.wrap_mask(images.to_bytes(probability)))
        if overlay:
            results.append(images.Raster(overlays.draw_overlay(clear_invalid(raster.rgb, raster.valid), shadow)))
        with errors.catch_errors():
            outputs.write_results(identity, results, dependencies)
            return True
        return False

    def process_group(identities: list[str]) -> Iterator[bool]:
        return map_in_threads(
            save_results, detector.stream_results(filter(None, map_in_threads(load_job, identities)), protocol)
        )

    arguments = [*input_paths, *models.local_paths]
    with outputs.lock_directory(arguments=arguments, input_files=image_paths.values(), overwrite=overwrite):
        detector = models.get_detector(tile_size)
        protocol, dependencies = detector.get_protocol(fusion), models.detector_checksums
        # A `Detector` for each threshold would compile a program for each, which a server would keep in memory.
        protocol = dataclasses.replace(protocol, threshold=threshold or protocol.threshold)
        devices.log_devices()
        pending = outputs.find_pending(lambda _: dependencies, errors)
        groups = group_by_size(pending, lambda identity: headers[identity].shape)
        successes = itertools.chain.from_iterable(map(process_group, groups))
        written_count = sum(create_progress_bar(successes, "Detecting", total=len(pending)))
    log_message(
        outputs.format_summary(
            "masks", image_count=len(image_paths), pending_count=len(pending), written_count=written_count
        )
    )
    errors.raise_errors()
