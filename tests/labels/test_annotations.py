import json
import shutil
import tracemalloc

import annotation_files as files
import cv2
import numpy as np
import pytest
from annotation_files import CAR, EMPTY, SHADOW, build_box, build_rectangle, build_result, edit_json, read_masks
from helpers import save_image
from numpy.testing import assert_array_equal

from silt_jax import SiltError
from silt_jax.errors import ErrorCollector
from silt_jax.labels.annotations import patches
from silt_jax.labels.arguments import create_mask_readers
from silt_jax.labels.label import MaskOptions
from silt_jax.labels.sets import learn_labels
from silt_jax.scoring import score_masks

WRITERS = [files.write_coco, files.write_labelme, files.write_yolo, files.write_cvat, files.write_label_studio]
OTHER_WRITERS = [
    files.write_coco_counts,
    files.write_coco_compressed,
    files.write_labelme_mask,
    files.write_label_studio_pngs,
]
SHADOW_POINTS, CAR_POINTS = files.to_percent(files.SHADOW_CORNERS), files.to_percent(files.CAR_CORNERS)


@pytest.fixture
def image_directory(tmp_path):
    return files.write_images(tmp_path)


def write_predictions(root, *masks):
    for name, mask in zip("ab", masks, strict=True):
        save_image(root / f"predicted/{name}.png", mask)
    return root / "predicted"


@pytest.mark.parametrize("write_source", WRITERS + OTHER_WRITERS)
def test_each_format_gives_the_shadow_or_the_requested_class(write_source, image_directory, tmp_path):
    source = write_source(tmp_path)
    assert_array_equal(read_masks(image_directory, source), [SHADOW, EMPTY])
    assert_array_equal(read_masks(image_directory, source, "CAR"), [CAR, EMPTY])
    with pytest.raises(SiltError, match=r"tree.*car.*--shadow-class"):
        read_masks(image_directory, source, "tree")
    predicted = write_predictions(tmp_path, SHADOW, EMPTY)
    assert score_masks(predicted, source)["ber"] == score_masks(source, predicted)["ber"] == 0


@pytest.mark.parametrize("write_source", WRITERS)
def test_the_python_api_reads_each_format(write_source, image_directory, tmp_path):
    readers = create_mask_readers(sorted(image_directory.glob("*.png")), [write_source(tmp_path)] * 2, MaskOptions())
    assert_array_equal([read((40, 60)) > 0 for read in readers], [SHADOW, EMPTY])


