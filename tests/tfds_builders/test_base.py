import sys

import numpy as np
import pytest
from helpers import save_image
from raster_files import SHADOW, VALID, add_alpha, set_invalid

import silt_jax
from silt_jax.tfds_builders import Folder


def test_training_example_fills_and_ignores_invalid_pixels(tmp_path):
    for value in (0, 255):
        save_image(tmp_path / f"images/{value}.png", add_alpha(set_invalid(value)))
        save_image(tmp_path / f"masks/{value}.png", SHADOW)
    fields = {"data.images": tmp_path / "images", "data.masks": tmp_path / "masks", "image_size": 64}
    builder = Folder(silt_jax.load_config("configs/folder.py", fields))
    builder.prepare()
    dark, bright = builder.as_data_source("train")
    np.testing.assert_array_equal(dark["image"], bright["image"])
    assert (dark["ignored"] == 255 * ~VALID[0]).all()


def test_missing_array_record_is_named_in_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record", None)
    with pytest.raises(silt_jax.SiltError, match="Training needs the package array-record"):
        Folder(silt_jax.load_config("configs/demo.py"))
