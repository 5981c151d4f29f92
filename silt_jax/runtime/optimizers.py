"""Muon, and Optax wrappers for per-parameter learning rates and an exponential moving average (EMA)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array


def create_muon(schedule: optax.Schedule, *, kernel_ranks: tuple[int, ...] = (2, 4)) -> optax.GradientTransformation:
    """Returns Muon (Jordan et al. 2024), at Adam's update size, for the inner kernels, and Adam for the rest.

    It takes parameters as `Packing` stacks them. An inner kernel has one of `kernel_ranks`, and 16 or more input and
    output channels.
    """

    def get_muon_axes(stack: Array) -> optax.contrib.MuonDimensionNumbers | None:
        rank = stack.ndim - 1
        is_inner_kernel = rank in kernel_ranks and min(stack.shape[-2:]) >= 16
        return optax.contrib.MuonDimensionNumbers(tuple(range(1, rank)), rank) if is_inner_kernel else None

    return optax.contrib.muon(
        schedule,
        beta=0.9,
        weight_decay=0.03,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map, get_muon_axes),
    )


def scale_by_factors(optimizer: optax.GradientTransformation, factors: Any) -> optax.GradientTransformation:
    """Multiplies each parameter's update by its factor."""

    def update_fn(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = optimizer.update(gradients, state, params)
        return jax.tree.map(jnp.multiply, updates, factors), state

    return optax.GradientTransformation(optimizer.init, update_fn)


class EmaState(NamedTuple):
    steps: Array
    params: Any

    def get_momentum(self, decay: float) -> Array:
        """Returns the next step's weight in the EMA.

        As in TensorFlow, the decay warms up with the step count, so the initial parameters do not dominate a short run.
        """
        return 1 - jnp.minimum(decay, self.steps / (10 + self.steps))


def add_ema(optimizer: optax.GradientTransformation, decay: float) -> optax.GradientTransformation:
    """Appends an `EmaState` to the state tuple of `optimizer`, an Optax chain."""

    def init_fn(params: Any) -> tuple[Any, ...]:
        return (*optimizer.init(params), EmaState(jnp.zeros((), jnp.int32), params))

    def update_fn(gradients: Any, state: Any, params: Any = None) -> tuple[Any, tuple[Any, ...]]:
        *inner_state, ema_state = state
        updates, inner_state = optimizer.update(gradients, tuple(inner_state), params)
        params = optax.apply_updates(params, updates)
        ema_params = optax.incremental_update(params, ema_state.params, ema_state.get_momentum(decay))
        return updates, (*inner_state, EmaState(ema_state.steps + 1, ema_params))

    return optax.GradientTransformation(init_fn, update_fn)
