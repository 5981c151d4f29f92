import functools
import hashlib
import http.server
import os
import shutil
import threading

import numpy as np
import pytest
from helpers import REAL_DATA, get_train_ids, load_dataset, load_image, needs_real_data, save_image

from silt_jax import SiltError, images
from silt_jax.tfds_builders import archives, sbu


@pytest.fixture
def sbu_copy(scenes, tmp_path):
    parts = {
        "a/SBU-shadow/SBUTrain4KRecoveredSmall": ("train/images", "train/masks"),
        "a/SBU-shadow/SBU-Test": ("test/images", "test/masks"),
        "b/SBUTestNew": ("test/images", "test/true_masks"),
    }
    for part, directories in parts.items():
        for directory, name in zip(directories, ("ShadowImages", "ShadowMasks"), strict=True):
            shutil.copytree(scenes / directory, tmp_path / part / name)
    for path in list(tmp_path.glob("b/*/*/*")):
        path.rename(path.with_stem(str(15 - int(path.stem[-3:]))))
    for name in "ab":
        shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
    return tmp_path


@pytest.fixture
def served_directory(sbu_copy, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=sbu_copy)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SILT_CACHE_DIR", str(sbu_copy / ".cache"))
        for constant, name in {"ARCHIVE": "a.zip", "RELABELLED": "b.zip"}.items():
            digest = hashlib.sha256((sbu_copy / name).read_bytes()).hexdigest()
            monkeypatch.setattr(
                sbu, constant, archives.Download(f"http://127.0.0.1:{server.server_port}/{name}", digest)
            )
        yield sbu_copy
        server.shutdown()


def test_sbu_download_is_cached(served_directory):
    assert load_dataset("sbu.py").get_metadata()["test_set"] == "SBU test, relabelled"
    (served_directory / "a.zip").unlink()
    assert len(load_dataset("sbu.py")) == 12


def test_download_with_wrong_checksum_is_deleted(served_directory):
    (served_directory / "a.zip").write_text("an error page")
    with pytest.raises(SiltError, match="wrong checksum"):
        load_dataset("sbu.py")
    assert not list(served_directory.glob(".cache/downloads/*/*"))


def test_local_zip_skips_download(served_directory):
    assert (
        load_dataset("sbu.py", **{"data.dir": served_directory / "a.zip"}).get_metadata()["test_set"]
        == "SBU test, original labels"
    )
    assert not (served_directory / ".cache/downloads").exists()


def test_table_8_matches_original_masks_to_renamed_images(sbu_copy):
    data = load_dataset("sbu.py", **{"data.dir": sbu_copy, "data.test_labels": "original", "data.holdout": 1})
    assert len(data) == 2
    for item in data.sources.train:
        assert item.mask.path.name == f"scene_{15 - int(item.id):03d}.png"
    (holdout_item,) = data.sources.test
    assert "SBUTestNew" in holdout_item.mask.path.parts and holdout_item.id not in get_train_ids(data)


@pytest.mark.parametrize("name", ["ucf.py", "istd.py", "ddpm.py:srd"])
def test_manual_download_error_names_url_and_config_field(name):
    with pytest.raises(SiltError, match=r"manually, from https://.*data\.dir"):
        load_dataset(name)


def test_istd_plus_uses_corrected_targets(scenes, tmp_path):
    for directory, name in {"images": "train_A", "true_masks": "train_B", "targets": "train_C_fixed_ours"}.items():
        shutil.copytree(scenes / "train" / directory, tmp_path / "train" / name)
    target = load_dataset("removal.py:istd_plus", **{"data.dir": tmp_path})[3]["target"]
    np.testing.assert_array_equal(
        target,
        images.resize_image(
            load_image(scenes / "train/targets/scene_003.png"), (64, 64)
        ),  # A remover trains at twice its size.
    )


def test_srd_derives_masks_and_excludes_test_scenes(scenes, tmp_path):
    for split, suffix in {"train": "_no_shadow", "test": "_free"}.items():
        shutil.copytree(scenes / split / "images", tmp_path / split / "shadow")
        for path in (scenes / split / "targets").iterdir():
            save_image(tmp_path / split / "shadow_free" / f"{path.stem}{suffix}.png", load_image(path))
    shutil.copy(scenes / "train/targets/scene_011.png", tmp_path / "test/shadow_free/scene_012_free.png")
    data = load_dataset("ddpm.py:srd", **{"data.dir": tmp_path})
    assert data.left_out == ["scene_011"]
    true_mask = images.resize_image(load_image(scenes / "train/true_masks/scene_000.png"), (32, 32))
    assert np.abs(data[0]["mask"] / 255 - true_mask / 255).mean() < 0.01


@needs_real_data
def test_published_directory_layouts_are_read():
    metadata = load_dataset("sbu.py", **{"data.dir": REAL_DATA / "SBU-shadow"}).get_metadata()
    assert (metadata["train_images"], metadata["test_set"]) == (50, "SBU test, original labels")
    metadata = load_dataset("ucf.py", **{"data.dir": REAL_DATA / "UCF"}).get_metadata()
    assert (metadata["train_images"], metadata["test_set"]) == (50, None)
    for name in ("istd.py", "removal.py:istd"):
        with pytest.raises(SiltError, match=r"no training split \(1 test images were read"):
            load_dataset(name, **{"data.dir": REAL_DATA / "ISTD_Dataset"})


def test_dataset_field_selects_builder_in_any_config(sbu_copy):
    assert len(load_dataset("folder.py", **{"dataset": "sbu", "data.dir": sbu_copy / "a"})) == 12


def test_unpacked_archive_without_usage_marker_is_not_pruned(served_directory):
    older, newer = (archives.unpack_archive(served_directory / name) for name in ("a.zip", "b.zip"))
    (older / ".used").unlink()
    for name in ("a.zip", "b.zip", "a.zip"):
        for marker in older.parent.glob("*/.used"):
            os.utime(marker, (0, 0))
        archives.unpack_archive(served_directory / name)
        assert older.exists() and newer.exists() == (name == "b.zip")
