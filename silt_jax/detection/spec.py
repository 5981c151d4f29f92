"""A detector's description in `model.json`, and saving and loading it with its weights."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from etils import epath
from jax.typing import DTypeLike

from silt_jax.models import adapter, encoders, initialization, store, weights
from silt_jax.models.unet import UNet

_KIND = "detector"


@dataclasses.dataclass(frozen=True)
class Protocol:
    """How predictions become a mask."""

    fusion: bool = False  # Whether the four local views are fused with the global one.
    threshold: float = 0.5
    follow_edges: bool = True  # Whether the prediction is upsampled by a guided filter, or bilinearly.
    auto_scale: bool = False  # Whether tiles follow from the content, for a network that was trained on many scales.


AUTHORS_PROTOCOL = Protocol(fusion=True, threshold=0.7, follow_edges=False)


@dataclasses.dataclass(frozen=True)
class Spec:
    """The contents of a detector's `model.json`."""

    encoder: str
    image_size: int
    tile_size: int = 0
    normalize: bool = True
    encoder_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    protocol: Protocol = Protocol()
    shadow_weight: float = 0.7  # Of the loss that trained it.
    module: nn.Module | None = None  # The user's own encoder, of which `model.json` holds only the name.

    @property
    def identity(self) -> str:
        """A cache key for the traced network. Empty for a third-party encoder, whose code may change."""
        return repr(self) if self.module is None and self.encoder in encoders.ENCODERS else ""

    def create_network(self, dtype: DTypeLike = jnp.float32) -> UNet:
        encoder = self.module or encoders.find_encoder(self.encoder).clone(**self.encoder_options)
        return UNet(encoder, self.normalize, dtype, self.image_size)


def save_model(directory: epath.PathLike, spec: Spec, variables: weights.Variables, *, compact: bool = False) -> None:
    """A `compact` model leaves out its frozen encoder's published weights, which are fetched when it is loaded."""
    settings, tensors = (
        dataclasses.asdict(dataclasses.replace(spec, module=None)),
        weights.convert_to_tensors(variables),
    )
    del settings["module"]
    if compact:
        published = initialization.get_pretrained_subset(
            variables, encoders.get_encoder_config(spec.create_network().encoder)
        )
        omitted_names = weights.get_tensor_names({kind: {"encoder": part} for kind, part in published.items()})
        settings["compact"], tensors = True, {name: tensors[name] for name in tensors.keys() - omitted_names}
    store.write_model(directory, _KIND, settings, tensors)


def load_model(source: epath.PathLike, encoder: nn.Module | None = None) -> tuple[Spec, weights.Variables]:
    def parse_settings(protocol: dict[str, Any], compact: bool = False, **fields: Any) -> tuple[Spec, bool]:
        return Spec(protocol=Protocol(**protocol), module=encoder, **fields), compact

    (spec, compact), tensors = store.read_model(source, _KIND, parse_settings)
    tensors |= _load_published_tensors(spec) if compact else {}
    return spec, weights.convert_from_tensors(
        tensors, initialization.get_variable_shapes(spec.create_network(), spec.identity), source=str(source)
    )


def merge_adapters(spec: Spec, variables: weights.Variables) -> tuple[Spec, weights.Variables]:
    """Returns the equivalent model without adapters, which is faster at inference."""
    if not spec.encoder_options.get("adapter_rank"):
        return spec, variables
    params = variables["params"] | {"encoder": adapter.merge_adapters(variables["params"]["encoder"])}
    options = spec.encoder_options | {"adapter_rank": 0}
    return dataclasses.replace(spec, encoder_options=options), variables | {"params": params}


def _load_published_tensors(spec: Spec) -> weights.Tensors:
    tensors = initialization.load_pretrained_tensors(encoders.get_encoder_config(spec.create_network().encoder))
    return {f"encoder.{name}": value for name, value in tensors.items()}
