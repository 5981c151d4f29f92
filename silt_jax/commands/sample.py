"""The work of `silt sample`: writes images that a diffusion prior generates."""

from pathlib import Path
from typing import Any

from silt_jax import devices, images
from silt_jax.commands.models import Models
from silt_jax.commands.outputs import Outputs
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.progress import create_progress_bar, log_message
from silt_jax.models import store
from silt_jax.removal import generation
from silt_jax.removal.spec import load_model

MAX_COUNT = 1_000_000


def sample_images(
    model: str, *, out: Path, count: int, seed: int, sampler: str, overwrite: bool, **options: Any
) -> None:
    """Writes `SAMPLER_SEED.png` for `count` consecutive seeds, except those that are up to date."""
    if not 1 <= count <= MAX_COUNT:
        raise SiltError(f"--count must be from 1 to {MAX_COUNT}, not {count}.")
    if not 0 <= seed <= generation.MAX_SEED:
        raise SiltError(f"--seed must be from 0 to {generation.MAX_SEED}, not {seed}.")
    models, errors, (spec, variables) = Models(remover=model), ErrorCollector(), load_model(model)
    generator = generation.Generator(spec, sampler, **options)
    generator.set_weights(variables)

    outputs = Outputs(out, {"command": "sample", "model": models.remover_path, **options})
    description_path = Path(store.locate_model(model, "remover"), store.SPEC_FILE)
    seeds = {f"{sampler}_{each:05d}": each for each in range(seed, seed + count)}
    for identity in seeds:
        outputs.add_entry(identity, description_path, None, [f"{identity}.png"], [])
    with outputs.lock_directory(arguments=models.local_paths, input_files=[], overwrite=overwrite):
        devices.log_devices()
        pending = outputs.find_pending(lambda _: models.remover_checksums, errors)
        results = zip(pending, generator.generate_images(map(seeds.__getitem__, pending)), strict=True)
        for identity, image in create_progress_bar(results, "Sampling", total=len(pending)):
            outputs.write_results(identity, [images.Raster(image)], models.remover_checksums)
    log_message(
        outputs.format_summary("samples", image_count=count, pending_count=len(pending), written_count=len(pending))
    )
