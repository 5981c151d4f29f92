"""Converts between Flax variables and the stored format: flat tensors with PyTorch's names and axis order."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from silt_jax.errors import SiltError

Variables = dict[str, Any]
Tensors = dict[str, np.ndarray]

# The permutation from PyTorch's axis order to Flax's, by rank.
_FLAX_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}


def _get_tensor_name(path: tuple[str, ...]) -> str:
    return ".".join(path[1:])  # Without the collection.


def get_tensor_names(variables: Variables) -> set[str]:
    return set(map(_get_tensor_name, flatten_dict(variables)))


def convert_to_tensors(variables: Variables) -> Tensors:
    tensors = {}
    for path, value in flatten_dict(jax.device_get(variables)).items():
        axes = np.argsort(_FLAX_AXES.get(value.ndim, range(value.ndim)))
        tensors[_get_tensor_name(path)] = np.asarray(value.transpose(axes), order="C")
    return tensors


def convert_from_tensors(tensors: Mapping[str, np.ndarray], template: Variables, *, source: str) -> Variables:
    """Returns float32 variables shaped like `template`, using every tensor exactly once. `source` labels errors."""
    unused = {name: value for name, value in tensors.items() if not name.endswith("num_batches_tracked")}
    variables, missing, mismatched = {}, [], []
    for path, expected in flatten_dict(template).items():
        value = unused.pop(_get_tensor_name(path), None)
        if value is None:
            missing.append(_get_tensor_name(path))
        elif (transposed := value.transpose(_FLAX_AXES.get(value.ndim, range(value.ndim)))).shape != expected.shape:
            mismatched.append(f"{_get_tensor_name(path)} {value.shape}")
        else:
            variables[path] = np.asarray(transposed, np.float32)
    errors = {"missing": missing, "unexpected": list(unused), "of the wrong shape": mismatched}
    if details := [f"{len(names)} {cause} ({', '.join(names[:4])})" for cause, names in errors.items() if names]:
        raise SiltError(f"{source}: the weights do not match the network: {'; '.join(details)}. Check the file.")
    return unflatten_dict(variables)


def read_safetensors(path: epath.PathLike) -> Tensors:
    try:
        return safetensors.numpy.load(epath.Path(path).read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise SiltError(
            f"{path}: cannot be read as safetensors ({error}). Check the path, or download the file again."
        ) from None
