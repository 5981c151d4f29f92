import numpy as np
from helpers import save_image

from silt_jax.errors import ErrorCollector
from silt_jax.images.discovery import find_images


def test_links_are_followed_but_never_duplicate_an_image(tmp_path):
    for name in ("images/day/a.png", "card/b.png", "masks/c.png"):
        save_image(tmp_path / name, np.zeros((2, 2), np.uint8))
    for name, target in {"self": "images", "again": "images/day", "up": ".", "card": "card", "twice": "card"}.items():
        (tmp_path / "images" / name).symlink_to(tmp_path / target)
    assert list(find_images(tmp_path / "images", ErrorCollector())) == ["card/b", "day/a"]
