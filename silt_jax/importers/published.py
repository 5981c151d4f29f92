"""Identifies the format of a published checkpoint and writes it as a model directory."""

from pathlib import Path
from typing import Any

from silt_jax.detection import spec as detection
from silt_jax.errors import SiltError
from silt_jax.importers import diffusion, silt_authors
from silt_jax.models import hub, store
from silt_jax.models.torch_file import read_state_dict
from silt_jax.removal import spec as removal


def import_model(source: Path, output_directory: Path, **settings: Any) -> str:
    """Converts `source` and returns a description of the model written to `output_directory`.

    `settings` are the training settings that a guided-diffusion checkpoint does not record.
    """
    if any((output_directory / name).exists() for name in store.FILE_NAMES):
        raise SiltError(f"{output_directory}: already contains a model. Remove it, or pass another --out.")
    if hub.is_repository_name(source):
        source = hub.download_directory(str(source), ["*.json", "*diffusion_pytorch_model.*"])
    if source.is_dir():
        spec, variables = diffusion.convert_diffusers(source)
    elif diffusion.is_guided(state := read_state_dict(source)):
        spec, variables = diffusion.convert_guided(state, source=str(source), **settings)
    elif encoder := silt_authors.identify_encoder(state):
        detection.save_model(output_directory, *silt_authors.convert_checkpoint(state, encoder, source=str(source)))
        return f"the {encoder} detector"
    else:
        raise SiltError(
            f"{source}: is neither one of the SILT authors' six networks nor a guided-diffusion model. "
            "For a diffusers model, pass its directory."
        )
    removal.save_model(output_directory, spec, variables)
    return f"a {spec.image_size} px prior with {spec.timesteps} {spec.schedule} timesteps"
