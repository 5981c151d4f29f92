import shutil

import numpy as np
import pytest
from helpers import load_image

import silt_jax


def test_the_detector_takes_paths_arrays_and_batches(run, scenes, tmp_path):
    detector = silt_jax.load_detector(shutil.copytree(run / "model", tmp_path / "elsewhere"))
    path = scenes / "test/images/scene_012.png"
    image, mask = load_image(path), detector(path)
    assert mask.dtype == bool and 0 < mask.mean() < 1
    np.testing.assert_array_equal(detector(np.stack([image[::-1], image]))[1], mask)
    assert [each.shape for each in detector([image[:1, :1], str(path), image[:77]])] == [(1, 1), (120, 160), (77, 160)]
    assert (detector.probabilities(image, fusion=True) - detector.probabilities(image)).mean() > 0


def test_detector_loads_from_the_hub_but_not_for_a_mistyped_directory(run, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: {"someone/shadows": run / "model"}[name])
    monkeypatch.chdir(tmp_path)
    assert silt_jax.load_detector("someone/shadows").predictor.spec.encoder == "resnet_tiny"
    (tmp_path / "runs").mkdir()
    with pytest.raises(silt_jax.SiltError, match="no such directory"):
        silt_jax.load_detector("runs/typo")


def test_image_may_have_exactly_the_networks_size(run):
    image = silt_jax.scenes.generate(1000).photo[40:72, 40:72]
    detector = silt_jax.load_detector(run)
    np.testing.assert_array_equal(detector(image), detector.probabilities(image) > 0.5)
