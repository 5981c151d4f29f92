"""A detection run, as its config and the user's own components define it."""

import copy
import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import optax
from etils import epath
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from silt_jax.config import resolve_defaults
from silt_jax.data.batches import Sampler
from silt_jax.data.dataset import Dataset
from silt_jax.detection import objective
from silt_jax.detection.embeddings import Embeddings
from silt_jax.detection.recipes.anchored import Anchored
from silt_jax.detection.recipes.base import Recipe, Untuned
from silt_jax.detection.recipes.paper import Paper
from silt_jax.detection.spec import Protocol, Spec, load_model, merge_adapters
from silt_jax.detection.task import Detection
from silt_jax.devices import hardware
from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.progress import format_metric, log_message
from silt_jax.models import custom, encoders, initialization, store
from silt_jax.models.weights import Variables
from silt_jax.runtime import rates
from silt_jax.runtime.rounds import Summary
from silt_jax.runtime.run_directory import RunDirectory
from silt_jax.runtime.step import Objective

# Fine-tuning scales the learning rate and freezes BatchNorm's statistics, so that a few labels do not degrade a model.
_FINE_TUNING_RATE_FACTOR = 0.1
_OUT_OF_DOMAIN_RATE_FACTOR = 0.5  # Its replacement, for masks whose kind of shadow the model does not know.
_FULL_RATE_STEPS = 100  # In a shorter round, that factor falls with the square root of the step count.

RECIPES: dict[str, Callable[[ConfigDict], Recipe]] = {
    "anchored": lambda config: Anchored(config.shadow_weight),
    "paper": lambda config: Paper(*(config.tuning[name] for name in ("r_filt", "r_min", "r_max", "r_corr"))),
}


