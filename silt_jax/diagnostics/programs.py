"""A small instance of each program, with seeded weights and generated inputs, so that nothing is downloaded."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from silt_jax import images, scenes
from silt_jax.configs import base
from silt_jax.data.batches import Example, Sampler
from silt_jax.detection import objective
from silt_jax.detection import spec as detection
from silt_jax.detection.predictor import Predictor
from silt_jax.detection.recipes.anchored import repair_labels
from silt_jax.detection.recipes.paper import tune_labels
from silt_jax.devices import hardware, parallel
from silt_jax.models import initialization, store
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import apply_gaussian_blur
from silt_jax.ops.views import merge_views, split_views
from silt_jax.removal import losses, methods
from silt_jax.removal import spec as removal
from silt_jax.removal.cascade.examples import cut_levels
from silt_jax.removal.remover import Remover
from silt_jax.runtime.step import Loss, Objective, Stepper
from silt_jax.synthetic.shadows import Pair

# Maps a precision, as `config.precision` names it, to output arrays.
OutputFunction = Callable[[str], list[np.ndarray]]

_BATCH_SIZE = 2
_LEARNING_RATE = 1e3  # Large, so that a small gradient is not lost when it is added to its parameter.
_SAMPLER_STEPS: dict[str, Any] = {"steps": 6, "jump_length": 2, "jump_repeats": 2, "factor": 4}
# Each family at its smallest depth. PVT's 256 px give attention 64 keys, a whole tile of cuDNN's kernel.
_DETECTORS = {
    "resnet": detection.Spec("resnet_tiny", 64),
    "resnext": detection.Spec("resnext101_32x4d", 64, encoder_options={"depths": (1, 1), "widths": (256, 512)}),
    "efficientnet": detection.Spec("efficientnet_b3", 64, encoder_options={"depths": (1, 2), "widths": (24, 32)}),
    "convnext": detection.Spec("convnext_base", 64, encoder_options={"depths": (1, 1), "widths": (128, 256)}),
    "pvt": detection.Spec("pvt_v2_b5", 256, encoder_options={"depths": (1, 2), "widths": (64, 128)}),
    "dinov2": detection.Spec("dinov2_small", 128, encoder_options={"depth": 2, "adapter_rank": 4, "guided_head": True}),
}
_PRIOR = removal.Spec({"channels": 32, "multipliers": (1, 2), "attention": (2,), "groups": 8}, image_size=32)


class Check(NamedTuple):
    compute_outputs: OutputFunction
    kind: str  # Selects the tolerance: "forward", "gradient", "mask" or "image".


def _generate_examples(image_size: int) -> list[dict[str, np.ndarray]]:
    generated = (scenes.generate(seed, (image_size, image_size)) for seed in range(_BATCH_SIZE))
    return [
        {"image": scene.photo, "target": scene.shadow_free, "mask": scene.mask, "noisy_mask": scene.noisy_mask}
        for scene in generated
    ]


def _generate_cascade_examples(image_size: int) -> list[Example]:
    rng, examples = np.random.default_rng(0), _generate_examples(2 * image_size)
    return [
        cut_levels(rng, Pair(each["image"], each["target"], each["mask"]), each["mask"], image_size)
        for each in examples
    ]


def _create_variables(network: Any) -> Variables:
    """Returns random variables with which every layer affects the output."""
    variables = flatten_dict(initialization.create_random_variables(network, 0))
    for path, value in variables.items():
        if path[-1].endswith("gamma"):  # Layer scales start at 1e-6, which would hide their blocks.
            variables[path] = np.full_like(value, 0.5)
        elif value.ndim > 1:  # The default range divides the variance by 3 in each layer.
            variables[path] = value * np.float32(3**0.5)
    return unflatten_dict(variables)


def _compute_gradients(
    variables: Variables, loss: Loss, examples: list[Example], precision: str
) -> Mapping[tuple, np.ndarray]:
    """Returns the update of the trainer's step under SGD, which is each gradient times `_LEARNING_RATE`."""
    config = base.get_config()
    config.precision = precision
    stepper = Stepper(Objective(variables, loss, optax.sgd(_LEARNING_RATE)), config)
    state = stepper.start_optimizer(parallel.replicate_tree(stepper.create_initial_state()))
    (batch,) = Sampler(_BATCH_SIZE, _BATCH_SIZE, 0).iterate_batches(lambda index, _: examples[index], range(1))
    # With float16, a step that overflows is skipped and halves the loss scale.
    loss_scale = np.inf
    while (current_scale := parallel.get_first_replica(state.loss_scale)) < loss_scale and current_scale >= 1:
        loss_scale, (state, _) = current_scale, stepper(state, batch, 0, stop=False)
    return flatten_dict(jax.tree.map(operator.sub, variables["params"], stepper.get_variables(state)["params"]))


