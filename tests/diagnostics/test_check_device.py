import json

import jax.numpy as jnp
import numpy as np
import pytest

from silt_jax import cli
from silt_jax.diagnostics.comparison import compute_relative_error
from silt_jax.diagnostics.programs import _DETECTORS, CHECKS
from silt_jax.models.encoders import ENCODERS
from silt_jax.removal.methods import METHODS


def test_relative_error_ignores_the_mean_of_the_reference():
    assert compute_relative_error(np.array([101.0, 103.5]), np.array([101.0, 103.0])) == pytest.approx(0.5 / 2**0.5)


def test_checks_cover_every_encoder_family_and_sampler():
    assert {type(spec.create_network().encoder) for spec in _DETECTORS.values()} == set(map(type, ENCODERS.values()))
    assert {f"sampler/{name}" for name in METHODS} <= CHECKS.keys()


def test_check_device_reports_each_fault_and_passes_the_other_programs(monkeypatch, capsys):
    # The reference runs in another process, so these faults affect only the programs under test.
    monkeypatch.setattr("silt_jax.models.encoders.convnext.apply_gelu", lambda x: jnp.maximum(x, 0))
    monkeypatch.setattr("silt_jax.diagnostics.programs.tune_labels", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("silt_jax.diagnostics.programs.repair_labels", lambda *_: np.full((2, 128, 128), np.nan))
    names = ["resnet/step", "convnext/forward", "tuning", "sampler/relight"]
    status = cli.main(["check-device", "--json", "--precision", "float16", "--only", *names])
    output = capsys.readouterr()
    report = json.loads(output.out)
    checks = {check["name"]: check for check in report["checks"]}
    assert status == 1 and not report["passed"] and "3 of 5 checks" in output.err
    assert [name for name, check in checks.items() if check["passed"]] == ["resnet/step", "sampler/relight"]
    assert checks["resnet/step"]["error"] > 0 and report["environment"]["precision"] == "float16"
    assert checks["convnext/forward"]["error"] > checks["convnext/forward"]["tolerance"]
    assert "ZeroDivisionError" in checks["tuning/paper"]["exception"] and checks["tuning/anchored"]["error"] is None


def test_check_device_rejects_an_unknown_name(silt):
    assert "--only vgg matches no check" in silt("check-device", "--only", "vgg", status=1)
