"""Runs the notebook and the README's examples with small configs."""

import os
import re
import shlex
import shutil
import sysconfig

import nbclient
import nbformat
from helpers import ROOT, SMALL_DIFFUSION_FIELDS

from silt_jax.main import main
from silt_jax.models import initialization
from silt_jax.removal.spec import Spec, save_model

DETECTION_OVERRIDES = {"encoder": "resnet_tiny", "pretrained": False, "image_size": 32, "rounds": 1, "epochs": 20}
DETECTION_OVERRIDES |= {"learning_rate": 0.01}
DEMO_OVERRIDES = DETECTION_OVERRIDES | {"data.scenes": 12}
REMOVAL_OVERRIDES = SMALL_DIFFUSION_FIELDS | {"rounds": 1, "steps": 2, "batch_size": 8, "model.attention": ""}


def test_notebook_runs(builtin, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    notebook = nbformat.read(ROOT / "notebooks/silt_jax.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    removal_overrides = REMOVAL_OVERRIDES | {"data.scenes": 12}
    parameters.source = (
        f"DEMO_FIELDS, OWN_FIELDS, REMOVAL_FIELDS = {DEMO_OVERRIDES}, {DETECTION_OVERRIDES}, {removal_overrides}\n"
        "PRIOR, PRIOR_STEPS = None, 6"
    )
    prior = Spec({"channels": 8, "multipliers": (1,), "attention": (), "groups": 2, "head_channels": 8}, image_size=32)
    save_model(tmp_path / "models/prior", prior, initialization.create_random_variables(prior.create_network(), 0))
    (device_check,) = (cell for cell in notebook.cells if cell.id == "check")
    device_check.source = device_check.source.replace("dinov2 tuning sampler/conditional", "tuning/paper")
    nbclient.execute(notebook, cwd=tmp_path, timeout=400)
    assert "All 1 checks passed" in "".join(output.text for output in device_check.outputs)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 9
    assert sum("<iframe" in output.get("data", {}).get("text/html", "") for output in outputs) == 2
    assert len(list(tmp_path.glob("shadows/example_run/labels/final/*.png"))) == 12


def test_readme_examples_run(builtin, scenes, silt, tmp_path, monkeypatch):
    for source_name, readme_name in {"images": "photos", "masks": "masks", "targets": "shadow_free"}.items():
        shutil.copytree(scenes / "train" / source_name, tmp_path / readme_name)
    shutil.copy(scenes / "test/images/scene_012.png", tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    readme = (ROOT / "README.md").read_text().replace("\\\n", "")
    command_count = 0
    for line in re.findall(r"(?m)(?:^|&& )((?:python -m silt_jax.main|silt) (?!serve).*)", readme):
        arguments = shlex.split(line, comments=True)
        if arguments[0] == "silt":
            silt(*arguments[1:])
        else:
            overrides = (
                REMOVAL_OVERRIDES if "removal" in line else DEMO_OVERRIDES if "demo" in line else DETECTION_OVERRIDES
            )
            assert main([*arguments[3:], *(f"--config.{name}={value}" for name, value in overrides.items())]) == 0
        command_count += 1
    assert command_count == 8
    (program,) = re.findall(r"(?s)```python\n(.*?)```", readme)
    exec(program, namespace := {})
    assert namespace["mask"].shape == namespace["clean"].shape[:2] == (120, 160)