def _concatenate_values(gradients: Mapping[tuple, np.ndarray], prefix: str = "") -> np.ndarray:
    return np.concatenate([value.ravel() for path, value in sorted(gradients.items()) if path[0].startswith(prefix)])


def _run_detector_forward(spec: detection.Spec, precision: str) -> list[np.ndarray]:
    predictor = Predictor(spec, precision)
    predictor.set_weights(_create_variables(spec.create_network()))
    jobs = (predictor.create_job(images.Raster(example["image"])) for example in _generate_examples(spec.image_size))
    results = predictor.stream_results(jobs, operator.itemgetter("global_view"), local_view=False)
    return [np.array([probabilities for _, probabilities in results])]


def _run_detector_step(spec: detection.Spec, precision: str) -> list[np.ndarray]:
    network = spec.create_network(hardware.get_compute_dtype(precision))
    mask_loss = functools.partial(objective.compute_weighted_cross_entropy, shadow_weight=spec.shadow_weight)
    loss = objective.make_loss(network, mask_loss, lambda key, image, mask: (image, mask))
    gradients = _compute_gradients(_create_variables(network), loss, _generate_examples(spec.image_size), precision)
    return [_concatenate_values(gradients, prefix) for prefix in ("encoder", "decoder", "head")]


def _run_augmentation(precision: str) -> list[np.ndarray]:
    """Has its own check, because it would double the compilation time of each detector's step."""
    example, keys = _generate_examples(64)[0], jax.random.split(jax.random.PRNGKey(0), 48)
    augment = jax.vmap(objective.make_augmentation(base.get_config().augment), (0, None, None))
    program = parallel.ParallelFunction(augment, "augmentation", precision)
    inputs = keys, example["image"] / np.float32(255), example["mask"] / np.float32(255)
    return list(parallel.get_first_replica(program(*parallel.replicate_tree(inputs))))


def _generate_tuning_inputs() -> tuple[np.ndarray, np.ndarray, jax.Array]:
    """Returns images, their noisy masks, and probabilities that approximate the true masks."""
    batch = jax.tree.map(lambda *arrays: np.stack(arrays) / np.float32(255), *_generate_examples(128))
    return batch["image"], batch["noisy_mask"], 0.05 + 0.9 * apply_gaussian_blur(batch["mask"], 0.02)


def _run_paper_tuning(precision: str) -> list[np.ndarray]:
    image, noisy_mask, probability = _generate_tuning_inputs()
    local_view = merge_views(split_views(probability[..., None].repeat(3, axis=-1))[..., 0])
    return [np.asarray(tune_labels(image, noisy_mask, probability, local_view, r_corr=0.5)[0])]


def _run_anchored_tuning(precision: str) -> list[np.ndarray]:
    return [np.asarray(repair_labels(*_generate_tuning_inputs()))]


def _load_remover_model(trained_by: str) -> tuple[removal.Spec, Variables]:
    if trained_by == "ddpm.py":
        return _PRIOR, _create_variables(_PRIOR.create_network())
    return removal.load_model(store.get_packaged_directory("remover"))


def _run_sampler(method: type[methods.Method], precision: str) -> list[np.ndarray]:
    spec, variables = _load_remover_model(method.trained_by)
    options = {name: value for name, value in _SAMPLER_STEPS.items() if name in method.get_option_names()}
    remover = Remover(spec, sampler=method.name, precision=precision, **options)
    remover.set_weights(variables)
    example = _generate_examples(spec.image_size)[0]
    return [remover(example["image"], example["mask"]).astype(np.float32) - example["image"]]


def _run_remover_step(trained_by: str, precision: str) -> list[np.ndarray]:
    spec, variables = _load_remover_model(trained_by)  # With random weights, the remover's gradient is not finite.
    network = spec.create_network(hardware.get_compute_dtype(precision))
    loss = losses.create_loss(spec, network)
    examples = _generate_cascade_examples(spec.image_size) if spec.cascade else _generate_examples(spec.image_size)
    return [_concatenate_values(_compute_gradients(variables, loss, examples, precision))]


CHECKS: dict[str, Check] = {
    **{
        f"{family}/{program}": Check(functools.partial(function, spec), kind)
        for family, spec in _DETECTORS.items()
        for program, function, kind in (
            ("forward", _run_detector_forward, "forward"),
            ("step", _run_detector_step, "gradient"),
        )
    },
    "augmentation": Check(_run_augmentation, "image"),
    "tuning/paper": Check(_run_paper_tuning, "mask"),
    "tuning/anchored": Check(_run_anchored_tuning, "mask"),
    **{
        f"sampler/{name}": Check(functools.partial(_run_sampler, method), "image")
        for name, method in methods.METHODS.items()
    },
    "remover/step": Check(functools.partial(_run_remover_step, "removal.py"), "gradient"),
    "prior/step": Check(functools.partial(_run_remover_step, "ddpm.py"), "gradient"),
}
