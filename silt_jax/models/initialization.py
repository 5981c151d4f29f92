"""Random and pretrained initial weights."""

import functools
import json
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from silt_jax.errors import SiltError
from silt_jax.host import cache
from silt_jax.models import adapter, hub
from silt_jax.models.encoders import Encoder
from silt_jax.models.layers import NUMPY_INITIALIZED, get_initial_range
from silt_jax.models.weights import Tensors, Variables, convert_from_tensors, read_safetensors


def _initialize_variables(model: nn.Module, seed: int, *inputs: Any) -> Variables:
    key = jax.random.key(seed)
    return dict(model.init({"params": key, NUMPY_INITIALIZED: key}, *inputs))


def _trace_variables(model: nn.Module) -> tuple[Variables, set[tuple[str, ...]]]:
    """Returns the variables' shapes, and the paths (without collection) of those from `layers.declare_variable`."""
    shapes = jax.eval_shape(functools.partial(_initialize_variables, model, 0), *model.get_example_inputs())
    numpy_paths = set(flatten_dict(shapes.pop(NUMPY_INITIALIZED, {})))
    if unsupported := shapes.keys() - {"params", "batch_stats"}:
        raise SiltError(
            f"The network has variables in the collections {', '.join(unsupported)}. "
            "Keep them in params or batch_stats."
        )
    return shapes, numpy_paths


def get_variable_shapes(model: nn.Module, identity: str = "") -> Variables:
    """Returns the shapes of a network's variables, by tracing. A non-empty `identity` is their disk cache key."""

    def serialize_shapes() -> bytes:
        shapes, _ = _trace_variables(model)
        return json.dumps([[path, leaf.shape] for path, leaf in flatten_dict(shapes).items()]).encode()

    entries = json.loads(
        cache.get_cached_bytes(("shapes", identity), serialize_shapes) if identity else serialize_shapes()
    )
    return unflatten_dict({tuple(path): jax.ShapeDtypeStruct(shape, np.float32) for path, shape in entries})


def create_random_variables(model: nn.Module, seed: int, *, zero: tuple[str, ...] = ()) -> Variables:
    """Returns randomly initialized variables. The layers named in `zero` are initialized to zero.

    Variables from `layers.declare_variable` are sampled with NumPy, because `model.init` would compile a random
    generator for every shape, which takes a minute. All other variables use their module's initializers.
    """
    shapes, numpy_paths = _trace_variables(model)
    rng, variables = np.random.default_rng(seed), {}
    for path, leaf in sorted(flatten_dict(shapes).items()):
        if path[1:] in numpy_paths:
            low, high = (0, 0) if path[-2] in zero else get_initial_range(path[-1], leaf.shape)
            variables[path] = rng.uniform(low, high, leaf.shape).astype(np.float32)

    def initialize_with_flax() -> dict[tuple[str, ...], Any]:
        inputs = (jnp.zeros(example.shape, example.dtype) for example in model.get_example_inputs())
        initialized = flatten_dict(_initialize_variables(model, seed, *inputs))
        return {path: initialized[path] for path in flax_paths}

    if flax_paths := flatten_dict(shapes).keys() - variables.keys():
        variables |= jax.device_get(jax.jit(initialize_with_flax)())
    return unflatten_dict(variables)


def load_pretrained_tensors(encoder: Encoder, file: str = "", *, hint: str = "") -> Tensors:
    """Loads the encoder's pretrained tensors, without the classifier's, from `file` or else from Hugging Face."""
    path = file or hub.download_file(
        f"timm/{encoder.timm_name}", "model.safetensors", revision=encoder.revision, hint=hint
    )
    return {name: value for name, value in read_safetensors(path).items() if not name.startswith(encoder.classifier)}


def get_backbone_subset(variables: Variables, encoder: Encoder) -> Variables:
    """Returns the encoder variables of a U-Net on which `embed` depends: the pretrained subset and any adapters."""
    return _get_encoder_variables(variables, excluded_names=encoder.added)


def get_pretrained_subset(variables: Variables, encoder: Encoder) -> Variables:
    """Returns the encoder variables of a U-Net that timm's network also has."""
    return _get_encoder_variables(variables, excluded_names=(*encoder.added, adapter.MODULE_NAME))


def _get_encoder_variables(variables: Variables, *, excluded_names: tuple[str, ...]) -> Variables:
    return {
        collection: {name: layer for name, layer in tree["encoder"].items() if name not in excluded_names}
        for collection, tree in variables.items()
        if "encoder" in tree
    }


def insert_pretrained(variables: Variables, encoder: Encoder, tensors: Tensors, *, source: str) -> Variables:
    """Returns a U-Net's variables with the pretrained subset replaced by `tensors`."""
    loaded = convert_from_tensors(tensors, get_pretrained_subset(variables, encoder), source=source)
    return variables | {
        collection: variables[collection] | {"encoder": variables[collection]["encoder"] | pretrained}
        for collection, pretrained in loaded.items()
    }
