"""A round of SILT: trains the network, tunes the labels with it, scores both, and publishes the best round."""

import contextlib
import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import optax
from ml_collections import ConfigDict

from silt_jax import images
from silt_jax.data.batches import Example, ExampleLoader
from silt_jax.data.dataset import Dataset
from silt_jax.data.label_store import LabelStore
from silt_jax.detection import evaluation
from silt_jax.detection.detector import Detector
from silt_jax.detection.embeddings import Embeddings
from silt_jax.detection.predictor import Predictor
from silt_jax.detection.recipes.base import Recipe, Untuned
from silt_jax.detection.relabel import Relabeler
from silt_jax.detection.round_selection import (
    compute_edge_gain,
    has_tuning_improved,
    select_by_edge_contrast,
    select_round,
)
from silt_jax.detection.spec import Spec, save_model
from silt_jax.detection.teacher import MAX_TUNING_BER, Teacher, assess_teacher, describe_assessment, pool_error_rates
from silt_jax.devices import cluster
from silt_jax.errors import SiltError
from silt_jax.host.progress import format_metric, log_message
from silt_jax.host.threads import map_in_threads
from silt_jax.labels.items import Item
from silt_jax.report.page import Report
from silt_jax.runtime.resumable_map import Row, compute_column_means, map_resumably
from silt_jax.runtime.rounds import Summary
from silt_jax.runtime.run_directory import RunDirectory, get_immutable_fields
from silt_jax.runtime.step import Objective
from silt_jax.runtime.trainer import Trainer

_BATCHES_PER_CHUNK = 32  # Bounds the work that a killed process loses.
_SAMPLE_SIZE = 128  # The images on which each round's network is compared with the masks and the starting model.