class DetectionPlan:
    """Its `config` records the names of the user's components, so that the run resumes only with the same ones."""

    def __init__(
        self,
        config: ConfigDict,
        *,
        encoder: nn.Module | type[nn.Module] | None = None,
        loss: objective.MaskLoss | None = None,
        augmentation: objective.Augmentation | None = None,
        recipe: Recipe | None = None,
        format_version: int = storage.RUN_FORMAT_VERSION,
    ) -> None:
        module = custom.instantiate_optional_module(encoder, "encoder")
        with config.unlocked():
            if module:
                config.encoder = type(module).__name__
                config.pretrained &= bool(encoders.get_encoder_config(module).timm_name or config.pretrained_file)
            if loss:
                config.loss, config.shadow_weight = custom.get_function_name(loss), 0.5  # Its bias is unknown.
            if augmentation:
                config.augmentation = custom.get_function_name(augmentation)
            if recipe:
                config.recipe = recipe.name
        self.spec, self._start_variables, config = _resolve_network(config, module, format_version)
        if not (recipe or config.recipe in RECIPES):
            raise SiltError(f"There is no recipe {config.recipe!r}. Choose from {', '.join(RECIPES)}, or pass one.")
        self.config, recipe = config, recipe or RECIPES[config.recipe](config)
        self.recipe = recipe if config.tuning.enabled else Untuned(recipe)
        self._encoder_config = encoders.get_encoder_config(self.spec.create_network().encoder)
        self._loss = loss or functools.partial(
            objective.compute_weighted_cross_entropy, shadow_weight=config.shadow_weight
        )
        self._augmentation = augmentation or objective.make_augmentation(config.augment)
        self._has_augmentation = bool(augmentation or config.augment.common or config.augment.counterfeit)

    def create_optimizer(self, steps_per_round: int, *, is_out_of_domain: bool = False) -> optax.GradientTransformation:
        rate = self.recipe.rate_factor * self._encoder_config.learning_rate
        if self._start_variables:
            rate *= _OUT_OF_DOMAIN_RATE_FACTOR if is_out_of_domain else _FINE_TUNING_RATE_FACTOR
            rate *= min(1, steps_per_round / _FULL_RATE_STEPS) ** 0.5
        rate = self.config.learning_rate or rate
        return optax.adamax(rate if self.config.ema else self.recipe.schedule(rate, steps_per_round))

    def create_objective(self, steps_per_round: int) -> Objective:
        config = self.config
        network = self.spec.create_network(hardware.get_compute_dtype(config.precision))
        return Objective(
            self._start_variables or objective.create_initial_variables(network, config),
            objective.make_loss(network, self._loss, self._augmentation, fixed_statistics=bool(self._start_variables)),
            self.create_optimizer(steps_per_round),
            f"{self._encoder_config.rates},{config.rates}",
            config.ema or None,
        )

    def create_task(self, run_directory: RunDirectory, dataset: Dataset, sampler: Sampler) -> Detection:
        if self.config.dataset == "sbu" and not dataset.non_shadow:
            log_message(
                "Without data.non_shadow, the paper's full recipe corresponds to its 4.37 row, not its 4.19 (Table 3)."
            )
        steps = sampler.steps_per_epoch * self.config.epochs
        training = self.create_objective(steps)
        is_frozen = self._is_encoder_frozen(training)
        if self.config.compact and not (is_frozen and self._encoder_config.added and self.config.pretrained):
            raise SiltError("config.compact needs a frozen DINOv2 with its published weights. Leave it out.")
        embeddings = None
        if is_frozen and hasattr(self._encoder_config, "embed") and hardware.is_cpu() and not self._has_augmentation:
            merged_spec, merged_variables = merge_adapters(self.spec, training.variables)
            embeddings = Embeddings(merged_spec.create_network(), merged_variables, self.config.precision)
        create_optimizer = functools.partial(self.create_optimizer, steps)
        return Detection(
            self.config, self.spec, self.recipe, training, create_optimizer, steps, run_directory, dataset, embeddings
        )

    def _is_encoder_frozen(self, training: Objective) -> bool:
        factors = rates.resolve_rate_factors(training.rates, flatten_dict(training.variables["params"]))
        backbone = initialization.get_backbone_subset(training.variables, self._encoder_config).get("params", {})
        return not any(factors["encoder", *path] for path in flatten_dict(backbone))

    def format_conclusion(self, summary: Summary, run_directory: epath.Path) -> str:
        choice = f"Chose round {summary['chosen_round']}" if summary["chosen_round"] else "Kept the starting model"
        lines = [f"{choice}: {summary['chosen_because']}."]
        if summary.get("labels_round") == 0:
            lines.append("Your own masks fit the images as well as the tuned ones, so they are the final ones.")
        if labels := summary["labels"]:
            lines.append(
                f"Label BER went from {format_metric(summary['original_labels']['ber'])} "
                f"to {format_metric(labels['ber'])}."
            )
        if test := summary["test"]:
            lines.append(
                f"Test BER {format_metric(test['ber'])} (the authors' protocol: {format_metric(test['silt_ber'])}) on "
                f"{summary['test_set']}, {test['images']} images, after training on {summary['train_images']}."
            )
        else:
            lines.append(f"Trained on {summary['train_images']} images, with no test set. data.test_images gives one.")
        outputs = {"Report": "report.html", "Tuned masks": "labels/final", "Detector": "model"}
        return "\n".join([*lines, *(f"{title}: {run_directory / name}" for title, name in outputs.items())])


def _resolve_network(
    config: ConfigDict, module: nn.Module | None, format_version: int
) -> tuple[Spec, Variables | None, ConfigDict]:
    """Returns the spec, the starting model's variables or None, and the config with that model's defaults."""
    resolved = resolve_defaults(config)
    if not (source := resolved.start_from):
        spec = Spec(
            resolved.encoder,
            resolved.image_size,
            resolved.data.tile_size,
            shadow_weight=resolved.shadow_weight,
            module=module,
        )
        return spec, None, resolved
    start, variables = load_model(store.resolve_starting_model(source, "detector", format_version), module)
    if config.encoder not in (None, start.encoder):
        log_message(f"Training the {start.encoder} of {source}, in place of config.encoder, {config.encoder}.")
    config = copy.deepcopy(config)
    config.update({"start_from": source, "encoder": start.encoder})
    config.update({name: config[name] or getattr(start, name) for name in ("image_size", "shadow_weight")})
    changes = {
        "image_size": config.image_size,
        "shadow_weight": config.shadow_weight,
        "tile_size": config.data.tile_size,
    }
    # A threshold suits one loss weight, and the authors' suits their five views.
    keeps_protocol = config.shadow_weight == start.shadow_weight and not start.protocol.fusion
    protocol = start.protocol if keeps_protocol else Protocol()
    return dataclasses.replace(start, protocol=protocol, **changes), variables, resolve_defaults(config)
