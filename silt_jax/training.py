"""The training entry point, for both the command line and Python."""

import copy
import errno
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from silt_jax.config import validate_config
from silt_jax.errors import SiltError

if TYPE_CHECKING:
    import flax.linen as nn
    from jaxtyping import Array

    from silt_jax.detection.recipes.base import Recipe

# The arguments of `train` that each task takes.
_COMPONENTS = {
    "detection": {"encoder", "loss", "augmentation", "recipe"},
    "removal": {"network", "loss", "augmentation"},
}


def train(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    *,
    encoder: "nn.Module | type[nn.Module] | None" = None,
    network: "nn.Module | type[nn.Module] | None" = None,
    loss: "Callable[..., Array] | None" = None,
    augmentation: "Callable[..., tuple[Array, ...]] | None" = None,
    recipe: "Recipe | None" = None,
) -> dict[str, Any]:
    """Trains the model that `config` describes in `workdir`, or resumes the run in that directory.

    Args:
        config: A config from `load_config`. It is not modified.
        workdir: The run directory.
        encoder: For detection, a Flax module that maps images to feature maps. This argument and the next four replace
            the default components of a run: see docs/extending.md.
        network: For removal, a Flax module that maps images and masks to a correction of the log gain.
        loss: Maps logits and masks, or for removal results and targets, to a loss for each pixel or each image. It
            also gets `image`, and for removal `mask`, if it has such a parameter.
        augmentation: Maps a key, an image, for removal its target, and its mask to their augmented versions.
        recipe: For detection, the label tuning recipe.

    Returns:
        The contents of the run's `summary.json`.

    Raises:
        SiltError: If the config, the data or `workdir` is invalid, the loss is not finite, or the disk is full.

    Example:
        >>> summary = silt_jax.train(silt_jax.load_config("configs/demo.py"), "runs/demo")  # doctest: +SKIP
    """
    validate_config(config)
    # These imports take seconds, so they follow validation.
    from silt_jax.detection.plan import DetectionPlan
    from silt_jax.detection.pretraining.plan import PretrainingPlan
    from silt_jax.removal.train import RemovalPlan
    from silt_jax.runtime import rounds
    from silt_jax.runtime.run_directory import RunDirectory, read_recorded_config

    config = copy.deepcopy(config)
    if config.start_from is None and not (read_recorded_config(workdir) or {"start_from": True}).get("start_from"):
        config.start_from = ""  # The recorded run has no starting model, as in every run before format 3.
    plan: rounds.Plan
    version = RunDirectory(workdir, config).version
    arguments = {"encoder": encoder, "network": network, "loss": loss, "augmentation": augmentation, "recipe": recipe}
    components: dict[str, Any] = {name: value for name, value in arguments.items() if value}
    if unsupported := sorted(components.keys() - _COMPONENTS.get(config.task, set())):
        raise SiltError(f"A run with task={config.task!r} takes no {' or '.join(unsupported)}. See docs/extending.md.")
    if config.task == "detection":
        plan = DetectionPlan(config, format_version=version, **components)
    else:
        plan = PretrainingPlan(config) if config.task == "pretraining" else RemovalPlan(config, version, **components)
    try:
        return rounds.run_plan(plan, workdir)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise SiltError(
            f"The disk is full ({error}). Earlier results are intact. Free some space and run the same command."
        ) from error
