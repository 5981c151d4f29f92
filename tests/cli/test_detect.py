import shutil

import numpy as np
from helpers import load_image, save_image


def test_detect_continues_after_an_unreadable_file(run, scenes, silt, tmp_path):
    save_image(tmp_path / "in/day 1/a.JPG", load_image(scenes / "test/images/scene_012.png")[:33, :71])
    (tmp_path / "in/bad.jpg").write_text("not an image")
    assert "bad.jpg: is not an image" in silt(
        "detect", "--model", run, "--out", tmp_path / "out", tmp_path / "in", status=1
    )
    assert load_image(tmp_path / "out/day 1/a.png").shape == (33, 71)


def test_detect_never_writes_over_an_input(run, scenes, silt, tmp_path):
    image_path = shutil.copy(scenes / "test/images/scene_012.png", tmp_path)
    assert "would overwrite" in silt("detect", "--model", run, "--out", tmp_path, image_path, status=1)
    assert "never written to" in silt("detect", "--model", run, "--out", tmp_path / "masks", tmp_path, status=1)
    np.testing.assert_array_equal(load_image(image_path), load_image(scenes / "test/images/scene_012.png"))
