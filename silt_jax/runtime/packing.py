"""Stacks small parameters of one shape into one array.

PVTv2-B5 has over a thousand parameters and some forty shapes. After stacking, the optimizer update and the gradient
all-reduce take a few dozen kernel launches, and the host passes only a few dozen arrays to each step.
"""

import collections
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

_MAX_STACKED_ELEMENTS = 2**19  # For larger arrays, the copy costs more than the kernel launch.


class Packing:
    """Groups parameters by shape and learning rate factor. Frozen parameters (factor 0) are not stacked."""

    def __init__(self, params: dict[str, Any], factors: Mapping[tuple[str, ...], float] | None = None) -> None:
        self.factors: dict[str, float] = {}  # The learning rate factor by stack name.
        self._groups: dict[str, list[tuple[str, ...]]] = collections.defaultdict(list)
        for path, leaf in sorted(flatten_dict(params).items()):
            factor = factors[path] if factors else 1
            is_stacked = factor and leaf.size <= _MAX_STACKED_ELEMENTS
            name = ("x".join(map(str, leaf.shape)) or "scalar") if is_stacked else "-".join(path)
            name = (name if factor == 1 else f"{name}-at-{factor}").replace(".", "-")
            self._groups[name].append(path)
            self.factors[name] = factor

    def pack_parameters(self, params: dict[str, Any]) -> dict[str, Any]:
        flat_params = flatten_dict(params)
        stack = np.stack if all(isinstance(leaf, np.ndarray) for leaf in flat_params.values()) else jnp.stack
        return {name: stack([flat_params[path] for path in paths]) for name, paths in self._groups.items()}

    def unpack_parameters(self, packed: dict[str, Any]) -> dict[str, Any]:
        flat_params: dict[tuple[str, ...], Any] = {}
        for name, paths in self._groups.items():
            stack = packed[name]
            flat_params.update(zip(paths, stack if isinstance(stack, np.ndarray) else jnp.unstack(stack), strict=True))
        return unflatten_dict(flat_params)
