import json
import shutil
import time

import annotation_files as files
import cv2
import numpy as np
import pytest
from annotation_files import CAR, EMPTY, SHADOW, build_box, build_rectangle, edit_json, read_masks
from helpers import load_image, save_image
from numpy.testing import assert_array_equal
from PIL import Image
from pycocotools.coco import COCO

from silt_jax import cli
from silt_jax.errors import ErrorCollector
from silt_jax.host import storage
from silt_jax.labels.export import WRITERS
from silt_jax.labels.items import Item
from silt_jax.labels.masks import MaskFile


@pytest.fixture
def image_directory(tmp_path):
    return files.write_images(tmp_path)


@pytest.fixture
def export(image_directory, silt, tmp_path):
    def export_masks(masks, *flags):
        for name, mask in zip("ab", masks, strict=True):
            save_image(tmp_path / f"tuned/{name}.png", mask)
        silt(
            "export", tmp_path / "tuned", "--photos", image_directory, "--out", tmp_path / "out", "--overwrite", *flags
        )
        return tmp_path / "out"

    return export_masks


def generate_masks(sigma):
    return [
        (cv2.GaussianBlur(noise, (0, 0), sigma) > 0.5) & ~CAR for noise in np.random.default_rng(0).random((2, 40, 60))
    ]


@pytest.mark.parametrize("source_format", ["coco", "labelme", "cvat", None])
@pytest.mark.parametrize("output_format", ["same", "coco", "coco-polygons", "labelme"])
def test_random_masks_survive_a_round_trip(source_format, output_format, export, image_directory, tmp_path):
    masks = generate_masks(1.5)
    flags = ["--masks", getattr(files, f"write_{source_format}")(tmp_path)] if source_format else []
    output = export(masks, "--format", output_format, *flags)
    assert_array_equal(read_masks(image_directory, output), masks)
    if source_format and output_format.startswith(("same", source_format)):
        assert_array_equal(read_masks(image_directory, output, "car")[0], CAR)


@pytest.mark.parametrize("output_format", ["coco", "coco-polygons"])
def test_pycocotools_decodes_the_export_exactly(output_format, export, tmp_path):
    masks = [generate_masks(0.6)[0], ~CAR]  # Holes, and runs that continue across columns.
    source = files.write_coco(tmp_path)
    edit_json(source, lambda content: content["annotations"][1].update(segmentation=files.encode_rle(CAR), iscrowd=1))
    coco = COCO(export(masks, "--format", output_format, "--masks", source) / "instances.json")
    for image_id, expected in zip((7, 8), masks, strict=True):
        entries = coco.loadAnns(coco.getAnnIds(image_id, 3))
        assert_array_equal(sum(map(coco.annToMask, entries)), expected)
        assert sum(entry["area"] for entry in entries) == expected.sum()
    assert_array_equal(coco.annToMask(coco.anns[21]), CAR)
    types = {type(entry["segmentation"]) for entry in coco.anns.values()}
    assert types == {list if output_format == "coco-polygons" else dict}


def test_a_coco_file_keeps_its_ids_and_unchanged_entries(export, tmp_path):
    source = files.write_coco(tmp_path)
    before = json.loads(source.read_text())
    assert json.loads((export([SHADOW, EMPTY], "--masks", source) / "instances.json").read_text()) == before
    extended = build_box(10, 22, 6, 30)
    after = COCO(export([extended, CAR], "--masks", source) / "instances.json")
    assert after.anns[21] == before["annotations"][1] and after.dataset["info"] == before["info"]
    assert (after.anns[20]["custom"], after.anns[20]["area"], after.anns[20]["bbox"]) == (0, 288, [6, 10, 24, 12])
    assert (after.anns[22]["image_id"], after.anns[22]["category_id"]) == (8, 3)
    assert_array_equal([after.annToMask(after.anns[key]) for key in (20, 22)], [extended, CAR])


@pytest.mark.parametrize("max_raster_side", [60, 600])
def test_coco_is_written_at_its_stated_size(max_raster_side, export, tmp_path, monkeypatch):
    monkeypatch.setattr("silt_jax.labels.annotations.base.MAX_RASTER_SIDE", max_raster_side)
    source = files.write_coco(tmp_path)
    edit_json(source, lambda content: content["images"][1].update(height=80, width=120))
    stripe = build_box(0, 40, 36, 48)
    coco = COCO(export([SHADOW, stripe], "--masks", source) / "instances.json")
    assert_array_equal(coco.annToMask(coco.anns[22]), stripe.repeat(2, axis=0).repeat(2, axis=1))


def test_shadow_added_under_a_later_labelme_shape_stays_visible(export, image_directory, tmp_path):
    shapes = build_rectangle("shadow", 10, 20, 6, 30), build_rectangle("_background_", 12, 18, 10, 20)
    source, expected = files.write_labelme(tmp_path, *shapes), SHADOW & ~build_box(12, 18, 15, 20)
    output = export([expected, EMPTY], "--masks", source)
    assert_array_equal(read_masks(image_directory, output), [expected, EMPTY])
    assert json.loads((output / "a.json").read_text())["shapes"][:2] == list(shapes)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_mask_files_keep_their_encoding_orientation_and_ignored_pixels(is_indexed, export, image_directory, tmp_path):
    exif, stored = Image.Exif(), np.rot90(SHADOW + np.uint8(255) * CAR)
    exif[0x0112] = 6
    for name in "ab":
        save_image(image_directory / f"{name}.png", np.rot90(load_image(image_directory / f"{name}.png")), exif=exif)
        mask = Image.fromarray(stored)
        if is_indexed:
            mask.putpalette([0, 0, 0, 128, 0, 0, *[9] * 759, 224, 224, 192])
        save_image(tmp_path / f"masks/{name}_mask.png", mask)
    tuned = build_box(15, 40, 0, 60)
    output = export([tuned, SHADOW], "--masks", tmp_path / "masks")
    assert_array_equal(load_image(output / "a_mask.png"), np.rot90(np.where(CAR, 255, tuned)))
    assert (output / "b_mask.png").read_bytes() == (tmp_path / "masks/b_mask.png").read_bytes()


