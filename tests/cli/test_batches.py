import errno
import os
import shutil

import numpy as np
import pytest
from etils import epath
from helpers import load_image, save_image
from raster_files import IMAGE, SHADOW

import silt_jax
from silt_jax.host import storage
from silt_jax.images.polarity import check_polarity_of_sample


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        save_image(tmp_path / f"images/{name}.png", IMAGE)
        save_image(tmp_path / f"masks/{name}.png", SHADOW)


@pytest.fixture
def remove(silt):
    def run_remove(*flags, out="out", source="images", status=0):
        return silt("remove", "--sampler=relight", "--masks=masks", "--out", out, *flags, source, status=status)

    return run_remove


def get_inodes(directory="out"):
    return {entry.name: entry.inode() for entry in os.scandir(directory)}


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_rerun_recomputes_only_missing_results_and_those_with_changed_masks(remove, tmp_path):
    remove()
    before = get_inodes()
    (tmp_path / "out/a.png").rename(tmp_path / "out/.a.png.partial")  # The state after a kill.
    save_image(tmp_path / "masks/b.png", np.zeros_like(SHADOW))
    assert "Wrote 2 of 3 images to out. 1 were already up to date." in remove()
    assert get_inodes().keys() == before.keys() and get_inodes()["c.png"] == before["c.png"]
    np.testing.assert_array_equal(load_image("out/b.png"), IMAGE)


def test_rerun_recomputes_after_the_model_changes(run, silt, tmp_path):
    description = shutil.copytree(run / "model", tmp_path / "model") / "model.json"
    arguments = "detect", "--model=model", "--out=out", "images/a.png"
    silt(*arguments)
    assert "Wrote 0 of 1" in silt(*arguments)
    settings = storage.read_json(description)
    settings["protocol"]["threshold"] = 0.25
    storage.write_json(description, settings)
    assert "Wrote 1 of 1" in silt(*arguments)


def test_locked_output_directory_is_refused(remove, silt):
    with storage.lock_directory("out"):
        assert "out: another run or command" in remove(status=1)
        assert "out: another run or command" in silt("detect", "--out=out", "images", status=1)
        assert "out: another run or command" in silt("import", "weights.pt", "--out=out", status=1)
    assert not get_inodes()


def test_file_that_appears_during_the_command_is_kept(remove, monkeypatch, tmp_path):
    monkeypatch.setattr("silt_jax.devices.log_devices", lambda _: (tmp_path / "out/b.png").write_text("another"))
    assert "b.png: was created while" in remove("--overwrite", status=1)
    assert (tmp_path / "out/b.png").read_text() == "another"


@pytest.mark.parametrize(
    "command",
    [
        "detect --model=run --out=run/labels/round_0 images",
        "detect --model=run/model --out=run/new images",
        "remove --detector=run/model --out=run/model images",
        "remove --masks=run/labels/final --out=run/labels/round_0 images",
        "remove --masks=masks --out=link_to_masks images",
        "remove --masks=masks/a.png --out=masks images/a.png",
        "remove --keep=masks --out=masks/new images",
        "remove --reference=masks --out=masks images",
        "detect --out=. nested",
        "detect --out=masks linked",
        "compare run --plot=run/labels/round_0/a.png",
        "import images --out=images/model",
    ],
)
def test_no_command_writes_into_an_input(command, silt, tmp_path):
    for name in ("run/labels/round_0", "run/labels/final", "run/model", "nested/nested"):
        shutil.copytree("masks", name)
    (tmp_path / "nested/nested/a.png").rename("nested/nested/d.png")
    (tmp_path / "run/run.json").touch(), (tmp_path / "run/summary.json").touch(), (tmp_path / "linked").mkdir()
    (tmp_path / "link_to_masks").symlink_to("masks"), (tmp_path / "linked/day").symlink_to("../masks")
    before = read_tree(tmp_path)
    message = silt(*command.split(), *["--overwrite"] * command.startswith(("detect", "remove")), status=1)
    assert "never written to" in message or "among the inputs" in message
    assert read_tree(tmp_path) == before


def test_bad_files_and_failed_writes_are_named_and_do_not_stop_the_others(remove, monkeypatch, tmp_path):
    longest, too_long = "l" * 236, "t" * 250  # "_comparison.jpg" makes the second exceed 255 bytes.
    for name in (longest, too_long, "truncated"):
        shutil.copy("images/a.png", f"images/{name}.png"), shutil.copy("masks/a.png", f"masks/{name}.png")
    os.truncate("images/truncated.png", 100)
    write_bytes = type(epath.Path()).write_bytes

    def fill_disk(path, data):
        write_bytes(path, data)
        if path.name.startswith(".a.png"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(type(epath.Path()), "write_bytes", fill_disk)
    message = remove("--comparison", status=1)
    assert "out/a.png: No space left" in message and f"{too_long}_comparison.jpg" in message
    assert "truncated.png: cannot be read" in message
    expected = {name + suffix for name in ("b", "c", longest) for suffix in (".png", "_comparison.jpg")}
    assert get_inodes().keys() == expected | {f"{too_long}.png"}


def test_inverted_masks_are_refused_unless_the_polarity_is_given(remove, tmp_path):
    remove(out="expected")
    for name in "abc":
        save_image(tmp_path / f"masks/{name}.png", ~SHADOW)
    assert "3 of 3 mark the brighter region" in remove(status=1) and not (tmp_path / "out").exists()
    remove("--polarity=black"), remove("--polarity=white", out="bright")
    np.testing.assert_array_equal(load_image("out/a.png"), load_image("expected/a.png"))
    remover = silt_jax.load_remover(sampler="relight")
    with pytest.raises(silt_jax.SiltError, match="pass polarity=black"):
        remover("images/a.png", "masks/a.png")
    np.testing.assert_array_equal(
        remover("images/a.png", "masks/a.png", polarity="black"), load_image("expected/a.png")
    )


def test_polarity_sample_spans_the_set_and_skips_empty_masks():
    check_polarity_of_sample([True] * 30 + [False] * 70, lambda vote: vote, "masks", "polarity")
    for votes in ([False] * 20 + [True] * 80, [None, True] * 50):
        with pytest.raises(silt_jax.SiltError, match="of 10 mark the brighter"):
            check_polarity_of_sample(votes, lambda vote: vote, "masks", "polarity")
