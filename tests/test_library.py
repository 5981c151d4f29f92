import doctest
import inspect
import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import ROOT

import silt_jax


def test_array_functions_import_neither_tfds_nor_orbax():
    program = (
        "import sys; from silt_jax import tune_labels, distraction, repair_labels; "
        "print([name for name in ('tensorflow_datasets', 'orbax', 'torch') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_removal_imports_no_training_library():
    program = (
        "import sys, silt_jax.cli.remove; "
        "print([name for name in ('tensorflow_datasets', 'orbax', 'optax') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_scoring_does_not_import_jax():
    program = "import sys; from silt_jax.scoring import score_images, score_masks; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_detection_does_not_modify_global_state(run, scenes):
    program = f"""
import os, jax, PIL.Image, silt_jax
def get_state():
    return PIL.Image.MAX_IMAGE_PIXELS, dict(jax.config.values), [name for name in os.environ if "JAX" in name]
before = get_state()
silt_jax.load_detector({str(run)!r})({str(scenes / "test/images/scene_012.png")!r})
assert get_state()[0::2] == before[0::2] and before[1].items() <= get_state()[1].items()
assert silt_jax.removal.relight.__name__ == "relight"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_api_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/generate_api.py"))["render_page"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == expected, "Run `python docs/generate_api.py`."
    assert all(f"### `{name}`" in expected for name in PUBLIC_OBJECTS)


PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (silt_jax, silt_jax.removal, silt_jax.scoring)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_name_has_passing_doctest(name, scenes, run, tmp_path, monkeypatch):
    for link, target in {"photos": scenes / "test/images", "masks": scenes / "test/true_masks", "run": run}.items():
        (tmp_path / link).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    namespace = {"silt_jax": silt_jax, "removal": silt_jax.removal, "np": np, "jax": jax}
    examples = doctest.DocTestParser().get_doctest(PUBLIC_OBJECTS[name].__doc__, namespace, name, None, None)
    assert examples.examples and not doctest.DocTestRunner().run(examples).failed