def test_an_array_is_not_looked_up_in_a_directory(image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(image_directory)
    with pytest.raises(SiltError, match="an array has no name"):
        create_mask_readers([np.zeros((40, 60, 3), np.uint8)], [files.write_yolo(tmp_path)], MaskOptions())


def write_car_in_b(write_source, root):
    """Returns a source in which image b has a car and no shadow."""
    source = write_source(root)
    if write_source is files.write_coco:
        edit_json(source, lambda content: content["annotations"][1].update(image_id=8))
    elif write_source is files.write_labelme:
        edit_json(source / "b.json", lambda content: content["shapes"].append(build_rectangle("car", 24, 32, 36, 48)))
    elif write_source is files.write_yolo:
        (source / "b.txt").write_text(files.format_yolo_line(1, files.CAR_CORNERS))
    elif write_source is files.write_cvat:
        save_image(source / "SegmentationClass/b.png", CAR[..., None] * files.CAR_COLOR)
    else:
        car = build_result("polygonlabels", ["car"], points=CAR_POINTS)
        edit_json(source, lambda tasks: tasks[1]["annotations"][0]["result"].append(car))
    return source


@pytest.mark.parametrize("write_source", WRITERS)
def test_classes_come_from_the_whole_source_and_unused_labels_are_named(
    write_source, image_directory, tmp_path, capsys
):
    source = write_car_in_b(write_source, tmp_path)
    assert_array_equal(read_masks(image_directory / "b.png", source), [EMPTY])
    assert any(line.startswith("Not using") and "a." in line for line in capsys.readouterr().err.splitlines())


def test_a_declared_class_counts_even_if_no_region_has_it(image_directory, tmp_path, capsys):
    source = edit_json(files.write_coco(tmp_path), lambda content: content["annotations"].pop(0))
    assert_array_equal(read_masks(image_directory, source), [EMPTY, EMPTY])
    assert "Reading car as not shadow" in capsys.readouterr().err


def test_the_only_class_is_shadow_beside_a_background_and_a_supercategory(image_directory, tmp_path):
    categories = [
        {"id": 0, "name": "objects", "supercategory": "none"},
        {"id": 3.0, "name": "cast", "supercategory": "objects"},
        {"id": "5", "name": "__background__", "supercategory": "objects"},
    ]
    source = edit_json(files.write_coco(tmp_path), lambda content: content.update(categories=categories))
    assert_array_equal(read_masks(image_directory, source), [SHADOW, EMPTY])


def test_a_class_called_ignore_counts_in_no_score(tmp_path):
    source = files.write_coco(tmp_path)
    source.write_text(source.read_text().replace('"car"', '"_ignore_"'))
    assert score_masks(write_predictions(tmp_path, SHADOW | CAR, EMPTY), source)["ber"] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "cannot be read as JSON"),
        ("{}", "is not from COCO"),
        ('{"images": [{"id": 1}], "annotations": []}', "it lacks 'file_name'"),
        ('{"images": [{"id": 1, "file_name": "a.png"}], "annotations": []}', "b.png: has no annotations"),
        ('{"images": [{"id": 1}, {"id": 1}], "annotations": []}', "two images have the same id"),
        ('[{"id": 1, "image": "a.png", "label": []}]', "Label Studio's full JSON export"),
    ],
)
def test_a_malformed_file_is_named(content, message, image_directory, tmp_path):
    (tmp_path / "labels.json").write_text(content)
    with pytest.raises(SiltError, match=message):
        read_masks(image_directory, tmp_path / "labels.json")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"segmentation": {"size": [40, 60], "counts": [100, 50]}}, "cover 150 pixels, not 2400"),
        ({"segmentation": {"size": [40, 60], "counts": [2000, 500]}}, "cover 2500 pixels, not 2400"),
        ({"segmentation": {"size": [40, 60], "counts": [2500, -100]}}, "negative"),
        ({"segmentation": files.encode_rle(SHADOW[:, :40]) | {"size": [40, 60]}}, "cover 1600 pixels, not 2400"),
        ({"segmentation": files.encode_rle(SHADOW.T)}, r"its size is \[60, 40\]"),
        ({"segmentation": [[6, 10, 30, 10, 30, None]]}, "not a number"),
        ({"segmentation": [[6, 10, 30, 10, 30, float("inf")]]}, "not a number"),
        ({"segmentation": [[6, 10, 30, 10, 30, 20, 6]]}, "an x and a y"),
        ({"segmentation": [[]], "bbox": [6, 10, 24, 10]}, "not boxes"),
        ({"category_id": 0}, "category 0, which is not declared"),
    ],
)
def test_a_malformed_coco_annotation_fails_only_its_image(fields, message, image_directory, tmp_path):
    source = edit_json(files.write_coco(tmp_path), lambda content: content["annotations"][0].update(fields))
    with pytest.raises(SiltError, match=rf"instances\.json \(JPEGImages/a\.png\).*{message}"):
        read_masks(image_directory, source)
    assert_array_equal(read_masks(image_directory / "b.png", source), [EMPTY])


@pytest.mark.parametrize("fields", [{"image_id": 99}, {"segmentation": [[70, 0, 80, 0, 80, 9]]}])
def test_a_coco_annotation_that_marks_no_image_is_named(fields, image_directory, tmp_path, capsys):
    source = edit_json(files.write_coco(tmp_path), lambda content: content["annotations"][0].update(fields))
    assert_array_equal(read_masks(image_directory, source), [EMPTY, EMPTY])
    assert "Not using annotation 20" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(5))
