"""Times the public functions, every sampler, data preparation and the report, on a small and a large input.

python benchmarks/functions.py [--only WORD]
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from common import LARGE_SHAPE, SMALL_SHAPE, measure_milliseconds, write_dataset
from etils import epath
from untrained import write_random_remover

import silt_jax
from silt_jax import images, removal
from silt_jax.data.dataset import Dataset
from silt_jax.data.label_store import LabelStore
from silt_jax.host import storage
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table
from silt_jax.labels.sets import read_mask
from silt_jax.removal.methods import METHODS
from silt_jax.report.page import Report

Workloads = dict[str, Callable[[], object]]

_IMAGE_COUNT = 8  # For data preparation and the report.


def create_array_workloads(pixels: images.RgbImage, mask: images.Mask) -> Workloads:
    image, labels, key = jnp.asarray(pixels) / 255, jnp.asarray(mask) > 0, jax.random.key(0)
    probability = 1 - image.mean(axis=-1)
    views = jnp.stack([probability] * 4)
    return {
        "split_views": lambda: silt_jax.split_views(image),
        "merge_views": lambda: silt_jax.merge_views(views),
        "fuse": lambda: silt_jax.fuse(probability, probability),
        "threshold_map": lambda: silt_jax.threshold_map(image),
        "accept": lambda: silt_jax.accept(labels, labels),
        "tune_labels": lambda: silt_jax.tune_labels(image, labels, probability, probability),
        "repair_labels": lambda: silt_jax.repair_labels(image, labels, probability),
        "distraction": lambda: silt_jax.distraction(key, image, labels),
        "random_noise": lambda: silt_jax.random_noise(key, image, labels),
        "removal.relight": lambda: removal.relight(image, labels),
    }


def load_models(directory: Path) -> dict[str, Callable[..., object]]:
    """Returns callables of an image and its mask. The prior is the demo's; the full-size one is too slow for a CPU."""
    detector, prior = silt_jax.load_detector(), write_random_remover(directory / "prior", "configs/ddpm.py:demo")
    removers = [
        silt_jax.load_remover(prior, sampler=name, steps=20)
        if method.trained_by == "ddpm.py"
        else silt_jax.load_remover(sampler=name)
        for name, method in METHODS.items()
    ]
    return {"Detector": lambda pixels, _: detector(pixels)} | {
        f"Remover, {remover.sampler}, {remover.network_calls} calls": remover for remover in removers
    }


def create_dataset_workloads(data_directory: Path) -> Workloads:
    config = silt_jax.load_config(
        "configs/folder.py", {"data.images": data_directory / "images", "data.masks": data_directory / "masks"}
    )

    def prepare_dataset() -> Dataset:
        os.environ["SILT_DATA_DIR"] = tempfile.mkdtemp(dir=data_directory)
        return Dataset(config)

    dataset, run_directory = prepare_dataset(), epath.Path(data_directory / "run")
    metrics = dict.fromkeys(("shadow", "added", "removed", "changed", "doubt", "edge_contrast"), 1.0)
    for example in dataset.train:
        LabelStore(run_directory).write_mask(1, example.item, example.item.mask.read_mask())
    scores = dict.fromkeys(("test", "validation", "labels", "original_labels"))
    summary = {
        **dataset.get_metadata(),
        **scores,
        "chosen_round": 1,
        "tuned_round": 1,
        "review_id": "",
        "edge_gain": None,
        "rounds": [{"round": 1, "tuning": metrics, **scores}],
    }
    changes = [{"id": example.item.id, **metrics} for example in dataset.train]

    def write_report() -> None:
        storage.remove_directory(run_directory / "report")
        Report(run_directory, dataset.train).write_report(summary, changes, planned=1)

    return {
        f"Preparing {_IMAGE_COUNT} images": prepare_dataset,
        "Their report": write_report,
    }


def run_benchmark(title_filter: str) -> None:
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        models_by_title = load_models(Path(temporary_directory))
        for shape in (SMALL_SHAPE, LARGE_SHAPE):
            write_dataset(data_directory := Path(temporary_directory, str(shape[0])), _IMAGE_COUNT, shape)
            pair = images.read_photo(data_directory / "images/0.jpg"), read_mask(data_directory / "masks/0.png")
            calls = {title: lambda model=model, pair=pair: model(*pair) for title, model in models_by_title.items()}
            for title, workload in (
                create_array_workloads(*pair) | calls | create_dataset_workloads(data_directory)
            ).items():
                if title_filter in title:
                    milliseconds = measure_milliseconds(
                        lambda workload=workload: jax.block_until_ready(workload()), 1 if shape == LARGE_SHAPE else 3
                    )
                    rows.setdefault(title, [title]).append(f"{milliseconds:.{int(milliseconds < 10)}f}")
    print(format_table(["Milliseconds", "0.3 MP", "12 MP"], rows.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="time only the rows that contain this text")
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args().only)))
