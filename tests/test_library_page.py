"""Runs the examples of docs/library.md with the built-in models."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, load_image

from silt_jax import images

PAGE = (ROOT / "docs/library.md").read_text()
ARRAYS, DATA_LOADER, PURE_FUNCTION, ONNX_RUNTIME = re.findall(r"(?s)```python\n(.*?)```", PAGE)


@pytest.fixture(scope="module")
def namespace(builtin, scenes, tmp_path_factory):
    directory, variables = tmp_path_factory.mktemp("library"), {"__name__": "page"}
    shutil.copy(scenes / "test/images/scene_012.png", directory / "photo.jpg")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        exec(ARRAYS, variables)
        yield variables


def test_array_and_pure_function_examples_remove_the_shadow(namespace, scenes):
    exec(PURE_FUNCTION, namespace)
    target = load_image(scenes / "test/targets/scene_012.png") / 255
    input_error = np.abs(namespace["pixels"] - target).mean()
    assert namespace["clean"].dtype == np.float32 and np.abs(namespace["clean"] - target).mean() < input_error / 4
    assert (
        np.abs(images.resize_image(np.asarray(namespace["results"][0]), target.shape) - target).mean() < input_error / 3
    )


def test_data_loader_example_runs_in_a_fork(namespace):
    pytest.importorskip("torch")
    exec(DATA_LOADER, namespace)
    np.testing.assert_allclose(namespace["batch"][0], namespace["remover"]("photo.jpg"), atol=1)


def test_onnx_examples_match_jax_without_importing_it(namespace, silt):
    pytest.importorskip("jax2onnx")
    import jax
    import onnxruntime

    for line in re.findall(r"(?m)^silt (export-model .*)", PAGE):
        silt(*shlex.split(line, comments=True))
    epilogue = "import sys; assert 'jax' not in sys.modules; np.save('mask.npy', onnx_mask)"
    subprocess.run([sys.executable, "-c", ONNX_RUNTIME + epilogue], check=True)
    assert (np.load("mask.npy") != namespace["mask"]).mean() < 0.01 < namespace["mask"].mean()

    image, mask = (images.resize_image(np.float32(namespace[name]), (256, 256))[None] for name in ("pixels", "mask"))
    apply_fn, variables = namespace["remover"].get_apply_fn(precision="float32")
    inputs = {"image": image.transpose(0, 3, 1, 2).repeat(2, axis=0), "mask": np.stack([mask, 0 * mask])}
    (results,) = onnxruntime.InferenceSession("remover.onnx").run(["result"], inputs)
    expected = np.concatenate([jax.jit(apply_fn)(variables, image, mask), image])
    np.testing.assert_allclose(results.transpose(0, 2, 3, 1), expected, atol=2e-3)
