import json

import numpy as np
import pytest
from helpers import save_image

from silt_jax.scoring import ber


def test_ber_pools_pixels_at_the_truths_size(silt, tmp_path):
    save_image(tmp_path / "truth/a.png", np.array([[255, 255, 200, 128], [9, 0, 0, 0]], np.uint8))
    save_image(tmp_path / "predicted/a.png", np.array([[1, 1, 1, 0], [1, 1, 0, 0]], np.uint8))
    save_image(tmp_path / "truth/b.png", np.zeros((2, 4), np.uint8))
    save_image(tmp_path / "predicted/b_mask.png", np.array([[255, 0]] * 2, np.uint8))
    arguments = "score", "masks", tmp_path / "predicted", tmp_path / "truth", "--json"
    # 1 of 4 shadow pixels and 6 of 12 lit pixels are wrong. With the 9 as shadow, 1 of 5 and 5 of 11.
    assert json.loads(silt(*arguments)).items() >= {"ber": 37.5, "ber_shadow": 25, "ber_non_shadow": 50}.items()
    assert json.loads(silt(*arguments, "--protocol", "silt"))["ber"] == pytest.approx(50 * (1 / 5 + 5 / 11))
    (tmp_path / "predicted/a.png").rename(tmp_path / "predicted/c.png")
    assert silt(*arguments, status=1).count("has no partner") == 2


def test_counts_stay_exact_past_32_bits():
    counts = ber.count_pixels(np.ones((2048, 2048), bool), np.full((2048, 2048), 255, np.uint8))
    assert ber.sum_counts([counts] * 1025 + [ber.Counts(tp=1)]).tp == 2**32 + 2**22 + 1
    assert ber.compute_error_rates(counts) == {"ber": None, "ber_shadow": 0, "ber_non_shadow": None}
