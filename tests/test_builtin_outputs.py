"""Pins the built-in models' outputs on generated scenes. Record them again only when a model is meant to change."""

import numpy as np
import pytest
from helpers import ROOT

import silt_jax
from silt_jax import images, scenes

SHAPES = {1000: (120, 160), 1001: (300, 200)}  # By seed.


@pytest.fixture(autouse=True)
def float32_products(monkeypatch):
    monkeypatch.setattr("silt_jax.devices.hardware._has_cpu_bfloat16", lambda: False)


def assert_matches_record(actual, name, image=0):
    """Removal results are stored as their difference from `image`, modulo 256, which compresses better."""
    expected = np.load(ROOT / "tests/stored/builtin_outputs.npz")[name] + image
    difference = np.abs(actual.astype(int) - expected)
    assert difference.max() <= 2 and difference.mean() < 0.02, name


def test_builtin_models_reproduce_their_recorded_outputs(builtin):
    detector, remover = silt_jax.load_detector(), silt_jax.load_remover()
    relighter = silt_jax.load_remover(sampler="relight")
    for seed, shape in SHAPES.items():
        scene = scenes.generate(seed, shape)
        assert_matches_record(images.to_bytes(detector.probabilities(scene.photo)), f"{seed}/probabilities")
        results = {
            "detected": remover(scene.photo),
            "masked": remover(scene.photo, scene.mask),
            "partial": remover(scene.photo, scene.mask, strength=0.5, keep=scene.noisy_mask),
            "relight": relighter(scene.photo, scene.mask),
        }
        for name, result in results.items():
            assert_matches_record(result, f"{seed}/{name}", scene.photo)