class Detection:
    """The `runtime.rounds.Task` of a detection run."""

    restarts_optimizer = True

    def __init__(
        self,
        config: ConfigDict,
        spec: Spec,
        recipe: Recipe,
        objective: Objective,
        create_optimizer: Callable[..., optax.GradientTransformation],
        steps_per_round: int,
        run_directory: RunDirectory,
        data: Dataset,
        embeddings: Embeddings | None,
    ) -> None:
        self._config, self._spec, self._run_directory, self._data = config, spec, run_directory, data
        self._objective, self._create_optimizer, self.steps_per_round = objective, create_optimizer, steps_per_round
        self._store, self._embeddings = LabelStore(run_directory.path), embeddings
        self._start_variables = objective.variables if config.start_from else None
        if len(data.unlabelled) == len(data.train) and not self._start_variables:
            raise SiltError("No image has a mask, and there is no model to label them. Set config.start_from.")
        self._predictor = Predictor(spec, config.precision, embeddings)
        self._detector = Detector(self._predictor)
        self._recipe, self._report = recipe, Report(run_directory.path, data.train)
        self._labeled_items = [prepared.item for prepared in data.train if not prepared.item.unlabelled]
        self._teacher = Teacher(run_directory.path / "teacher/probabilities", self._predictor)

    @functools.cached_property
    def _start_entry(self) -> Summary | None:
        """The starting model's entry in the summary, if the recipe uses it as a teacher."""
        if not (self._start_variables and self._recipe.uses_teacher and self._labeled_items):
            return None
        self._predictor.set_weights(self._start_variables)
        rows = self._map_items(0, "assessment", self._labeled_items, self._teacher.compare_with_masks)
        entry = {"round": 0, **assess_teacher(rows, self._config.tuning.trust), **self._score_network(0)}
        self._predictor.set_weights({})
        log_message(describe_assessment(entry))
        return entry

    def _is_teacher(self, decision: str) -> bool:
        """Returns one decision of `assess_teacher`, or False without a teacher."""
        return bool(self._start_entry and self._start_entry[decision])

    @functools.cached_property
    def trainer(self) -> Trainer:
        optimizer = self._create_optimizer(is_out_of_domain=self._is_teacher("is_out_of_domain"))
        return Trainer(self._objective._replace(optimizer=optimizer), self._config, self._run_directory)

    @functools.cached_property
    def _relabeler(self) -> Relabeler:
        recipe = self._recipe.trust_network() if self._is_teacher("is_preferred") else self._recipe
        return Relabeler(self._predictor, self._store, recipe)

    @contextlib.contextmanager
    def open_examples(self, round_number: int) -> Iterator[ExampleLoader]:
        with self._open_masked_examples(round_number) as load_masked_example:

            def load_example(index: int, step: int) -> Example:
                example = load_masked_example(index)
                return example | {"embedding": self._embeddings(example["image"])} if self._embeddings else example

            yield load_example

    def _open_masked_examples(self, round_number: int) -> AbstractContextManager[Callable[[int], Example]]:
        if round_number == 1 and self._data.unlabelled and self._start_variables:
            self._predictor.set_weights(self._start_variables)
            self._label_unlabeled_images()
            self._predictor.set_weights({})
        elif round_number == 1 and self._data.unlabelled:
            # There is no model to label them yet, so each is replaced by an image that has a mask.
            return contextlib.nullcontext(self._data.get_labeled_example)
        to_targets = None
        if self._start_entry and self._start_entry["is_preferred"]:
            to_targets = functools.partial(self._teacher.compute_targets, self._start_entry)
        return self._store.open_examples(
            round_number - 1,
            self._data,
            size=self._spec.image_size,
            tile_size=self._spec.tile_size,
            to_targets=to_targets,
        )

    def _map_items(
        self, round_number: int, name: str, items: list[Item], compute_rows: Callable[[list[Item]], Iterable[Row]]
    ) -> list[Row]:
        # Round 0's rows are needed in every later round, so they are not deleted with `progress/`.
        journal = self._run_directory.path / (f"progress/round_{round_number}" if round_number else "teacher") / name
        chunk = _BATCHES_PER_CHUNK * self._predictor.batch_size
        return map_resumably(items, compute_rows, journal, chunk=chunk, description=f"Round {round_number}: {name}")

    def _score_network(self, round_number: int) -> dict[str, evaluation.Scores | None]:
        count_errors = functools.partial(
            evaluation.count_errors, self._detector, authors_protocol=self._config.authors_protocol
        )
        splits = {"validation": self._data.sources.validation, "test": self._data.sources.test}
        rows = {name: self._map_items(round_number, name, items, count_errors) for name, items in splits.items()}
        return {name: evaluation.compute_detector_scores(rows[name]) if rows[name] else None for name in splits}

    def _label_unlabeled_images(self) -> None:
        """Writes the round 0 masks of the images that have none."""

        def compute_rows(items: list[Item]) -> Iterator[Row]:
            jobs = map_in_threads(lambda item: self._detector.create_job(images.read_raster(item.image), item), items)
            for item, shadow in self._detector.stream_masks(jobs):
                self._store.write_mask(0, item, images.encode_mask(shadow))
                yield {}

        self._map_items(1, "labelling", self._data.unlabelled, compute_rows)

    def _compare_network(self, round_number: int) -> dict[str, evaluation.Scores]:
        """Returns the score that excludes the round from selection, or the one that postpones tuning, if needed."""
        decisions = {"consensus": "is_preferred", "original_masks": "is_out_of_domain"}
        if not (columns := [column for column, decision in decisions.items() if self._is_teacher(decision)]):
            return {}
        sample = self._labeled_items[:: math.ceil(len(self._labeled_items) / _SAMPLE_SIZE)]
        rows = self._map_items(round_number, "comparison", sample, self._teacher.compare_network)
        return {column: pool_error_rates(rows, column) for column in columns}

    def finish_round(self, round_number: int, previous_rounds: list[Summary]) -> Summary | None:
        variables = self.trainer.get_variables()
        self._predictor.set_weights(variables)
        if round_number == 1 and not self._start_variables:
            self._label_unlabeled_images()
        entry: Summary = {"round": round_number, "step": self.trainer.step, **self._compare_network(round_number)}
        relabeler = self._relabeler
        if (entry.get("original_masks", {}).get("ber") or 0) > MAX_TUNING_BER:
            relabeler = Relabeler(self._predictor, self._store, Untuned(self._recipe))
        items = [prepared.item for prepared in self._data.train]
        changes = self._map_items(round_number, "tuning", items, functools.partial(relabeler.tune_masks, round_number))
        entry |= {"tuning": compute_column_means(changes), **self._score_network(round_number)}
        self._predictor.set_weights({})  # Training needs the memory.
        if not cluster.is_leader():
            return None

        entry["labels"] = evaluation.compute_label_scores(self._store, round_number, self._data)
        summary = self._build_summary([*previous_rounds, entry])
        if chosen_variables := {0: self._start_variables, round_number: variables}.get(summary["chosen_round"]):
            save_model(self._run_directory.path / "model", self._spec, chosen_variables, compact=self._config.compact)
            self._store.publish_round(summary["labels_round"], items)
        self._report.write_report(summary, changes, planned=self._config.rounds)
        self._log_round(entry)
        return summary

    @functools.cached_property
    def _original_scores(self) -> evaluation.Scores | None:
        return evaluation.compute_label_scores(self._store, 0, self._data)

    @functools.cached_property
    def _review_id(self) -> str:
        """A digest of the training data and the config, which ties review decisions to this run."""
        training_digests = {name: digest for name, digest in self._data.digests.items() if name.startswith("train/")}
        cache_key = json.dumps([training_digests, get_immutable_fields(self._config)], sort_keys=True)
        return hashlib.sha256(cache_key.encode()).hexdigest()[:16]

    def _build_summary(self, rounds: list[Summary]) -> Summary:
        chosen_round, reason = select_round(rounds, self._start_entry)
        tuned_round = chosen_round or select_by_edge_contrast(rounds)
        network_entry: Any = [self._start_entry, *rounds][chosen_round]
        tuning = rounds[tuned_round - 1]["tuning"]
        keeps_originals = self._recipe.may_keep_originals and not has_tuning_improved(tuning, self._start_entry)
        return {
            "encoder": self._config.encoder,
            "recipe": self._config.recipe,
            **self._data.get_metadata(),
            "review_id": self._review_id,
            "chosen_round": chosen_round,
            "chosen_because": reason,
            **{name: network_entry[name] for name in ("test", "validation")},
            "tuned_round": tuned_round,
            "labels_round": 0 if keeps_originals else tuned_round,
            "edge_gain": compute_edge_gain(tuning),
            "labels": self._original_scores if keeps_originals else rounds[tuned_round - 1]["labels"],
            "original_labels": self._original_scores,
            "start": self._start_entry,
            "rounds": rounds,
        }

    def _log_round(self, entry: Summary) -> None:
        groups = {name: entry[name] for name in ("tuning", "labels", "validation", "test") if entry[name]}
        scalars = {f"{name}/{key}": value for name, group in groups.items() for key, value in group.items()}
        self._run_directory.log_scalars(
            entry["step"], {name: value for name, value in scalars.items() if value is not None}
        )
        scores = "".join(
            f", {name} BER {format_metric(group['ber'])}" for name, group in groups.items() if "ber" in group
        )
        log_message(f"Round {entry['round']}: tuning changed {entry['tuning']['changed']:.2f}% of the pixels{scores}.")
