import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import create_tiny_config, get_train_ids, load_dataset, load_image, save_image

from silt_jax import SiltError, images
from silt_jax.data.dataset import Dataset


@pytest.fixture
def scenes_copy(scenes, tmp_path):
    return Path(shutil.copytree(scenes, tmp_path / "data"))


def test_examples_preserve_order_and_pixels(scenes):
    data = Dataset(create_tiny_config(scenes))
    assert get_train_ids(data) == [f"scene_{index:03d}" for index in range(12)]
    for index in range(12):
        for name, directory in {"image": "images", "mask": "masks"}.items():
            expected = images.resize_image(load_image(scenes / f"train/{directory}/scene_{index:03d}.png"), (32, 32))
            np.testing.assert_array_equal(data[index][name], expected)


def test_preparing_over_a_gigabyte_uses_bounded_memory(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("SILT_DATA_DIR", str(tmp_path / "prepared"))
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
        for index in range(260):
            shutil.copy(scenes / f"train/{kind}/scene_{index % 12:03d}.png", tmp_path / kind / f"{index:03d}.png")
    fields = {"data.images": tmp_path / "images", "data.masks": tmp_path / "masks", "image_size": 1024}
    tracemalloc.start()
    try:
        data = load_dataset("folder.py", **fields)
        assert tracemalloc.get_traced_memory()[1] < 300e6  # An example is 4 MB.
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(
        data[259]["image"], images.resize_image(load_image(tmp_path / "images/259.png"), (1024, 1024))
    )
    shutil.rmtree(tmp_path / "prepared")


def test_changed_source_file_invalidates_prepared_copy(scenes_copy):
    assert Dataset(create_tiny_config(scenes_copy))[0]["mask"].any()
    save_image(scenes_copy / "train/masks/scene_000.png", np.zeros((120, 160), np.uint8))
    assert not Dataset(create_tiny_config(scenes_copy))[0]["mask"].any()


def test_nested_directories_pair_by_relative_path(scenes, tmp_path):
    image, mask = load_image(scenes / "train/images/scene_000.png"), load_image(scenes / "train/masks/scene_000.png")
    for name in ("flight1/DJI_1.JPG", "flight2/DJI_1.png", "cafe\u0301 v1.2.png"):
        save_image(tmp_path / "images" / name, image)
    save_image(tmp_path / "images/masks/flight1/DJI_1_mask.png", mask)
    save_image(tmp_path / "images/masks/flight2/DJI_1.png", mask.repeat(2, 0).repeat(2, 1))
    save_image(tmp_path / "images/masks/caf\u00e9 v1.2.bmp", mask)
    for ignored_name in (".DS_Store", "._DJI_1.JPG", "Thumbs.db", "notes.txt"):
        (tmp_path / "images/flight1" / ignored_name).write_text("not an image")
    data = load_dataset("folder.py", **{"data.images": tmp_path / "images", "data.masks": tmp_path / "images/masks"})
    assert get_train_ids(data) == ["caf\u00e9 v1.2", "flight1/DJI_1", "flight2/DJI_1"]
    for index in range(3):
        np.testing.assert_array_equal(data[index]["mask"], images.resize_image(mask, (32, 32)))


def test_all_invalid_files_are_reported_in_one_error(scenes_copy):
    (scenes_copy / "train/images/scene_000.png").write_bytes(
        (scenes_copy / "train/images/scene_000.png").read_bytes()[:300]
    )
    (scenes_copy / "train/masks/scene_001.png").unlink()
    save_image(scenes_copy / "train/images/scene_002.jpg", load_image(scenes_copy / "train/images/scene_002.png"))
    save_image(scenes_copy / "train/masks/scene_003.png", load_image(scenes_copy / "train/masks/scene_003.png").T)
    (scenes_copy / "train/true_masks/scene_005.png").write_text("not an image")
    (scenes_copy / "test/images/scene_012.png").write_text("not an image")
    with pytest.raises(SiltError) as raised:
        Dataset(create_tiny_config(scenes_copy))
    for expected in (
        "scene_000.png: cannot be read",
        "scene_001.png: has no mask",
        "scene_002.png: has the same name as",
        "scene_003.png: is 120x160 but its image is 160x120",
        "scene_005.png: is not an image",
        "scene_012.png: is not an image",
    ):
        assert expected in str(raised.value)


def test_all_empty_masks_are_rejected(scenes_copy):
    for path in (scenes_copy / "train/masks").iterdir():
        save_image(path, np.zeros((120, 160), np.uint8))
    with pytest.raises(SiltError, match="all 12 masks are empty"):
        Dataset(create_tiny_config(scenes_copy))


def test_inverted_masks_require_explicit_polarity(scenes_copy, scenes):
    for path in (scenes_copy / "train/masks").iterdir():
        save_image(path, ~load_image(path))
    with pytest.raises(SiltError, match=r"look inverted.*data\.polarity=black"):
        Dataset(create_tiny_config(scenes_copy))
    assert (
        Dataset(create_tiny_config(scenes_copy, **{"data.polarity": "black"})).digests
        == Dataset(create_tiny_config(scenes)).digests
    )


def test_renamed_test_image_is_excluded_from_training(scenes_copy):
    shutil.copy(scenes_copy / "train/images/scene_004.png", scenes_copy / "test/images/scene_012.png")
    data = Dataset(create_tiny_config(scenes_copy))
    assert data.left_out == ["scene_004"] and len(data) == 11
    np.testing.assert_array_equal(
        data[4]["image"], images.resize_image(load_image(scenes_copy / "train/images/scene_005.png"), (32, 32))
    )


def test_validation_set_must_not_overlap_test_set(scenes):
    fields = {"data.val_images": scenes / "test/images", "data.val_masks": scenes / "test/true_masks"}
    with pytest.raises(SiltError, match="the test set would select the round"):
        Dataset(create_tiny_config(scenes, **fields))


def test_near_duplicate_is_excluded_but_second_exposure_is_kept(scenes_copy):
    train_images = [load_image(scenes_copy / f"train/images/scene_00{index}.png") for index in range(3)]
    second_exposure = train_images[2].copy()
    second_exposure[50:55, 70:75] //= 2
    for index, image in enumerate([train_images[0], images.resize_image(train_images[1], (60, 80)), second_exposure]):
        (scenes_copy / f"test/images/scene_01{index + 2}.png").unlink()
        save_image(scenes_copy / f"test/images/scene_01{index + 2}.jpg", image, quality=60)
    assert Dataset(create_tiny_config(scenes_copy)).left_out == ["scene_000", "scene_001"]
    assert Dataset(create_tiny_config(scenes_copy), version=2).left_out == []


def test_removal_trains_on_test_scenes_and_records_them_as_seen(scenes_copy):
    for split, directory in {"train": "Train", "test": "test_data"}.items():
        shutil.copytree(scenes_copy / split / "images", scenes_copy / "SRD" / directory / "shadow")
        shutil.copytree(scenes_copy / split / "targets", scenes_copy / "SRD" / directory / "shadow_free")
    shutil.copy(scenes_copy / "train/targets/scene_003.png", scenes_copy / "SRD/test_data/shadow_free/scene_012.png")
    data = load_dataset("removal.py:srd", **{"data.dir": scenes_copy / "SRD"})
    assert (len(data), len(data.sources.test), data.seen_scenes) == (12, 3, {"scene_012"})
    assert load_dataset("ddpm.py:srd", **{"data.dir": scenes_copy / "SRD"}).left_out == ["scene_003"]


def test_cache_prunes_superseded_and_stale_copies(scenes_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("SILT_DATA_DIR", str(prepared_directory := tmp_path / "prepared"))
    Dataset(create_tiny_config(scenes_copy, image_size=64))
    (other_size_directory,) = prepared_directory.iterdir()
    (prepared_directory / "mine").mkdir()
    for directory in (scenes_copy, tmp_path):
        monkeypatch.chdir(directory)
        (scenes_copy / "train/masks/scene_000.png").touch()
        Dataset(create_tiny_config(scenes_copy))
    assert len(list(prepared_directory.iterdir())) == 3
    for path in prepared_directory.iterdir():
        os.utime(path, (0, 0))
    Dataset(create_tiny_config(scenes_copy))
    assert len(list(prepared_directory.iterdir())) == 2 and not other_size_directory.exists()
