import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from silt_jax import SiltError, load_config
from silt_jax.devices import parallel
from silt_jax.models.layers import BatchNorm
from silt_jax.runtime import rates
from silt_jax.runtime.step import Objective, Stepper

PARAMETER_PATHS = ("encoder", "conv1", "weight"), ("encoder", "conv10", "weight"), ("head", "weight")


def run_gradient_descent(step_count, *, slope=1.0, precision="float32", **options):
    """Runs SGD with learning rate 1 on three zero-initialized parameters, each with gradient `slope`."""
    zero = np.zeros(2, np.float32)
    variables = {"params": {"a": {"weight": zero}, "b": {"weight": zero}, "c": {"weight": np.float32(0)}}}

    def compute_loss(variables, batch, _):
        return slope * sum(map(jnp.sum, jax.tree.leaves(variables))) * jnp.ones_like(batch["weight"]), {}

    config = load_config("configs/demo.py", {"precision": precision})
    stepper = Stepper(Objective(variables, compute_loss, optax.sgd(1.0), **options), config)
    state = stepper.start_optimizer(parallel.replicate_tree(stepper.create_initial_state()))
    batch = {"index": np.zeros((1, 2), np.int32), "weight": np.ones((1, 2), np.float32)}
    for step in range(step_count):
        state, _ = stepper(state, batch, step, stop=False)
    return [float(leaf.mean()) for leaf in jax.tree.leaves(stepper.get_variables(state))], state


def test_parameters_of_equal_shape_use_separate_rate_factors():
    weights, state = run_gradient_descent(4, rates="a=0,b.weight=0.25", ema=0.0)
    assert weights == [0, -1, -4]
    assert sum(leaf.size for leaf in jax.tree.leaves(state.opt_state[-1].params)) == 3  # Frozen parameters have no EMA.


def test_exported_parameters_are_ema_with_warmup():
    assert -95 < run_gradient_descent(100, ema=0.9999)[0][0] < -85
    assert run_gradient_descent(100, ema=0.5)[0][0] == pytest.approx(-99)


def test_float16_overflow_skips_step_and_halves_loss_scale():
    weights, state = run_gradient_descent(1, slope=1e38, precision="float16")
    assert weights == [0, 0, 0] and state.loss_scale[0] == 2**13
    assert run_gradient_descent(2, precision="float16")[0] == [-2, -2, -2]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [("", [1, 1, 1]), ("encoder.conv1=0", [0, 1, 1]), ("encoder=0.1, *.conv10=2", [0.1, 2, 1]), ("*t=3", [3, 3, 3])],
)
def test_last_matching_rate_rule_applies(rules, expected):
    assert list(rates.resolve_rate_factors(rules, PARAMETER_PATHS).values()) == expected


@pytest.mark.parametrize(
    ("rules", "message"),
    [("enc=0", "no parameter matches enc"), ("head", "NAME=FACTOR"), ("head=-1", "NAME=FACTOR"), ("*=0", "every")],
)
def test_invalid_rate_rules_are_rejected(rules, message):
    with pytest.raises(SiltError, match=message):
        rates.resolve_rate_factors(rules, PARAMETER_PATHS)


def test_batch_statistics_use_ema_momentum():
    def compute_loss(variables, batch, training):
        y, updated = BatchNorm().apply(variables, batch["x"], training, mutable="batch_stats")
        return y.sum(axis=(1, 2, 3)), updated

    variables = BatchNorm().init(jax.random.key(0), np.ones((2, 1, 1, 1)), None)
    stepper = Stepper(Objective(variables, compute_loss, optax.sgd(0.0), ema=0.05), load_config("configs/demo.py"))
    state = stepper.start_optimizer(parallel.replicate_tree(stepper.create_initial_state()))
    batch = {"index": np.zeros((1, 2), np.int32), "weight": np.ones((1, 2), np.float32)}
    for step, value in enumerate([100, 200]):
        state, _ = stepper(state, batch | {"x": np.full((1, 2, 1, 1, 1), value, np.float32)}, step, stop=False)
    assert stepper.get_variables(state)["batch_stats"]["running_mean"] == pytest.approx(0.05 * 100 + 0.95 * 200)
