import numpy as np
import pytest
from helpers import save_image

from silt_jax import SiltError
from silt_jax.errors import ErrorCollector
from silt_jax.labels.items import pair_directories
from silt_jax.labels.lists import format_list_line, read_list

PIXELS = np.zeros((2, 2), np.uint8)


def read_items(path):
    items = read_list(path, errors := ErrorCollector())
    errors.raise_errors()
    return items


@pytest.mark.parametrize(
    "text",
    [
        "images/a.jpg b.png masks/a.jpg b.png\nimages/c.png masks/c.png",
        "\ufeffimages/a.jpg b.png\tmasks/a.jpg b.png\r\n\r\n  images\\c.png   masks\\c.png \r\n",
        '"images/a.jpg b.png" "masks/a.jpg b.png"\n./images/c.png ./masks/c.png\n',
    ],
)
def test_list_variants_give_the_same_items(text, tmp_path):
    for name in ("images/a.jpg b.png", "masks/a.jpg b.png", "images/c.png", "masks/c.png"):
        save_image(tmp_path / name, PIXELS)
    (tmp_path / "train.txt").write_bytes(text.encode())
    assert read_items(tmp_path / "train.txt") == pair_directories(
        tmp_path / "images", tmp_path / "masks", ErrorCollector()
    )


def test_a_malformed_list_names_its_lines(tmp_path):
    (tmp_path / "train.txt").write_text("a.png\n\nb.png c.png\n")
    with pytest.raises(SiltError, match=r"(?s)line 1: 'a\.png' is not.*line 3: .*b\.png does not exist"):
        read_items(tmp_path / "train.txt")


@pytest.mark.parametrize("name", ["a b", "a.jpg copy", " a", '"a"', '["a', "a\\b", "a\nb", "a\u2028b", "caf\udce9"])
def test_a_written_line_is_read_back_for_any_name(name, tmp_path):
    paths = [save_image(tmp_path / f"{name}{ending}", PIXELS) for ending in (".jpg", "_mask.png")]
    (tmp_path / "train.txt").write_text(format_list_line(*(path.name for path in paths)))
    (item,) = read_items(tmp_path / "train.txt")
    assert [item.image, item.mask.path] == paths


def test_an_ordinary_line_is_written_as_the_authors_loader_reads_it():
    assert format_list_line("/data/a.jpg", "final/a.png") == "/data/a.jpg final/a.png\n"