def test_compressed_rle_decodes_as_pycocotools_encoded_it(seed):
    mask = cv2.GaussianBlur(np.random.default_rng(seed).random((90, 60)), (0, 0), 0.3 + seed) > 0.5
    for step in (1, 3):
        expected = mask[step // 2 :: step, step // 2 :: step]
        patch = patches.decode_counts(files.encode_rle(mask)["counts"], mask.shape, expected.shape)
        assert_array_equal(patch.pixels, expected[patch.window])
        assert patch.pixels.sum() == expected.sum()


@pytest.mark.parametrize("kind", ["polygon", "rle", "labelme"])
def test_a_stated_size_does_not_set_memory_use(kind, image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("silt_jax.labels.annotations.base.MAX_RASTER_SIDE", 600)
    height, width = 16000, 24000  # 384 MB as bytes.
    if kind == "labelme":
        source = files.write_labelme(tmp_path, build_rectangle("shadow", 0, height, 0, width // 2))
        edit_json(source / "a.json", lambda content: content.update(imageHeight=height, imageWidth=width))
    else:
        rle = {"size": [height, width], "counts": [0, height * width // 2, height * width // 2]}
        source = files.write_coco(tmp_path, rle if kind == "rle" else [[0, 0, 12000, 0, 12000, height, 0, height]])
        edit_json(source, lambda content: content["images"][0].update(height=height, width=width))
    left_half = build_box(0, 40, 0, 30)
    tracemalloc.start()
    try:
        assert_array_equal(read_masks(image_directory, source), [left_half, EMPTY])
        assert score_masks(write_predictions(tmp_path, left_half, EMPTY), source)["ber"] < 0.1
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("label", ["_background_", "car"])
def test_a_labelme_shape_overwrites_earlier_shapes(label, image_directory, tmp_path):
    shapes = [("shadow", 10, 20, 6, 30), (label, 12, 18, 10, 20), ("shadow", 14, 16, 12, 14)]
    source = files.write_labelme(tmp_path, *(build_rectangle(*shape) for shape in shapes))
    expected = SHADOW & ~build_box(12, 18, 10, 20) | build_box(14, 16, 12, 14)
    assert_array_equal(read_masks(image_directory, source), [expected, EMPTY])


@pytest.mark.parametrize(("write_source", "name"), [(files.write_labelme, "a.json"), (files.write_yolo, "a.txt")])
def test_one_images_file_applies_to_no_other(write_source, name, image_directory, tmp_path):
    source, errors = write_source(tmp_path) / name, ErrorCollector()
    image_paths = {name: image_directory / f"{name}.png" for name in "ab"}
    assert list(learn_labels(image_paths, source, MaskOptions(), errors)) == ["a"]
    assert len(errors.messages) == 1 and "b.png: has no annotations" in errors.messages[0]
    renamed = shutil.copy(source, source.with_stem("outline"))
    assert_array_equal(read_masks(image_paths["a"], renamed), [SHADOW])


def test_a_truncated_labelme_file_is_named_and_other_json_is_listed(image_directory, tmp_path, capsys):
    source = files.write_labelme(tmp_path)
    (source / "b.json").write_text('{"shapes": [')
    files.write_json(source / "notes.json", {"camera": "A"})
    with pytest.raises(SiltError, match=r"b\.json: cannot be read as JSON"):
        read_masks(image_directory, source)
    assert f"Not using {source / 'notes.json'}" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["A.txt", "a.png.txt"])
def test_a_misnamed_yolo_file_does_not_become_an_empty_mask(name, image_directory, tmp_path):
    source = files.write_yolo(tmp_path)
    (source / "a.txt").rename(source / name)
    (source / "b.txt").touch()
    with pytest.raises(SiltError, match=f"no file for the image a, and .*{name} pairs with no image"):
        read_masks(image_directory, source)
    with pytest.raises(SiltError, match=f"{name}: has no partner"):
        score_masks(write_predictions(tmp_path, SHADOW, EMPTY), source)


def test_an_image_without_a_yolo_file_is_empty_in_a_subset_too(image_directory, tmp_path):
    assert_array_equal(read_masks(image_directory / "b.png", files.write_yolo(tmp_path)), [EMPTY])


def test_test_txt_is_a_yolo_file_only_if_it_has_polygons(image_directory, tmp_path):
    source = files.write_yolo(tmp_path)
    (source / "a.txt").rename(source / "test.txt"), (image_directory / "a.png").rename(image_directory / "test.png")
    (source / "train.txt").write_text("images/b.png\n")
    assert_array_equal(read_masks(image_directory, source), [EMPTY, SHADOW])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.1 0.1", "not boxes"),
        ("0 6 10 30 10 30 20", "from 0 to 1"),
        ("0 0.1 0.1 0.5 nan 0.5 0.5", "from 0 to 1"),
        ("0 0,1 0,1 0,5 0,1 0,5 0,5", "could not convert"),
        ("2 0.1 0.1 0.5 0.1 0.5 0.5", "not among the 2 declared classes"),
    ],
)
def test_a_malformed_yolo_line_is_named(line, message, image_directory, tmp_path):
    source = files.write_yolo(tmp_path)
    (source / "a.txt").write_text(f"1 0.5 0.5 0.1 0.1\n{line}")  # A box of another class is no error.
    with pytest.raises(SiltError, match=rf"a\.txt, line 2: .*{message}"):
        read_masks(image_directory, source)
    with pytest.raises(SiltError, match=rf"a\.txt, line 2: .*{message}"):
        score_masks(write_predictions(tmp_path, SHADOW, EMPTY), source)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "names:\n\t0: car\n", r"data\.yaml: cannot be read"),
        ("data.yaml", "names: shadow\n", r"data\.yaml: cannot be read"),
        ("classes.txt", "car\nshadow\n", r"classes\.txt and .*data\.yaml: declare different classes"),
    ],
)
def test_a_malformed_class_list_is_named(name, text, message, image_directory, tmp_path):
    source = files.write_yolo(tmp_path)
    (tmp_path / "chart.yaml").write_text("{{ unrelated: template")
    (tmp_path / name).write_text(text)
    with pytest.raises(SiltError, match=message):
        read_masks(image_directory, source)


