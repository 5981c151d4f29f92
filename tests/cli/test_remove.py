import cv2
import imagecodecs
import numpy as np
import pytest
import rasterio
from helpers import load_image, save_image
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from silt_jax import images, load_detector, load_remover, scenes
from silt_jax.scoring.fidelity import compute_psnr

SCENE = scenes.generate(1000)
OUTSIDE_SUPPORT = cv2.dilate(SCENE.mask, np.ones((25, 25))) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--strength", "2"], "from 0 to 1"),
        (["--at", "1,2,3"], "A point is X,Y"),
        (["--sampler", "ddim"], "needs a model"),
        (["--eta", "1"], "has no option eta"),
        (["--threshold", "1"], "between 0 and 1"),
        (["--threshold", "0.3", "--masks", "masks"], "which --masks replaces"),
    ],
)
def test_invalid_options_are_refused(flags, message, silt, tmp_path):
    assert message in silt(
        "remove", *flags, "--out", tmp_path / "out", save_image(tmp_path / "a.png", SCENE.photo), status=1
    )


@pytest.fixture
def remove(silt, tmp_path):
    """Runs `silt remove` with the scene's mask and the output directory `out`."""
    mask = save_image(tmp_path / "masks/mask.png", SCENE.mask)
    return lambda *flags, **options: silt("remove", "--masks", mask, "--out", tmp_path / "out", *flags, **options)


def assert_relit(result, image, white):
    np.testing.assert_array_equal(result[OUTSIDE_SUPPORT], image[OUTSIDE_SUPPORT])
    np.testing.assert_array_equal(result[..., 3:], image[..., 3:])
    assert compute_psnr(images.to_bytes(result[..., :3], white=white), SCENE.shadow_free) > 30


def test_result_keeps_16_bits_and_alpha(remove, tmp_path):
    noise = np.random.default_rng(0).integers(0, 200, (120, 160, 4), np.uint16)
    image = np.dstack([SCENE.photo * np.uint16(256), SCENE.mask]) + noise
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(image))
    remove(tmp_path / "a.png")
    assert_relit(imagecodecs.png_decode((tmp_path / "out/a.png").read_bytes()), image, 65535)


@pytest.mark.parametrize(
    ("name", "output_format"), [("a.JPG", "png"), ("a.JPG", "same"), ("a.tiff", "same"), ("a.tiff", "png")]
)
def test_result_keeps_exif_resolution_and_profile(name, output_format, remove, tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x0110: "A camera", 0x8825: {1: "N"}})
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    path = save_image(tmp_path / name, np.rot90(SCENE.photo), exif=exif.tobytes(), dpi=(300, 300), icc_profile=profile)
    for _ in range(2):
        remove("--format", output_format, path)
    with (
        Image.open(tmp_path / "out" / (name if output_format == "same" else "a.png")) as result,
        Image.open(path) as image,
    ):
        assert result.format == (image.format if output_format == "same" else "PNG")
        assert ImageOps.exif_transpose(result).size == (160, 120) and result.info["icc_profile"] == profile
        assert (result.getexif()[0x0110], result.getexif().get_ifd(0x8825)[1]) == ("A camera", "N")
        assert result.info["dpi"] == pytest.approx((300, 300), abs=0.1)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_geotiff_result_keeps_its_georeference_and_nodata(remove, run, silt, tmp_path):
    image = np.dstack([SCENE.photo, SCENE.mask]) * np.uint16(8)
    image[:3, :3] = 65535
    georeference = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 5e6)}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 160, 120, 4, dtype="uint16", nodata=65535, **georeference
    ) as file:
        file.write(image.transpose(2, 0, 1))
    remove(tmp_path / "a.tif")
    silt("detect", "--model", run, "--out", tmp_path / "detected", tmp_path / "a.tif")
    with rasterio.open(tmp_path / "out/a.tif") as result, rasterio.open(tmp_path / "detected/a.tif") as detected:
        assert (result.crs, result.transform, result.nodata) == (*georeference.values(), 65535)
        assert (detected.crs, detected.transform, detected.nodata, detected.count) == (*georeference.values(), None, 1)
        assert_relit(result.read().transpose(1, 2, 0), image, 2040)


