import cv2
import numpy as np
import pytest
from helpers import save_image
from PIL import Image, ImageOps

from silt_jax import SiltError, images, scenes
from silt_jax.errors import ErrorCollector
from silt_jax.labels.label import MaskOptions
from silt_jax.labels.masks import MaskFile
from silt_jax.labels.sets import learn_labels, read_mask, resolve_labels

SCENE = scenes.generate(0)
MASK = SCENE.mask
BOUNDARY = (cv2.dilate(MASK, np.ones((3, 3))) > 0) & (MASK == 0)
CORNER = np.pad(np.ones((12, 12), bool), ((0, 108), (0, 148))) & (MASK == 0)


def colorize_mask(background, color, mask=MASK):
    return np.array([background, color], np.uint8)[mask // 255]


def convert_to_indexed(indices):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[9] * 756, 224, 224, 192])
    return image


def read_set(paths, *options, image_paths=None):
    errors = ErrorCollector()
    files = resolve_labels(
        zip(image_paths or [None] * len(paths), map(MaskFile, paths), strict=True), MaskOptions(*options), errors
    )
    errors.raise_errors()
    return files


MASKS = {
    "zero_one.png": MASK // 255,
    "one_bit.png": MASK > 0,
    "deep.png": MASK.astype(np.uint16) * 257,
    "deep_zero_one.png": (MASK // 255).astype(np.uint16),
    "deep_255.png": MASK.astype(np.uint16),
    "float.tif": (MASK / 255).astype(np.float32),
    "rgb.png": colorize_mask((0, 0, 0), (255, 255, 255)),
    "rgb_zero_one.png": colorize_mask((0, 0, 0), (1, 1, 1)),
    "opaque.png": colorize_mask((0, 0, 0, 255), (255, 255, 255, 255)),
    "black_alpha.png": colorize_mask((0, 0, 0, 0), (0, 0, 0, 255)),
    "white_alpha.png": colorize_mask((255, 255, 255, 0), (255, 255, 255, 255)),
    "faint_paint.png": colorize_mask((0, 0, 0, 0), (0, 200, 0, 100)),
    "dark_red.png": colorize_mask((0, 0, 0), (128, 0, 0)),
    "dark_blue.png": colorize_mask((0, 0, 0), (0, 0, 90)),
    "viridis.png": colorize_mask((68, 1, 84), (253, 231, 37)),
    "palette.png": convert_to_indexed(MASK // 255),
    "red_on_white.jpg": colorize_mask((255, 255, 255), (255, 0, 0)),
    "dim.jpg": MASK // 4,
    "class_7.png": MASK // 255 * 7,
    "overshoot.tif": (MASK / 255 * 1.04 - 0.02).astype(np.float32),
    "ringing.jpg": MASK,
    "ringing_rgb.jpg": colorize_mask((0, 0, 0), (255, 255, 255)),
}


@pytest.mark.parametrize("name", MASKS)
def test_each_encoding_decodes_to_the_binary_mask(name, tmp_path):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / name, MASKS[name], quality=90, subsampling=0)), MASK)


@pytest.mark.parametrize("seed", range(60))
def test_set_in_a_random_encoding_decodes_to_the_binary_masks(seed, tmp_path):
    random = np.random.default_rng(seed)
    truths = [scenes.generate(seed + n).mask for n in range(3)] + [0 * MASK]
    color = random.permutation([random.integers(120, 256), random.integers(60), random.integers(256)])
    background, foreground = [
        ([0], [random.integers(60, 256)]),
        ([0, 0, 0], color),
        ([255, 255, 255], color),
        ([*color, 0], [*color, random.integers(50, 256)]),
    ][seed % 4]
    soft, extension = random.random() < 0.5, random.choice(["png", "tif", "jpg" if len(foreground) < 4 else "png"])
    paths = []
    for number, truth in enumerate(truths):
        coverage = (cv2.GaussianBlur(truth, (0, 0), 0.8) if soft else truth)[..., None] / 255
        pixels = np.rint(background + coverage * np.subtract(foreground, background)).astype(np.uint8).squeeze()
        paths.append(save_image(tmp_path / f"{number}.{extension}", pixels))
    for file, truth in zip(read_set(paths), truths, strict=True):
        interior = cv2.morphologyEx(truth, cv2.MORPH_GRADIENT, np.ones((3, 3))) == 0
        wrong = images.is_shadow(file.read_mask()) != images.is_shadow(truth)
        assert wrong[interior].sum() < 5 and wrong.mean() < (0.01 if soft or extension == "jpg" else 1e-9)


def test_the_few_levels_of_an_antialiased_edge_are_not_classes(tmp_path):
    smooth = images.resize_image(MASK, (60, 80))
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / "a.png", smooth)), smooth)


def test_low_probabilities_are_not_taken_for_a_faint_brush(tmp_path):
    paths = [save_image(tmp_path / "a.png", np.linspace(0, 90, 6400).astype(np.uint8).reshape(80, 80))]
    with pytest.raises(SiltError, match="never pass mid-gray"):
        read_set(paths)
    assert not read_set(paths, "255")[0].read_mask().any()


