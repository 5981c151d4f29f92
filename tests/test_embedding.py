"""Detectors and removers inside other programs: arrays, pure functions, threads, processes and ONNX."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
from helpers import save_image

import silt_jax
from silt_jax import images, scenes
from silt_jax.detection import spec as detection
from silt_jax.models import initialization
from silt_jax.removal import spec as removal

SCENE = scenes.generate(1000)
ALPHA = np.where(np.arange(160) < 150, 255, 0).astype(np.uint8)[None, :, None].repeat(120, axis=0)
ARRAYS = {
    "gray": SCENE.photo[..., 1],
    "gray with a channel axis": SCENE.photo[..., 1:2],
    "rgba": np.dstack([SCENE.photo, ALPHA]),
    "uint16": SCENE.photo * np.uint16(257),
    "12 bits, big-endian": (SCENE.photo * np.uint16(16)).astype(">u2"),
    "float32": SCENE.photo / np.float32(255),
    "float64": SCENE.photo / 255,
}


@pytest.fixture(scope="module")
def detector(run):
    return silt_jax.load_detector(run)


@pytest.fixture(scope="module")
def remover(detector):
    return silt_jax.load_remover(sampler="relight", detector=detector)


@pytest.mark.parametrize("name", ARRAYS)
def test_array_gives_the_result_of_its_file_in_its_own_layout(name, detector, remover, run, silt, tmp_path):
    array, path = ARRAYS[name], tmp_path / "a.tif"
    photometric = "minisblack" if "gray" in name else "rgb"
    tifffile.imwrite(path, array.squeeze(), photometric=photometric, extrasamples=["unassalpha"] * (name == "rgba"))
    np.testing.assert_array_equal(detector.probabilities(array), detector.probabilities(path))
    original, result = array.copy(), remover(array, SCENE.mask)
    mask_path = save_image(tmp_path / "masks/a.png", SCENE.mask)
    silt("remove", "--sampler", "relight", "--format", "same", "--masks", mask_path, "--out", tmp_path / "out", path)
    assert (result.shape, result.dtype) == (array.shape, array.dtype) and (result != array).any()
    np.testing.assert_allclose(result.squeeze(), tifffile.imread(tmp_path / "out/a.tif"), atol=1e-6)
    np.testing.assert_array_equal(array, original)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
@pytest.mark.parametrize("library", ["jax.numpy", "torch"])
def test_remover_returns_the_array_type_that_it_was_given(library, dtype, remover):
    module, white = pytest.importorskip(library), 255 if dtype == "uint8" else 1
    batch = module.asarray(np.float32(SCENE.photo[None] / (255 / white)), dtype=getattr(module, dtype))
    batch = batch.requires_grad_() if library == "torch" and white == 1 else batch
    masks, expected = module.asarray(SCENE.mask[None] > 0), remover(SCENE.photo, SCENE.mask)
    for result in (remover(batch, masks)[0], remover(batch[0], masks[0]), remover([batch[0]], masks)[0]):
        assert type(result) is type(batch) and result.dtype == batch.dtype
        np.testing.assert_allclose(np.array(result.tolist()) * (255 / white), expected, atol=4)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.float32(SCENE.photo), rf"range is \[{SCENE.photo.min()}, {SCENE.photo.max()}\]"),
        (np.linspace(-1, 1, 64).reshape(8, 8), r"range is \[-1, 1\]"),
        (SCENE.photo.transpose(2, 0, 1), r"\(3, 120, 160\)\. Move its channels"),
        (SCENE.photo.transpose(2, 0, 1)[None], r"\(3, 120, 160\)\. Move its channels"),
        (np.zeros((8, 20, 20), np.uint8), r"\[n, h, w, c\]"),
        (np.int64(SCENE.photo), "not int64"),
    ],
)
def test_array_that_is_not_an_image_is_refused_with_its_shape_or_range(array, message, detector, remover):
    for model in (detector, remover):
        with pytest.raises(ValueError, match=message):
            model(array)


def test_detector_function_gives_the_commands_probabilities_and_their_gradient(detector):
    apply_fn, variables = detector.get_apply_fn()
    pixels = np.stack([scenes.generate(seed, (32, 32)).photo for seed in range(2)])
    batch = pixels / np.float32(255)
    probabilities = jax.jit(jax.vmap(apply_fn, (None, 0)))(variables, batch[:, None])[:, 0]
    np.testing.assert_allclose(probabilities, detector.probabilities(pixels), atol=1e-5)

    compute_mean = jax.jit(jax.value_and_grad(lambda images: apply_fn(variables, images).mean()))
    _, gradient = compute_mean(batch)
    # Along the gradient's sign, no terms cancel.
    (higher, _), (lower, _) = (compute_mean(batch + step * np.sign(gradient)) for step in (1e-4, -1e-4))
    assert higher > lower and float(np.abs(gradient).sum()) == pytest.approx(float(higher - lower) / 2e-4, rel=0.15)
    with pytest.raises(ValueError, match=r"\[n, 32, 32, 3\], not \(32, 32, 3\)"):
        apply_fn(variables, batch[0])


def test_remover_function_gives_the_commands_result_and_finite_gradients():
    remover, scene = silt_jax.load_remover(), scenes.generate(1000, (256, 256))
    apply_fn, variables = remover.get_apply_fn()
    image, shadow = scene.photo / np.float32(255), scene.mask > 127

    @jax.jit
    def compute_gradient(mask):
        result, vjp_fn = jax.vjp(lambda *inputs: apply_fn(variables, *inputs)[0], image[None], mask[None])
        return result, vjp_fn(jnp.ones_like(result))

    result, (image_gradient, mask_gradient) = compute_gradient(np.float32(shadow))
    np.testing.assert_allclose(result, remover(image, shadow), atol=2e-3)
    assert np.isfinite(image_gradient).all() and np.isfinite(mask_gradient).all() and mask_gradient.any()
    result, gradients = compute_gradient(np.zeros_like(shadow, np.float32))
    np.testing.assert_allclose(result, image, atol=1e-6)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("sampler", ["relight", "repaint"])
def test_other_samplers_have_a_function_that_changes_only_the_shadow(sampler):
    prior = removal.Spec({"channels": 8, "multipliers": (1,), "attention": (), "groups": 2, "head_channels": 8}, 32)
    remover = silt_jax.Remover(prior, sampler=sampler, steps=2 if sampler == "repaint" else None)
    remover.set_weights(initialization.create_random_variables(prior.create_network(), 0))
    size, (apply_fn, variables) = remover.image_size, remover.get_apply_fn()
    mask = np.broadcast_to(np.arange(size) < size // 2, (1, size, size))
    image = np.where(mask[..., None], 0.3, np.full(3, 0.6))
    result = jax.jit(apply_fn)(variables, image, mask)
    np.testing.assert_allclose(result[:, :, -size // 4 :], 0.6, atol=1e-6)
    assert np.abs(result[:, :, : size // 4] - 0.3).mean() > 0.1


def test_functions_run_on_a_sharded_batch(run):
    program = f"""