def test_shadow_is_added_on_a_label_maps_background_color(export, tmp_path):
    colors = np.uint8([[0, 215, 255], [128, 0, 0]])
    for name in "ab":
        save_image(tmp_path / f"cvat/SegmentationClass/{name}.png", colors[1 * SHADOW])
    (tmp_path / "cvat/labelmap.txt").write_text("background:0,215,255::\ncast:128,0,0::\n")
    assert_array_equal(load_image(export([CAR, CAR], "--masks", tmp_path / "cvat") / "a.png"), colors[1 * CAR])


def test_listed_masks_with_one_file_name_are_written_by_identity(image_directory, tmp_path):
    items = [
        Item(n, image_directory / f"{n}.png", MaskFile(save_image(tmp_path / n / "mask.png", SHADOW))) for n in "ab"
    ]
    assert [name for name, _ in WRITERS["same"](items, lambda _: CAR, tmp_path, ErrorCollector())] == ["a.png", "b.png"]


def test_source_masks_are_read_as_any_other_masks(export, image_directory):
    zeros_and_ones = [mask.repeat(2, axis=0).repeat(2, axis=1).astype(np.uint8) for mask in (SHADOW, CAR)]
    coco = COCO(export(zeros_and_ones, "--format", "coco") / "annotations.json")
    assert_array_equal([coco.annToMask(entry) for entry in coco.anns.values()], [SHADOW, CAR])


def test_unmatched_and_unreadable_files_are_named_and_the_rest_is_written(image_directory, tmp_path, capsys):
    shutil.copy(image_directory / "a.png", image_directory / "no_label.png")
    for name in ("a", "b", "no_image"):
        save_image(tmp_path / f"tuned/{name}.png", SHADOW)
    arguments = ["export", tmp_path / "tuned", "--photos", image_directory, "--format", "labelme", "--out"]
    assert cli.main(list(map(str, [*arguments, tmp_path / "first"]))) == 0
    output = capsys.readouterr().err
    assert "no_label.png" in output and "no_image.png" in output
    (tmp_path / "tuned/a.png").write_text("not an image")
    assert cli.main(list(map(str, [*arguments, tmp_path / "second"]))) == 1
    assert "a.png: is not an image" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "second").iterdir()] == ["b.json"]


def test_other_files_need_overwrite_and_a_locked_directory_is_refused(export, image_directory, silt, tmp_path):
    source = files.write_coco(tmp_path)
    output = export([CAR, CAR], "--masks", source)
    command = "export", tmp_path / "tuned", "--photos", image_directory, "--masks", source, "--out"
    silt(*command, output)
    (output / "instances.json").write_text("edited")
    assert "pass --overwrite" in silt(*command, output, status=1)
    assert "would overwrite the input" in silt(*command, tmp_path, "--overwrite", status=1)
    with storage.lock_directory(output):
        assert "is using it" in silt(*command, output, "--overwrite", status=1)


@pytest.mark.parametrize(
    "output",
    ["run", "run/labels/round_0", "run/new", "link", "archive", "images", "masks/new", "test_masks", "linked_file"],
)
def test_no_input_is_written_to(output, image_directory, silt, tmp_path):
    for directory in ("run/labels/final", "run/labels/round_0", "archive", "masks", "test_masks"):
        for name in "ab":
            save_image(tmp_path / directory / f"{name}.png", CAR if "final" in directory else SHADOW)
    record = {
        "format_version": 3,
        "directory": str(tmp_path),
        "config": {"data.test_masks": "test_masks", "data.require_non_shadow": True},
    }
    files.write_json(tmp_path / "run/run.json", record)
    (tmp_path / "link").symlink_to(tmp_path / "run/labels/round_0")
    (tmp_path / "run/labels/round_1").symlink_to(tmp_path / "archive")
    (tmp_path / "linked_file").mkdir()
    (tmp_path / "masks/a.png").rename(tmp_path / "linked_file/a.png")
    (tmp_path / "masks/a.png").symlink_to(tmp_path / "linked_file/a.png")

    def read_tree():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before, inputs = read_tree(), ("--photos", image_directory, "--masks", tmp_path / "masks")
    assert "input" in silt("export", tmp_path / "run", *inputs, "--out", tmp_path / output, "--overwrite", status=1)
    assert read_tree() == before


@pytest.mark.parametrize("output_format", ["coco", "labelme"])
def test_export_time_does_not_grow_as_components_times_pixels(output_format, silt, tmp_path):
    def measure_seconds(spacing):
        root, mask = tmp_path / str(spacing), np.zeros((1500, 2000), np.uint8)
        mask[spacing // 2 :: spacing, spacing // 2 :: spacing] = 255
        save_image(root / "images/a.jpg", mask)
        for name, side in {"first": 4, "second": 6}.items():
            save_image(root / name / "a.png", cv2.dilate(mask, np.ones((side, side))), compress_level=1)
        flags, start = ("--photos", root / "images", "--format", output_format), time.process_time()
        silt("export", root / "first", *flags, "--out", root / "original")
        silt("export", root / "second", *flags, "--masks", root / "original", "--out", root / "revised")
        return time.process_time() - start

    assert measure_seconds(100) < 8 * measure_seconds(1000)  # 300 components, and 2.
