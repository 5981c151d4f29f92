"""The description of a removal model, and its storage."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax.typing import DTypeLike

from silt_jax.errors import SiltError
from silt_jax.models import custom, initialization, store, weights
from silt_jax.models.denoiser import Denoiser
from silt_jax.models.refiner import Refiner
from silt_jax.removal.cascade.network import Cascade
from silt_jax.removal.diffusion.schedules import noise_schedule
from silt_jax.removal.gain import bridge
from silt_jax.removal.gain.process import GainProcess
from silt_jax.removal.gain.refinement import Refinement

_KIND = "remover"


@dataclasses.dataclass(frozen=True)
class Spec:
    """The contents of a remover's `model.json`."""

    denoiser: dict[str, Any]  # The network's arguments.
    image_size: int
    conditional: bool = False  # If False, the model is a prior over shadow-free images, with the noise schedule below.
    schedule: str = "linear"
    timesteps: int = 1000
    guided: bool = False  # Whether a conditional model works at half size, on frequency bands of the image.
    refiner: bool = False  # Whether its process is `Refinement`.
    cascade: bool = False  # Whether its network is a `Cascade`. The conditional models of formats 1 to 3 are not.
    network: str = ""  # The class name of the user's own network, which replaces a cascade's global one.
    module: nn.Module | None = None  # That network. `model.json` holds only its name.

    def __post_init__(self) -> None:
        network = self.create_network()
        if self.image_size % (stride := network.stride * (1 + (self.guided or self.cascade))):
            raise SiltError(
                f"image_size={self.image_size} is not divisible by the network's stride. Use a multiple of {stride}."
            )
        attention_multipliers = [m for level, m in enumerate(network.multipliers) if 2**level in network.attention]
        widths = [network.channels * multiplier for multiplier in (*attention_multipliers, network.multipliers[-1])]
        head_divisor = network.head_channels or network.heads
        if network.channels % network.groups or any(width % head_divisor for width in widths):
            raise SiltError(
                f"The network's channels={network.channels} must be a multiple of groups={network.groups}, and its "
                f"widths at attention, {widths}, of head_channels or heads ({head_divisor}). Change one of them."
            )

    @classmethod
    def create_conditional(cls, model_options: dict[str, Any], image_size: int, format_version: int) -> "Spec":
        """Returns the conditional model that a run of `format_version` trains for `config.model`."""
        if format_version >= 4:  # The config's patch is at full size.
            options = model_options | {"patch": max(1, model_options["patch"] // 2)}
            return cls(options, image_size, conditional=True, cascade=True)
        process_type = bridge.PROCESS_BY_FORMAT.get(format_version, Refinement)
        patch_size = max(1, model_options["patch"] // (1 + process_type.is_half_size))  # The config's is at full size.
        network_options = model_options | {
            "in_channels": process_type.in_channels,
            "out_channels": process_type.count_output_channels(patch_size),
            "patch": patch_size,
        }
        guided, refiner = process_type.is_half_size, process_type is Refinement
        return cls(network_options, image_size, conditional=True, guided=guided, refiner=refiner)

    @property
    def process_type(self) -> type[GainProcess]:
        """The process of a conditional model of formats 1 to 3."""
        return Refinement if self.refiner else bridge.get_bridge_type(guided=self.guided)

    @property
    def identity(self) -> str:
        """A cache key for the traced network. Empty for the user's own, whose code may change."""
        return "" if self.network else repr(self)

    @property
    def config_name(self) -> str:
        """The file in configs/ that trains this kind of model."""
        return "removal.py" if self.conditional else "ddpm.py"

    def create_network(self, dtype: DTypeLike = jnp.float32) -> Denoiser | Cascade:
        if not self.cascade:
            return (Refiner if self.refiner else Denoiser)(**self.denoiser, dtype=dtype)
        module = (self.module or custom.find_installed_module(self.network, "network")) if self.network else None
        return Cascade(**self.denoiser, custom_network=module, dtype=dtype)

    def compute_betas(self) -> np.ndarray:
        return noise_schedule(self.schedule, self.timesteps)


def save_model(directory: epath.PathLike, spec: Spec, variables: weights.Variables) -> None:
    settings = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec) if field.name != "module"}
    store.write_model(directory, _KIND, settings, weights.convert_to_tensors(variables))


def load_model(source: epath.PathLike, module: nn.Module | None = None) -> tuple[Spec, weights.Variables]:
    spec, tensors = store.read_model(source, _KIND, functools.partial(Spec, module=module))
    return spec, weights.convert_from_tensors(
        tensors, initialization.get_variable_shapes(spec.create_network(), spec.identity), source=str(source)
    )