import jax, numpy as np, silt_jax
jax.config.update("jax_num_cpu_devices", 2)
apply_fn, variables = silt_jax.load_detector({str(run)!r}).get_apply_fn()
images = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
expected = jax.jit(apply_fn)(variables, images)
for axis_type in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("batch",), (axis_type,))
    sharded = jax.device_put(images, jax.NamedSharding(mesh, jax.P("batch")))
    mapped_fn = jax.shard_map(apply_fn, mesh=mesh, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P("batch"))
    for function in (apply_fn, mapped_fn):
        actual = jax.jit(function)(variables, sharded)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        assert actual.addressable_data(0).shape == (1, 32, 32)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_concurrent_calls_give_the_results_of_sequential_ones(remover):
    photos = [scenes.generate(seed).photo for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(remover, photos)), remover(photos))


def test_pickled_model_keeps_its_options_and_shares_compiled_programs(run):
    detector = silt_jax.load_detector(run, threshold=0.9)
    first, second = (pickle.loads(pickle.dumps(detector)) for _ in range(2))
    np.testing.assert_array_equal(first(SCENE.photo), detector.probabilities(SCENE.photo) > 0.9)
    assert first.predictor is second.predictor is not detector.predictor


@pytest.mark.filterwarnings("ignore:.*fork")
def test_remover_with_its_detector_works_in_a_forked_pool(remover, tmp_path):
    photos = [scenes.generate(seed).photo for seed in range(6)]  # More tasks than a worker keeps models.
    expected = remover(photos)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        with pytest.raises(silt_jax.SiltError, match=r"missing\.png"):
            pool.apply_async(remover, [tmp_path / "missing.png"]).get(timeout=200)
        np.testing.assert_allclose(pool.map_async(remover, photos, chunksize=1).get(timeout=200), expected, atol=1)


@pytest.mark.parametrize(
    ("encoder", "options"),
    [
        ("resnext101_32x4d", {"depths": (1, 1), "widths": (64, 128)}),
        ("efficientnet_b7", {"depths": (1, 1), "widths": (8, 16)}),
        ("convnext_base", {"depths": (1, 1), "widths": (8, 16)}),
        ("pvt_v2_b0", {"depths": (1, 1), "widths": (8, 16)}),
        ("dinov2_small", {"depth": 1, "width": 64, "guided_head": True}),
    ],
)
def test_onnx_file_matches_jax_for_any_batch_size(encoder, options, silt, tmp_path):
    pytest.importorskip("jax2onnx")
    import onnxruntime

    spec, path = detection.Spec(encoder, 64, encoder_options=options), tmp_path / "a.onnx"
    variables = initialization.create_random_variables(spec.create_network(), 0)
    detection.save_model(
        tmp_path / "model", spec, jax.tree.map(lambda x: x * 1.7 if x.ndim > 1 else x + 0.1, variables)
    )
    silt("export-model", "--format", "onnx", "--model", tmp_path / "model", "--out", path)
    batch = np.stack([cv2.resize(SCENE.photo[40 * index :], (64, 64)) for index in range(3)]) / np.float32(255)
    apply_fn, variables = silt_jax.load_detector(tmp_path / "model").get_apply_fn()
    expected, session = np.asarray(jax.jit(apply_fn)(variables, batch))[:, None], onnxruntime.InferenceSession(path)
    assert np.ptp(expected) > 0.01
    for count in (1, 3):
        (actual,) = session.run(["probability"], {"image": batch[:count].transpose(0, 3, 1, 2)})
        np.testing.assert_allclose(actual, expected[:count], atol=5e-5)


def test_export_replaces_only_an_earlier_export_and_never_writes_into_the_model(run, silt, tmp_path):
    pytest.importorskip("jax2onnx")
    (path := tmp_path / "a.onnx").write_bytes(images.encode_image(SCENE.photo))
    assert "--overwrite" in silt("export-model", "--model", run, "--out", path, status=1)
    assert "never written to" in silt("export-model", "--model", run, "--out", run / "model/model.json", status=1)
    silt("export-model", "--model", run, "--out", path, "--overwrite")
    silt("export-model", "--model", run, "--out", path)
