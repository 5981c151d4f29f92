"""The user's own Flax modules and functions: finding them by name, and calling them with the arguments they accept."""

import importlib.metadata
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.errors import SiltError
from silt_jax.models.layers import Training

ModuleSource = nn.Module | type[nn.Module]


def instantiate_module(source: ModuleSource, role: str) -> nn.Module:
    module = source() if isinstance(source, type) else source
    if not isinstance(module, nn.Module):
        raise SiltError(f"The {role} must be a Flax Linen module, not {source!r}.")
    return module


def instantiate_optional_module(source: ModuleSource | None, role: str) -> nn.Module | None:
    return instantiate_module(source, role) if source else None


def find_installed_module(name: str, role: str, builtin_names: tuple[str, ...] = ()) -> nn.Module:
    """Returns the entry point `name` in the group `silt_jax.{role}s`. No other module is ever imported."""
    entry_points = importlib.metadata.entry_points(group=f"silt_jax.{role}s")
    if name in entry_points.names:
        return instantiate_module(entry_points[name].load(), role)
    choices = f" Choose from {', '.join([*builtin_names, *entry_points.names])}." if builtin_names else ""
    raise SiltError(
        f"There is no {role} {name!r}.{choices} If it is your own, "
        f"install its package, or pass --{role} FILE.py:NAME, or {role}= in Python."
    )


def get_function_name(function: object) -> str:
    function = getattr(function, "func", function)  # Of a `functools.partial`.
    return getattr(function, "__name__", type(function).__name__)


def _select_arguments(function: Callable[..., Any], positional_count: int, options: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(function).parameters)[positional_count:]
    return {name: value for name, value in options.items() if name in names}


def call_module(module: nn.Module, *inputs: Array, training: Training | None, **options: Any) -> Any:
    """Calls `module` with those of `training`, `train`, `deterministic` and `options` that it has parameters for."""
    options |= {"training": training, "train": training is not None, "deterministic": training is None}
    return module(*inputs, **_select_arguments(type(module).__call__, 1 + len(inputs), options))


def call_loss(loss: Callable[..., Array], prediction: Array, target: Array, **options: Array) -> Float[Array, " n"]:
    """Returns each example's mean loss. `loss` gets those of `options` that it has parameters for."""
    losses, count = loss(prediction, target, **_select_arguments(loss, 2, options)), len(target)
    if jnp.shape(losses)[:1] != (count,):
        raise SiltError(
            f"The loss {get_function_name(loss)} returns the shape {jnp.shape(losses)}. It must return a value for "
            f"each image, [n] = {(count,)}, or for each pixel, {target.shape}. Do not average over the first axis."
        )
    return losses.reshape(count, -1).mean(axis=1)