@pytest.mark.parametrize(
    "results",
    [
        [build_result("polygonlabels", ["shadow"], points=SHADOW_POINTS) | {"original_width": None}],
        [{"type": "polygonlabels", "value": {"points": SHADOW_POINTS, "polygonlabels": ["shadow"]}}],
        [build_result("polygon", points=SHADOW_POINTS), {"type": "relation"}, build_result("choices", ["sunny"])],
        [build_result("polygonlabels", ["shadow"], points=points) for points in (SHADOW_POINTS, [])],
        [
            *(build_result("brush", region_id="1", rle=files.BRUSH), build_result("labels", ["shadow"], region_id="1")),
            *(
                build_result("polygon", region_id="2", points=CAR_POINTS),
                build_result("labels", ["car"], region_id="2"),
            ),
        ],
        [
            build_result("rectanglelabels", ["shadow"], x=0, y=0, width=50, height=50)
            | {"from_name": "label_rectangles"},
            build_result("polygonlabels", ["shadow"], points=SHADOW_POINTS),
        ],
    ],
    ids=["null size", "no size", "no label", "no points", "separate Labels tag", "imported from COCO"],
)
def test_label_studio_regions_are_read_in_each_form(results, image_directory, tmp_path):
    assert_array_equal(read_masks(image_directory, files.write_label_studio(tmp_path, *results)), [SHADOW, EMPTY])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (build_result("ellipselabels", ["shadow"], x=50, y=50), "without a supported outline"),
        (build_result("bitmasklabels", ["shadow"], imageDataURL=""), "without a supported outline"),
        (build_result("brushlabels", ["shadow"], rle=files.BRUSH[:20]), "ends before"),
        (build_result("polygonlabels", ["shadow"], points=CAR_POINTS) | {"to_name": "right"}, "several images"),
    ],
)
def test_a_label_studio_region_that_cannot_be_used_is_refused(result, message, image_directory, tmp_path):
    first = build_result("polygonlabels", ["shadow"], points=SHADOW_POINTS) | {"to_name": "left"}
    with pytest.raises(SiltError, match=rf"project-1\.json \(a\.png\).*{message}"):
        read_masks(image_directory, files.write_label_studio(tmp_path, first, result))