def test_only_unedited_results_of_the_same_command_are_replaced(remove, run, silt, tmp_path):
    image, result = save_image(tmp_path / "card/a.png", SCENE.photo), tmp_path / "out/a.png"

    def assert_overwrite_required(*flags):
        before = result.read_bytes()
        assert "--overwrite" in remove(*flags, image, status=1) and result.read_bytes() == before
        remove(*flags, "--overwrite", image)
        assert result.read_bytes() != before

    silt("detect", "--model", run, "--out", tmp_path / "out", image)
    assert_overwrite_required()
    remove("--comparison", image)
    Image.open(result).verify()
    save_image(image, SCENE.photo // 2)  # Another image with the same name.
    assert_overwrite_required()
    with Image.open(result) as edited:  # Simulates an editor that keeps the metadata.
        (text := PngImagePlugin.PngInfo()).add_text("Software", edited.text["Software"])
        save_image(result, edited.rotate(5), pnginfo=text)
    assert_overwrite_required()
    assert_overwrite_required("--strength", 0.5)


def test_selection_strength_and_keep_mask_agree_between_the_command_and_python(silt, tmp_path):
    mask = np.zeros((120, 160), np.uint8)
    mask[20:60, 10:50] = mask[60:100, 100:150] = 255
    image = np.dstack([np.where(mask, 80, 160).astype(np.uint8)] * 3)
    paths = [
        save_image(tmp_path / f"{n}.png", array) for n, array in enumerate([mask, mask * (np.arange(160) < 80), image])
    ]

    def get_shadow_centers(*flags, **options):
        silt(
            "remove",
            "--masks",
            paths[0],
            "--out",
            tmp_path / "out",
            "--overwrite",
            "--sampler=relight",
            *flags,
            paths[2],
        )
        result = load_image(tmp_path / "out/2.png")
        np.testing.assert_array_equal(result, load_remover(sampler="relight")(image, mask, **options))
        return pytest.approx(result[[40, 80], [30, 125], 0].tolist(), abs=2)

    assert get_shadow_centers() == [160, 160]
    assert get_shadow_centers("--strength", 0.5, strength=0.5) == [120, 120]
    assert get_shadow_centers("--at", "30,40", at=(30, 40)) == [160, 80]
    assert get_shadow_centers("--box", "90,50,110,70", box=(90, 50, 110, 70)) == [80, 160]
    assert get_shadow_centers("--keep", paths[1], keep=paths[1]) == [80, 160]
    arguments = "remove", "--masks", paths[0], "--out", tmp_path / "none", "--at", "80,10", paths[2]
    assert "2.png: at=(80, 10) selects no shadow pixels" in silt(*arguments, status=1)


def test_saved_mask_reproduces_the_result_as_a_file_in_a_directory_and_in_python(run, silt, tmp_path):
    # At this size, the windows depend on the smallest window size that the mask stores.
    image = save_image(tmp_path / "images/a.png", cv2.resize(SCENE.photo, (1400, 120)))
    flags = "--detector", run, "--threshold", 0.3, "--save-mask"
    silt("remove", *flags, "--out", tmp_path / "first", image)
    expected, mask = load_image(tmp_path / "first/a.png"), load_image(tmp_path / "first/a_mask.png")
    probability = load_detector(run).probabilities(image)
    assert len(np.unique(mask)) > 2 and mask[probability > 0.31].min() > 127 >= mask[probability < 0.29].max()
    silt("remove", "--masks", tmp_path / "first", "--out", tmp_path / "second", image)
    np.testing.assert_array_equal(load_image(tmp_path / "second/a.png"), expected)
    remover = load_remover(detector=run, threshold=0.3)
    np.testing.assert_array_equal(remover(image), expected)
    np.testing.assert_array_equal(remover(image, tmp_path / "first/a_mask.png"), expected)
    assert (remover(image, mask) != expected).any()  # Without the file's marker, it is a painted mask.
