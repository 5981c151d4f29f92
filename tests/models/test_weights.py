import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from silt_jax import SiltError
from silt_jax.models import initialization, weights
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.torch_file import read_state_dict


def test_conversion_reports_missing_unexpected_and_mismatched_tensors():
    template = {"params": {"a": {"weight": np.zeros((2, 3)), "bias": np.zeros(3)}}}
    with pytest.raises(SiltError, match=r"1 missing \(a\.bias\); 1 unexpected \(b\); 1 of the wrong shape"):
        weights.convert_from_tensors({"a.weight": np.zeros((2, 3)), "b": np.zeros(1)}, template, source="file")


def test_download_error_names_the_url_and_a_working_manual_path(monkeypatch, tmp_path):
    monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path))

    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with pytest.raises(SiltError, match=r"fetch https://huggingface.co/timm/.*/resolve/4610ca") as raised:
        initialization.load_pretrained_tensors(ENCODERS["dinov2_small"])
    manual_path = Path(re.search("save it as (.*)[.]$", str(raised.value))[1])
    manual_path.parent.mkdir(parents=True)
    safetensors.numpy.save_file({"manual_copy": np.ones(1)}, manual_path)
    assert list(initialization.load_pretrained_tensors(ENCODERS["dinov2_small"])) == ["manual_copy"]


def test_read_state_dict_does_not_execute_pickled_code(tmp_path):
    torch = pytest.importorskip("torch")

    class Config:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),), {"state": 1}, iter([1]), iter([("key", 2)])

    matrix = torch.arange(24.0).reshape(4, 6)
    state = {"module.view": matrix[1:, ::2].T, "half": matrix.bfloat16(), "count": torch.tensor(3)}
    torch.save({"state_dict": state, "configs": Config()}, tmp_path / "model.pth")
    actual = read_state_dict(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()
    for name, value in state.items():
        np.testing.assert_array_equal(actual[name.removeprefix("module.")].astype(float), value.float())

    torch.save({"model": {"_orig_mod.module.a": matrix}, "epoch": 3}, tmp_path / "compiled.pth")
    assert list(read_state_dict(tmp_path / "compiled.pth")) == ["a"]
    torch.save({"net": {"a": matrix}, "epoch": 3}, tmp_path / "other.pth")
    with pytest.raises(SiltError, match="the entries net, epoch are not tensors"):
        read_state_dict(tmp_path / "other.pth")
