import functools
import json
import shutil

import numpy as np
import pytest
from helpers import save_image
from scipy.ndimage import gaussian_filter

import silt_jax
from silt_jax import scenes
from silt_jax.scoring import fidelity

SCENE = scenes.generate(1000)


def test_scores_by_region_have_known_values(silt, tmp_path):
    target, mask = np.full((256, 256, 3), 255, np.uint8), np.zeros((256, 256), np.uint8)
    mask[:64] = 255
    save_image(tmp_path / "targets/a_no_shadow.png", target)
    save_image(tmp_path / "results/a.png", target - mask[..., None])
    save_image(tmp_path / "masks/a.png", mask)
    arguments = "score", "images", tmp_path / "results", tmp_path / "targets", "--masks", tmp_path / "masks"
    scores = json.loads(silt(*arguments, "--json"))
    # A quarter of the pixels are black for white, which is 100 apart in CIELAB.
    assert (scores["psnr"], scores["mae"], scores["shadow"]["mae"]) == pytest.approx(
        (10 * np.log10(4), 25, 100), abs=1e-3
    )
    assert scores["non_shadow"] == pytest.approx({"psnr": 100, "ssim": 1, "mae": 0})
    shutil.copy(tmp_path / "results/a.png", tmp_path / "results/b.png")
    assert "b.png: has no partner" in silt(*arguments, status=1)


def test_scores_match_scikit_image():
    skimage = pytest.importorskip("skimage")
    pair = SCENE.photo, SCENE.shadow_free
    assert fidelity.compute_psnr(*pair) == pytest.approx(skimage.metrics.peak_signal_noise_ratio(*pair))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    assert fidelity.compute_ssim(*pair) == pytest.approx(skimage.metrics.structural_similarity(*pair, **options))
    # scikit-image does not adapt its white point, so the published Bradford matrix from D65 to D50 does.
    bradford = [
        [1.0478112, 0.0228866, -0.0501270],
        [0.0295424, 0.9904844, -0.0170491],
        [-0.0092345, 0.0150436, 0.7521316],
    ]
    colors = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    expected = skimage.color.xyz2lab(skimage.color.rgb2xyz(colors) @ np.transpose(bradford), illuminant="D50")
    np.testing.assert_allclose(fidelity.convert_to_lab(colors), expected, atol=0.05)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("trunk", ["vgg", "alex"])
def test_lpips_matches_its_package(trunk, silt, tmp_path, monkeypatch):
    lpips, torch = pytest.importorskip("lpips"), pytest.importorskip("torch")
    torch.manual_seed(0)
    # The package's own heads are in a format that PyTorch no longer loads by default.
    monkeypatch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
    reference = lpips.LPIPS(net=trunk, pnet_rand=True, verbose=False)
    state = {"features." + name.partition(".")[2]: value for name, value in reference.net.state_dict().items()}
    torch.save(state, tmp_path / "trunk.pth")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: tmp_path / "trunk.pth")
    pair = SCENE.photo[:70, :90], SCENE.shadow_free[20:90, :90]
    paths = [save_image(tmp_path / f"{n}.png", image) for n, image in enumerate(pair)]
    flags = ["--lpips"] if trunk == "vgg" else ["--alexnet", tmp_path / "trunk.pth"]
    actual = json.loads(silt("score", "images", *paths, *flags, "--full-size", "--json"))["lpips"]
    assert actual == pytest.approx(reference(*(lpips.im2tensor(image) for image in pair)).item(), rel=1e-4)


def test_papers_protocol_uses_nonzero_mask_and_volumetric_ssim(silt, tmp_path):
    x, y = SCENE.photo / 255, SCENE.shadow_free / 255
    mean_x, mean_y, xx, yy, xy = (
        gaussian_filter(each, 1.5, mode="nearest", radius=5) for each in (x, y, x * x, y * y, x * y)
    )
    luminance = (2 * mean_x * mean_y + 1e-4) / (mean_x**2 + mean_y**2 + 1e-4)
    structure = (2 * (xy - mean_x * mean_y) + 9e-4) / (xx - mean_x**2 + yy - mean_y**2 + 9e-4)
    paths = [save_image(tmp_path / f"{n}.png", each) for n, each in enumerate(SCENE[:3])]

    def get_scores(*flags):
        return json.loads(silt("score", "images", *paths[:2], "--masks", paths[2], "--json", *flags))

    assert get_scores("--protocol", "papers", "--full-size")["ssim"] == pytest.approx((luminance * structure).mean())
    assert get_scores("--protocol", "papers")["non_shadow"]["psnr"] > get_scores()["non_shadow"]["psnr"] + 1


def test_invalid_pixels_do_not_affect_image_scores(tmp_path):
    def score_with_hidden_level(level, alpha):
        result = np.full((64, 64, 4), 255, np.uint8)
        result[:, :32, :3], result[:, 32:] = 110, (level, level, level, alpha)
        target = save_image(tmp_path / "target.png", np.full((64, 64, 3), 100, np.uint8))
        return silt_jax.scoring.score_images(save_image(tmp_path / "result.png", result), target, full_size=True)

    assert score_with_hidden_level(0, alpha=0) == score_with_hidden_level(255, alpha=0)
    assert score_with_hidden_level(0, alpha=0)["mae"] == pytest.approx(score_with_hidden_level(110, alpha=255)["mae"])


def test_boundary_error_measures_a_line_on_the_contour_and_not_an_offset(silt, tmp_path):
    target, mask = np.full((64, 200, 3), 100, np.uint8), np.broadcast_to(np.arange(200) < 100, (64, 200))
    with_line = target + np.uint8(20)
    with_line[:, [10, 100]] += 60  # Only the second line is near the contour, which is scored in columns 96 to 103.
    for name, result, shadow in (("a", with_line, mask), ("no_contour", target, mask & False)):
        for directory, array in (("results", result), ("targets", target), ("masks", shadow)):
            save_image(tmp_path / directory / f"{name}.png", array)
    fine, coarse = (np.exp(-0.5 * (np.arange(-4, 4) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi)) for sigma in (1.5, 8))
    expected = 60 * np.sqrt(np.mean(np.square(fine - coarse)))
    output = silt("score", "images", tmp_path / "results", tmp_path / "targets", "--masks", tmp_path / "masks")
    assert f"2 images, boundary error {expected:.2f}" in output
