"""Scoring shadow-free image files against their targets."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.progress import create_progress_bar
from silt_jax.host.threads import map_in_threads
from silt_jax.images.validity import ValidityMask, add_invalid, clear_invalid
from silt_jax.labels.label import MaskOptions
from silt_jax.labels.sets import learn_labels
from silt_jax.scoring import fidelity
from silt_jax.scoring.pairing import pair_images

_MIN_SIDE = 32  # In pixels, for SSIM's window and LPIPS's pooling.


def _load_lpips(alexnet: Path | None) -> Callable[[images.RgbImage, images.RgbImage], float]:
    """Returns the LPIPS distance function. JAX is imported here, as no other metric needs it."""
    import jax

    from silt_jax.devices import parallel
    from silt_jax.models import hub
    from silt_jax.models.lpips import Lpips, load_lpips_variables
    from silt_jax.models.torch_file import read_state_dict
    from silt_jax.ops.arrays import scale_from_bytes

    path = alexnet or hub.download_file("timm/vgg16.tv_in1k", "model.safetensors")
    model = Lpips("alex" if alexnet else "vgg")
    variables = jax.device_put(load_lpips_variables(model, read_state_dict(path), source=str(path)))
    lpips_fn = parallel.compile_single_device(
        lambda variables, *pair: model.apply(variables, *(scale_from_bytes(image[None]) for image in pair))
    )
    return lambda result, target: float(lpips_fn(variables, result, target)[0])


def _read_pair(result: Path, target: Path, *, full_size: bool) -> tuple[list[images.RgbImage], ValidityMask]:
    """Returns both images, with 0 where either is invalid, and the validity mask at the target's size."""
    rasters = images.read_raster(result), images.read_raster(target)
    actual, reference = (raster.rgb for raster in rasters)
    if actual.shape != reference.shape and (full_size or actual.shape[:2] == reference.shape[1::-1]):
        raise SiltError(
            f"{result}: is {images.format_size(actual.shape)}, but {target} is {images.format_size(reference.shape)}. "
            "Resize or rotate it to match."
        )
    if full_size and min(actual.shape[:2]) < _MIN_SIDE:
        raise SiltError(f"{result}: has a side under {_MIN_SIDE} pixels. Omit --full-size.")
    if not (masks := [raster.valid for raster in rasters if raster.valid is not None]):
        return [actual, reference], None
    actual_valid, reference_valid = (
        np.all([images.resize_image(images.encode_mask(mask), image.shape) == 255 for mask in masks], axis=0)
        for image in (actual, reference)
    )
    if not reference_valid.any():
        raise SiltError(f"{result}: has no pixel that is valid both in it and in {target}. Remove the pair.")
    return [clear_invalid(actual, actual_valid), clear_invalid(reference, reference_valid)], reference_valid


def score_images(
    results: images.PathLike,
    targets: images.PathLike,
    *,
    masks: images.PathLike | None = None,
    lpips: bool = False,
    alexnet: images.PathLike | None = None,
    full_size: bool = False,
    protocol: str = "default",
    shadow_class: str | int = "",
    mask_orientation: str = "",
) -> dict[str, Any]:
    """Returns the PSNR, SSIM and CIELAB error of shadow-free images against their targets.

    Args:
        results: A file or a directory.
        targets: The reference images, paired by name.
        masks: Shadow masks, to also score the shadow, the non-shadow region and their boundary.
        lpips: Whether to add LPIPS on VGG16, which is downloaded.
        alexnet: torchvision's AlexNet weights, for LPIPS on those instead.
        full_size: Whether to score at the images' own size, rather than 256×256.
        protocol: "papers" follows the MATLAB script that papers on removal use.
        shadow_class: The value, color or label of shadow, where the masks have several classes.
        mask_orientation: "upright" or "stored", if the masks' orientation cannot be inferred.

    Returns:
        `psnr`, `ssim`, `mae`, `images` and, if requested, `lpips`. With `masks`, the first three are also under
        `shadow` and `non_shadow`, and `boundary_error` is added unless no mask has a contour.

    Example:
        >>> silt_jax.scoring.score_images("photos", "photos")["mae"]
        0.0
    """
    if protocol not in fidelity.PROTOCOLS:
        raise SiltError(f"There is no protocol {protocol!r}. Choose from {', '.join(fidelity.PROTOCOLS)}.")
    errors, settings = ErrorCollector(), fidelity.PROTOCOLS[protocol]
    pairs = pair_images(Path(results), Path(targets))
    options, target_paths = MaskOptions(str(shadow_class), mask_orientation), {name: pairs[name][1] for name in pairs}
    labels = learn_labels(target_paths, Path(masks), options, errors) if masks else {}
    errors.raise_errors()
    lpips_fn = _load_lpips(Path(alexnet) if alexnet else None) if lpips or alexnet else None
    resize_fn = (lambda image: image) if full_size else fidelity.resize_to_standard

    def resize_region(region: np.ndarray) -> np.ndarray:
        return images.is_shadow(resize_fn(images.encode_mask(region)))

    def score_pair(name: str) -> tuple[dict[str, fidelity.RegionScores], dict[str, float | None]]:
        """Returns the scores by region, and the metrics that have one value for the image."""
        with errors.catch_errors():
            pair, valid = _read_pair(*pairs[name], full_size=full_size)
            regions, metrics = {} if valid is None else {"all": resize_region(valid)}, {}
            if label := labels.get(name):
                mask, ignored = label.read_mask(pair[1].shape), add_invalid(label.read_ignored(pair[1].shape), valid)
                shadow = resize_fn(mask) > settings.mask_threshold
                is_scored = True if ignored is None else ~resize_region(ignored)
                regions |= {"shadow": shadow & is_scored, "non_shadow": ~shadow & is_scored}
                metrics["boundary_error"] = fidelity.compute_boundary_error(
                    images.resize_image(pair[0], mask.shape), pair[1], images.is_shadow(mask), ignored
                )
            result, target = (
                resize_fn(image if settings.rounds_to_bytes else image.astype(np.float32)) for image in pair
            )
            metrics["lpips"] = lpips_fn(result, target) if lpips_fn else None
            return fidelity.score_regions(result, target, regions, settings), metrics
        return {}, {}

    rows, metric_rows = zip(
        *create_progress_bar(map_in_threads(score_pair, pairs), "Scoring", total=len(pairs)), strict=True
    )
    errors.raise_errors()
    scores: dict[str, Any] = {}
    for region in ("all", "shadow", "non_shadow"):
        if region_scores := [row[region] for row in rows if region in row]:
            averages = fidelity.average_scores(region_scores)
            scores |= averages if region == "all" else {region: averages}
    for metric in ("boundary_error", "lpips"):
        if values := [row[metric] for row in metric_rows if row.get(metric) is not None]:
            scores[metric] = statistics.fmean(values)
    return scores | {"images": len(pairs)}
