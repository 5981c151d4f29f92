"""Interruption, recovery, workdir validation and memory use of training runs."""

import errno
import shutil
import signal

import filelock
import jax
import numpy as np
import pytest
from helpers import (
    create_tiny_config,
    get_tiny_fields,
    load_image,
    read_results,
    read_summary,
    save_image,
    send_signal_when_file_exists,
    start_main,
    wait_for_exit,
)
from scale import measure_round_usage

import silt_jax
from silt_jax import SiltError


def test_run_resumes_identically_after_sigterm_and_sigkill(run, scenes, tmp_path):
    process = start_main("configs/folder.py", tmp_path, get_tiny_fields(scenes))
    send_signal_when_file_exists(process, tmp_path / "tensorboard", signal.SIGTERM)
    step = int(wait_for_exit(process, 130).partition("Stopped and saved at step ")[2].partition(".")[0])
    process = start_main("configs/folder.py", tmp_path, get_tiny_fields(scenes))
    send_signal_when_file_exists(process, tmp_path / "labels/round_2", signal.SIGKILL)
    assert f"Resuming from step {step}" in wait_for_exit(process, -signal.SIGKILL)
    silt_jax.train(create_tiny_config(scenes), tmp_path)
    assert read_results(tmp_path) == read_results(run)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 2


def test_run_recovers_from_corrupt_checkpoint_and_full_disk(run_copy, run, scenes, monkeypatch, capsys):
    largest_file = max(
        (path for path in run_copy.glob("checkpoints/80/**/*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    with largest_file.open("r+b") as file:
        file.seek(largest_file.stat().st_size // 2)
        file.write(bytes(64))
    config = create_tiny_config(scenes, rounds=3)

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("silt_jax.data.label_store.LabelStore.write_mask", raise_disk_full)
        with pytest.raises(SiltError, match="disk is full"):
            silt_jax.train(config, run_copy)
    assert "80 is corrupt" in capsys.readouterr().out
    assert read_results(run_copy) == read_results(run)

    uninterrupted_run = shutil.copytree(run, run_copy.parent / "unbroken")
    assert silt_jax.train(config, run_copy) == silt_jax.train(config, uninterrupted_run)
    assert read_results(run_copy) == read_results(uninterrupted_run)
    assert read_summary(run_copy)["rounds"][:2] == read_summary(run)["rounds"]


def test_finished_run_is_unmodified_after_data_moves(run_copy, scenes, tmp_path):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in run_copy.rglob("[!.]*")}

    before = get_modification_times()
    assert silt_jax.train(create_tiny_config(shutil.copytree(scenes, tmp_path / "moved")), run_copy) == read_summary(
        run_copy
    )
    assert get_modification_times() == before


def test_resume_error_names_changed_field_or_image(run_copy, scenes, tmp_path):
    with pytest.raises(SiltError, match="seed was 0 and is now 1"):
        silt_jax.train(create_tiny_config(scenes, seed=1), run_copy)
    modified_scenes = shutil.copytree(scenes, tmp_path / "other")
    save_image(
        modified_scenes / "train/masks/scene_003.png", load_image(modified_scenes / "train/true_masks/scene_003.png")
    )
    with pytest.raises(SiltError, match=r"1 changed \(train/scene_003\)"):
        silt_jax.train(create_tiny_config(modified_scenes), run_copy)


def test_locked_foreign_or_overlapping_workdir_is_rejected(run_copy, scenes, tmp_path):
    with filelock.FileLock(run_copy / ".lock"), pytest.raises(SiltError, match="another run or command is using it"):
        silt_jax.train(create_tiny_config(scenes), run_copy)
    (tmp_path / "mine/labels").mkdir(parents=True)
    with pytest.raises(SiltError, match="is not a run directory"):
        silt_jax.train(create_tiny_config(scenes), tmp_path / "mine")
    for config, workdir in (
        (create_tiny_config(scenes), scenes / "train/images/run"),
        (create_tiny_config(scenes, **{"data.masks": run_copy / "labels/final"}), run_copy),
    ):
        with pytest.raises(SiltError, match="never written to"):
            silt_jax.train(config, workdir)


def test_memory_is_independent_of_dataset_size(monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")  # Otherwise only the first run compiles.
    flags = ["--config.encoder=resnet_tiny", "--config.image_size=32"]
    small_set_gib, large_set_gib = (measure_round_usage(count, (1200, 1600), flags).gibibytes for count in (24, 104))
    assert large_set_gib - small_set_gib < 0.12  # Retaining one byte per additional pixel would take 0.14 GiB.


def test_non_finite_loss_writes_no_checkpoints_or_labels(scenes, tmp_path, monkeypatch):
    from silt_jax.detection import objective

    create_variables = objective.create_initial_variables
    monkeypatch.setattr(
        objective, "create_initial_variables", lambda *args: jax.tree.map(lambda x: x * np.inf, create_variables(*args))
    )
    with np.errstate(invalid="ignore"), pytest.raises(SiltError, match="not finite"):
        silt_jax.train(create_tiny_config(scenes, checkpoint_minutes=0), tmp_path)
    assert not (tmp_path / "checkpoints").exists() and not (tmp_path / "labels").exists()
