import json
import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import silt_jax

ROOT = Path(__file__).parent.parent
PARITY = Path(__file__).parent / "parity"
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the samples of SBU, UCF, ISTD and SRD are absent")
# Runs that share these fields also share their compiled programs.
SMALL_DIFFUSION_FIELDS = {
    "image_size": 32,
    "steps": 20,
    "model.multipliers": "1",
    "model.patch": 2,
    "model.channels": 16,
}
SMALL_DIFFUSION_FIELDS |= {"model.head_channels": 16, "rounds": 2, "learning_rate": 0.01}


def get_tiny_fields(scenes, **overrides):
    return {
        "encoder": "resnet_tiny",
        "pretrained": False,
        "image_size": 32,
        "rounds": 2,
        "epochs": 20,
        "learning_rate": 0.01,
        "data.images": scenes / "train/images",
        "data.masks": scenes / "train/masks",
        "data.true_masks": scenes / "train/true_masks",
        "data.test_images": scenes / "test/images",
        "data.test_masks": scenes / "test/true_masks",
        **overrides,
    }


def create_tiny_config(scenes, **overrides):
    return silt_jax.load_config("configs/folder.py", get_tiny_fields(scenes, **overrides))


def load_dataset(config_name, **overrides):
    from silt_jax.data.dataset import Dataset  # It imports TFDS, which most tests do not need.

    return Dataset(silt_jax.load_config(f"configs/{config_name}", {"image_size": 32, **overrides}))


def get_train_ids(dataset):
    return [image.item.id for image in dataset.train]


def start_main(config, workdir, fields, **environment):
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    command = [sys.executable, "-m", "silt_jax.main", f"--config={config}", f"--workdir={workdir}", *flags]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_for_exit(process, status=0):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def send_signal_when_file_exists(process, path, signal_number):
    while not any(path.parent.glob(path.name)) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(signal_number)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def load_image(path):
    return np.asarray(Image.open(path))


def read_summary(run):
    return json.loads((run / "summary.json").read_text())


def read_results(run):
    """Returns the bytes of a run's result files by relative path, except the report, which contains the run's name."""
    paths = [run / "summary.json", *run.glob("model/*"), *run.glob("labels/**/*.*"), *run.glob("samples/*")]
    return {str(path.relative_to(run)): path.read_bytes() for path in paths}


def assert_same_weights(run, reference_run, tolerance=2e-5):
    """Asserts that the exported weights of two runs are equal up to rounding error."""
    actual, reference = (
        safetensors.numpy.load_file(directory / "model/model.safetensors") for directory in (run, reference_run)
    )
    assert np.concatenate([np.abs(actual[name] - reference[name]).ravel() for name in actual]).mean() < tolerance


def generate_reference_weights(network):
    """Returns the weights that produced `parity/`: uniform samples, seeded by each weight's name."""
    state = {}
    for name, shape in json.loads((PARITY / f"{network}.keys.json").read_text()).items():
        center, half_width = {"weight": (1, 0.2), "running_var": (1, 0.2), "gamma": (0.3, 0.1)}.get(
            name.rpartition(".")[2], (0, 0.05)
        )
        if len(shape) > 1:
            center, half_width = 0, np.sqrt(4.5 / np.prod(shape[1:]))
        samples = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        state[name] = np.asarray(center + half_width * samples, np.float32)
    return state


def compute_relative_error(actual, expected):
    expected = np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected - expected.mean())


def convert_from_torch(tensor):
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def convert_to_torch(array):
    import torch

    return torch.tensor(np.array(array)).permute(0, 3, 1, 2)
