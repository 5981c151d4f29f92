import shutil

import numpy as np
import pytest
from helpers import ROOT, load_image

import silt_jax
from silt_jax import SiltError
from silt_jax.host import storage
from silt_jax.scoring.fidelity import compute_psnr


def test_format_1_run_loads_and_resumes(tmp_path, monkeypatch, capsys):
    shutil.unpack_archive(ROOT / "tests/stored/format_1.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    probabilities = silt_jax.load_detector("detection").probabilities("images/0.png")
    np.testing.assert_allclose(probabilities, np.load("probabilities.npy"), atol=1e-3)
    # The tolerance is loose because the model refines the output of `relight`, which may change.
    assert compute_psnr(silt_jax.load_remover("removal")("images/0.png", "masks/0.png"), load_image("removed.png")) > 35

    for config, run, rounds in (("folder.py", "detection", 1), ("removal.py:folder", "removal", 2)):
        fields = {name: value for name, value in storage.read_json(f"{run}/run.json")["config"].items() if value}
        fields |= {"rounds": rounds} | ({"pretrained": False} if run == "detection" else {})
        assert len(silt_jax.train(silt_jax.load_config(f"configs/{config}", fields), run)["rounds"]) == rounds
    assert "Resuming from step 10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("version", "run", "config", "step"),
    [
        (2, "detection", "folder.py", 57),
        (2, "removal", "removal.py", 17),
        (2, "prior", "ddpm.py", 17),
        (3, "detection", "folder.py", 30),
        (3, "removal", "removal.py", 10),
    ],
)
def test_stored_run_loads_and_resumes_with_pinned_outputs(version, run, config, step, tmp_path, monkeypatch, capsys):
    shutil.unpack_archive(ROOT / f"tests/stored/format_{version}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)

    def assert_output_matches(expected):
        if run == "detection":
            assert np.abs(silt_jax.load_detector(run).probabilities("images/0.png") - expected).mean() < 1e-3
        else:
            remover = silt_jax.load_remover(run, steps=4 if run == "prior" else None)
            assert compute_psnr(remover("images/0.png", "masks/0.png"), expected) > 35

    assert_output_matches(np.load("expected.npz")[run])
    fields = storage.read_json(f"{run}/run.json")["config"] | {"rounds": 2}
    assert len(silt_jax.train(silt_jax.load_config(f"configs/{config}", fields), run)["rounds"]) == 2
    assert f"Resuming from step {step}" in capsys.readouterr().out
    assert_output_matches(np.load("expected.npz")[f"{run}_resumed"])
    if (version, run) == (3, "detection"):  # The stored run's review decisions restore this mask.
        np.testing.assert_array_equal(load_image("detection/labels/final/1.png"), load_image("masks/1.png"))


def test_newer_format_version_is_rejected(run_copy):
    storage.write_json(
        run_copy / "model/model.json", storage.read_json(run_copy / "model/model.json") | {"format_version": 99}
    )
    with pytest.raises(SiltError, match="Upgrade silt_jax"):
        silt_jax.load_detector(run_copy)
