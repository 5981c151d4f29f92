"""One step of data-parallel training, for any loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from silt_jax.devices import hardware, parallel
from silt_jax.devices.parallel import ParallelFunction
from silt_jax.models.layers import Training
from silt_jax.models.weights import Variables
from silt_jax.runtime import optimizers, rates
from silt_jax.runtime.packing import Packing

Batch = dict[str, Array]
# Returns each example's loss, and the collections that the model updated.
Loss = Callable[[Variables, Batch, Training], tuple[Float[Array, " n"], Variables]]

# Dynamic loss scaling (Micikevicius et al. 2018), doubling over 1,000 steps without an overflow.
_INITIAL_LOSS_SCALE = 2.0**14
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)


class State(NamedTuple):
    """The training state. `params` and `batch_stats` are packed by `Packing`."""

    params: Any
    batch_stats: Any
    opt_state: Any
    loss_scale: Any  # Prevents float16 gradients from underflowing. Unused with other dtypes.


class StepOutput(NamedTuple):
    loss: Array
    stop: Array  # Whether any process requested a stop. It is all-reduced, so all processes stop at the same step.


class Objective(NamedTuple):
    """The variables, loss and optimizer of a task."""

    variables: Variables  # The initial values.
    loss: Loss
    optimizer: optax.GradientTransformation
    rates: str = ""  # Rules for `rates.resolve_rate_factors`.
    ema: float | None = None  # If set, the exported parameters are an EMA with this decay.


class Stepper:
    """The compiled training step, data-parallel over all devices of all processes."""

    def __init__(self, objective: Objective, config: ConfigDict) -> None:
        self._objective, self._config = objective, config
        self._dtype, params = hardware.get_compute_dtype(config.precision), objective.variables["params"]
        self._param_packing = Packing(params, rates.resolve_rate_factors(objective.rates, flatten_dict(params)))
        self._stats_packing = Packing(objective.variables.get("batch_stats", {}))
        self._optimizer = optimizers.scale_by_factors(
            objective.optimizer, self._select_trainable(self._param_packing.factors)
        )
        if objective.ema is not None:
            self._optimizer = optimizers.add_ema(self._optimizer, objective.ema)
        self._step = ParallelFunction(
            self._compute_step, "step", config.precision, across_hosts=True, donate=True, low_memory=config.remat
        )
        self.start_optimizer = ParallelFunction(
            lambda state: state._replace(opt_state=self._optimizer.init(self._select_trainable(state.params))),
            "start optimizer",
        )

    def _select_trainable(self, packed: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in packed.items() if self._param_packing.factors[name]}

    def create_initial_state(self) -> State:
        """Returns the initial state on the host, with zeros as the optimizer state until `start_optimizer` runs."""
        variables = self._objective.variables
        params, stats = (
            self._param_packing.pack_parameters(variables["params"]),
            self._stats_packing.pack_parameters(variables.get("batch_stats", {})),
        )
        shapes = jax.eval_shape(self._optimizer.init, self._select_trainable(params))
        opt_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return State(params, stats, opt_state, np.array(_INITIAL_LOSS_SCALE, np.float32))

    def get_variables(self, state: State) -> Variables:
        """Returns the unpacked inference variables on the host, with the EMA parameters if `Objective.ema` is set."""
        params = state.params | ({} if self._objective.ema is None else state.opt_state[-1].params)
        return self._unpack_variables(*parallel.get_first_replica((params, state.batch_stats)))

    def _unpack_variables(self, params: Any, batch_stats: Any) -> Variables:
        return {
            "params": self._param_packing.unpack_parameters(params),
            "batch_stats": self._stats_packing.unpack_parameters(batch_stats),
        }

    def __call__(self, state: State, batch: Batch, step_index: int, *, stop: bool) -> tuple[State, StepOutput]:
        """Runs one step and donates `state`. `batch` must have each example's `index` and `weight`."""
        scalars = (
            np.full(jax.local_device_count(), value, np.int32) for value in (self._config.seed, step_index, stop)
        )
        return self._step(state, batch, *scalars)

    def _compute_step(
        self, state: State, batch: Batch, seed: Array, step_index: Array, stop: Array
    ) -> tuple[State, StepOutput]:
        key = jax.random.fold_in(jax.random.key(seed), step_index)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch["index"])
        training = Training(keys, batch["weight"], parallel.AXIS, self._config.remat)
        if self._objective.ema is not None:  # EMA parameters need batch statistics with the same momentum.
            training = training.replace(momentum=state.opt_state[-1].get_momentum(self._objective.ema))
        loss_weights = batch["weight"] / parallel.sum_over_devices(batch["weight"].sum())
        uses_loss_scaling = self._dtype == jnp.float16
        scale = state.loss_scale if uses_loss_scaling else 1

        def compute_scaled_loss(trainable: Any) -> tuple[Array, tuple[Array, Variables]]:
            losses, updated_collections = self._objective.loss(
                self._unpack_variables(state.params | trainable, state.batch_stats), batch, training
            )
            loss = (losses * loss_weights).sum()
            return loss * scale, (loss, updated_collections)

        trainable = self._select_trainable(state.params)
        gradients, (loss, updated_collections) = jax.grad(compute_scaled_loss, has_aux=True)(trainable)
        gradients, loss, stop_count = parallel.sum_over_devices((gradients, loss, stop))
        gradients = jax.tree.map(lambda gradient: gradient / scale, gradients)
        updates, opt_state = self._optimizer.update(gradients, state.opt_state, trainable)
        batch_stats = self._stats_packing.pack_parameters(updated_collections.get("batch_stats", {}))
        new_state = State(
            state.params | optax.apply_updates(trainable, updates), batch_stats, opt_state, state.loss_scale
        )
        if uses_loss_scaling:  # An overflow skips the step and halves the scale.
            is_finite = jnp.stack([jnp.isfinite(gradient).all() for gradient in jax.tree.leaves(gradients)]).all()
            updated_state = new_state._replace(loss_scale=scale * _LOSS_SCALE_GROWTH)
            skipped_state = state._replace(loss_scale=scale / 2)
            new_state = optax.tree.where(is_finite, updated_state, skipped_state)
        return new_state, StepOutput(loss, stop_count > 0)
