from pathlib import Path

import numpy as np
import pytest

from silt_jax import SiltError, load_config
from silt_jax.config import flatten_config, validate_config
from silt_jax.configs.paper import VARIANTS
from silt_jax.main import main


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=configs/demo.py", "--config.epoch=3"], "Did you mean epochs?"),
        (["--config=configs/demo.py", "--config.epochs", "many"], "must be an integer"),
        (["--config=configs/demo.py", "--config.image_size=100"], "a multiple of 32"),
        (["--config=configs/demo.py", "--config.tuning.r_corr=nan"], "from 0 to 1"),
        (["--config=configs/demo.py", "--config.encoder=vgg"], "Choose from"),
        (["--config=configs/demo.py", "--config.recipe=mine"], "no recipe 'mine'"),
        (["--config=configs/folder.py", "--config.task=prior"], "Use configs/ddpm.py"),
        (["--config=configs/folder.py", "--config.task=removal"], "Use configs/removal.py"),
        (["--config=configs/ddpm.py", "--config.task=detection"], "Use configs/folder.py"),
        (["--config=configs/demo.py:st"], "has no variants"),
        (["--config=configs/sbu.py:fusion"], "st_fusion"),
        (["--config=configs/nothing.py"], "is not a Python file"),
        (["--config=configs/removal.py:demo", "--config.model.multipliers=1,1,1,1,1,1"], "a multiple of 128"),
    ],
)
def test_invalid_config_fails_before_creating_workdir(flags, message, tmp_path, capsys):
    assert main([*flags, f"--workdir={tmp_path / 'run'}"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_unknown_field_in_config_file_fails(tmp_path, capsys):
    lines = ["from silt_jax.configs import base", "def get_config():", " c = base.get_config()", " c.data.mask = 'x'"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    assert main([f"--config={tmp_path / 'mine.py'}"]) == 1
    assert "mask" in capsys.readouterr().err


def test_sbu_config_matches_paper_hyperparameters():
    config = load_config("configs/sbu.py")
    assert (config.encoder, config.rounds, config.epochs, config.batch_size) == ("pvt_v2_b5", 7, 20, 6)
    assert (config.recipe, config.image_size, config.shadow_weight) == ("paper", 512, 0.7)


def test_table_3_variants_are_valid_and_distinct():
    configs = [load_config(f"configs/sbu.py:{variant}") for variant in VARIANTS]
    for config in configs:
        validate_config(config)
    assert len({config.to_json() for config in configs}) == 8


def test_overrides_convert_and_validate_python_values():
    fields = {"data.masks": None, "data.images": Path("a b"), "learning_rate": None, "pretrained": False}
    config = load_config("configs/demo.py", fields | {"rounds": np.int64(2)})
    assert [flatten_config(config)[name] for name in (*fields, "rounds")] == ["", "a b", None, False, 2]
    assert load_config("configs/ddpm.py", {"model.multipliers": [1, 2]}).model.multipliers == (1, 2)
    for field, value in {"rounds": 2.5, "seed": None, "batch_size": True, "data.images": 3}.items():
        with pytest.raises(SiltError, match=f"{field} must be"):
            load_config("configs/demo.py", {field: value})