def test_label_studio_pngs_replace_their_brushes_and_older_annotations_are_named(image_directory, tmp_path, capsys):
    source = files.write_label_studio_pngs(tmp_path)
    save_image(next(source.glob("*Shadow-1.png")), EMPTY)
    assert_array_equal(read_masks(image_directory, source), [build_box(10, 15, 6, 30), EMPTY])
    assert "Not using annotation 1 of task 11" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "background", "shadow", "other"),
    [
        ("background:0,215,255::\ncast:128,0,0::\nignore:0,128,0::", (0, 215, 255), (128, 0, 0), (0, 128, 0)),
        ("background:255,255,255::\r\nShadow : 0,0,0 ::\r\nvoid:9,9,9::", (255, 255, 255), (0, 0, 0), (9, 9, 9)),
        ("# indexed\nbackground:0,0,0::\nignore:0,128,0::\nshadow:128,0,0::", (0,), (2,), (1,)),
    ],
)
def test_a_label_map_declares_every_role(rows, background, shadow, other, image_directory, tmp_path):
    mask = np.uint8([background, shadow, other])[SHADOW + 2 * CAR].squeeze()
    save_image(tmp_path / "cvat/SegmentationClass/a.png", mask)
    (tmp_path / "cvat/labelmap.txt").write_text(rows)
    (item,) = files.read_items(image_directory / "a.png", tmp_path / "cvat")
    assert_array_equal([item.mask.read_mask() > 0, item.mask.read_ignored()], [SHADOW, CAR])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("background:0,0,0::\nshadow:250,50,83::", r"a\.png has the color #0909c8, which .*labelmap\.txt does not"),
        ("background:0,0,0::\nshadow;250,50,83", r"labelmap\.txt, line 2"),
        ("shadow:250,50,83::\ncar:9,9,200::\ntree:250,50,83::", "gives tree the color of shadow"),
    ],
)
def test_a_label_map_that_does_not_fit_is_named(rows, message, image_directory, tmp_path):
    source = files.write_cvat(tmp_path)
    (source / "labelmap.txt").write_text(rows)
    with pytest.raises(SiltError, match=message):
        read_masks(image_directory, source)


def test_score_names_a_file_that_does_not_pair_even_if_it_is_the_only_one(silt, tmp_path):
    source = edit_json(files.write_coco(tmp_path), lambda content: content["images"].pop())
    prediction = save_image(tmp_path / "predicted/c.png", SHADOW)
    assert silt("score", "masks", prediction.parent, source, status=1).count("has no partner") == 2
    assert json.loads(silt("score", "masks", prediction, source, "--json"))["ber"] == 0


def test_a_label_map_does_not_apply_to_predictions_stored_beside_it(tmp_path):
    source = files.write_cvat(tmp_path)
    probabilities = np.where(SHADOW, 255, 2 * np.arange(60))
    for masks in ([SHADOW, EMPTY], [probabilities.astype(np.uint8), EMPTY]):
        assert score_masks(write_predictions(source, *masks), source)["ber"] == 0


def test_an_image_with_two_coco_entries_uses_neither(image_directory, tmp_path):
    duplicate = {"id": 9, "file_name": "JPEGImages\\a.jpg"}
    source = edit_json(files.write_coco(tmp_path), lambda content: content["images"].append(duplicate))
    labels = learn_labels(
        {name: image_directory / f"{name}.png" for name in "ab"}, source, MaskOptions(), ErrorCollector()
    )
    assert not labels["b"].read_mask().any()
    with pytest.raises(SiltError, match="has the same name as"):
        labels["a"].read_mask()