def test_soft_values_are_kept_on_the_scale_of_the_set(tmp_path):
    soft_masks = [np.linspace(0, peak, 64).astype(np.uint8).reshape(8, 8) for peak in (255, 90)]
    files = read_set([save_image(tmp_path / f"{n}.png", each) for n, each in enumerate([*soft_masks, MASK // 255])])
    for file, expected in zip(files, [*soft_masks, MASK], strict=True):
        np.testing.assert_array_equal(file.read_mask(), expected)


@pytest.mark.parametrize(
    "form", [lambda x: x.astype(np.uint8), convert_to_indexed, lambda x: np.where(x > 1, -1, x).astype("i4")]
)
def test_a_void_boundary_is_ignored_even_where_a_file_has_no_shadow(form, tmp_path):
    arrays = [np.where(BOUNDARY, 255, MASK // 255), 255 * CORNER, MASK // 255]
    extension = "png" if form is convert_to_indexed else "tif"
    files = read_set(
        [save_image(tmp_path / f"{n}.{extension}", form(array.astype(int))) for n, array in enumerate(arrays)]
    )
    for file, array in zip(files, arrays, strict=True):
        np.testing.assert_array_equal(file.read_mask() > 0, array == 1)
        np.testing.assert_array_equal(file.read_ignored(), array == 255)


@pytest.mark.parametrize(
    ("first", "second", "listed", "names"),
    [
        (MASK // 255 + np.uint8(2) * CORNER, 0 * MASK, r"1 \(in 1, .*2 \(in 1", ["1"]),
        (MASK // 255 * 3, np.uint8(2) * CORNER, r"3 \(in 1, .*2 \(in 1", ["3"]),
        (MASK // 2, np.uint8(255) * CORNER, r"127 .*255", ["127"]),
        (
            colorize_mask([0] * 3, [255, 0, 0]),
            CORNER[..., None] * np.uint8([0, 0, 255]),
            "#ff0000.*#0000ff",
            ["red", "255,0,0"],
        ),
        (
            convert_to_indexed(MASK // 255 + 2 * CORNER),
            convert_to_indexed(0 * MASK),
            "#800000.*#008000",
            ["1", "#800000"],
        ),
    ],
)
def test_several_classes_are_refused_until_one_is_named(first, second, listed, names, tmp_path):
    paths = [save_image(tmp_path / "a.png", first), save_image(tmp_path / "b.png", second)]
    with pytest.raises(SiltError, match=f"{listed}.*--shadow-class"):
        read_set(paths)
    with pytest.raises(SiltError, match="No mask has the class 9"):
        read_set(paths, "9")
    for name in names:
        actual, other = read_set(paths, name)
        assert np.array_equal(actual.read_mask(), MASK) and not other.read_mask().any()


def test_cvats_label_map_names_the_class(tmp_path):
    (tmp_path / "labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nShadow:128,0,0::\ncar:0,128,0::\n"
    )
    paths = [
        save_image(tmp_path / "SegmentationClass/a.png", convert_to_indexed(MASK // 255 + 2 * CORNER).convert("RGB"))
    ]
    np.testing.assert_array_equal(read_set(paths)[0].read_mask(), MASK)
    np.testing.assert_array_equal(read_set(paths, "Car")[0].read_mask() > 0, CORNER)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_as", ["upright", "stored"])
def test_a_mask_fits_its_image_in_either_orientation(orientation, drawn_as, tmp_path):
    image, mask = Image.fromarray(SCENE.photo), Image.fromarray(MASK)
    image.getexif()[0x0112] = mask.getexif()[0x0112] = orientation
    displayed = np.asarray(ImageOps.exif_transpose(mask))
    image_paths = [save_image(tmp_path / "a.jpg", image, exif=image.getexif())]
    (file,) = read_set(
        [save_image(tmp_path / "a.png", MASK if drawn_as == "stored" else displayed)], image_paths=image_paths
    )
    np.testing.assert_array_equal(file.read_mask(), displayed)


def test_a_mask_that_fits_both_orientations_is_refused_until_it_is_stated(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    paths, image_paths = (
        [save_image(tmp_path / "a.png", MASK)],
        [save_image(tmp_path / "a.jpg", 0 * SCENE.photo, exif=exif)],
    )
    with pytest.raises(SiltError, match="--mask-orientation=upright or =stored"):
        read_set(paths, image_paths=image_paths)
    np.testing.assert_array_equal(
        read_set(paths, "", "stored", image_paths=image_paths)[0].read_mask(), MASK[::-1, ::-1]
    )


@pytest.mark.parametrize("value", [1, 7, 255])
def test_a_transparent_corner_is_not_a_brush_layer(value, tmp_path):
    alpha = images.encode_mask(~CORNER)
    paths = [save_image(tmp_path / f"{n}.png", np.dstack([MASK // 255 * np.uint8(n * value), alpha])) for n in (1, 0)]
    np.testing.assert_array_equal([file.read_mask() for file in read_set(paths)], [MASK, 0 * MASK])


def test_rounding_at_a_dark_strokes_edge_is_not_a_class(tmp_path):
    alpha = cv2.GaussianBlur(MASK, (3, 3), 0)
    path = save_image(tmp_path / "a.png", np.dstack([np.where(alpha == 255, 10, 11).astype(np.uint8), alpha]))
    np.testing.assert_array_equal(read_mask(path), alpha)


def test_the_only_class_in_a_subset_is_not_taken_for_shadow(tmp_path):
    save_image(tmp_path / "masks/a.png", MASK // 255), save_image(tmp_path / "masks/b.png", np.uint8(2) * CORNER)
    image_paths = {"b": save_image(tmp_path / "b.png", SCENE.photo)}
    with pytest.raises(SiltError, match="several classes"):
        learn_labels(image_paths, tmp_path / "masks", MaskOptions(), ErrorCollector())
    assert not learn_labels(image_paths, tmp_path / "masks", MaskOptions("1"), ErrorCollector())["b"].read_mask().any()
