import os

import fsspec
import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem
from helpers import create_tiny_config, read_results
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import silt_jax
from silt_jax.host import storage


class Bucket(MemoryFileSystem):
    """As on a real bucket, a directory exists only while it holds a file, and a file cannot be appended to."""

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + str(path).removeprefix("gs://").strip("/")

    def mkdir(self, *_, **__):
        pass

    def glob(self, path):
        return [match.lstrip("/") for match in super().glob(path)]

    def _open(self, path, mode="rb", **options):
        assert "a" not in mode
        return super()._open(path, mode, **options)


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda _: Bucket())
    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: False)
    yield epath.Path("gs://bucket")
    fsspec.filesystem("memory").store.clear()


def test_run_and_prepared_data_resume_from_a_bucket(bucket, run, scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SILT_DATA_DIR", f"{bucket}/prepared")
    for rounds in (1, 2):  # As if on two machines.
        monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path / f"cache_{rounds}"))
        silt_jax.train(create_tiny_config(scenes, rounds=rounds), f"{bucket}/run")
        monkeypatch.setattr("silt_jax.tfds_builders.ShadowBuilder._generate_examples", None)
    assert "Resuming from step 40" in capsys.readouterr().out
    storage.copy_directory(bucket / "run", tmp_path / "run")
    assert read_results(tmp_path / "run") == read_results(run)
    events = [event for path in tmp_path.glob("run/tensorboard/*") for event in EventFileLoader(str(path)).Load()]
    steps = {event.step for event in events for value in event.summary.value if value.tag == "train/loss"}
    assert steps == {20, 40, 60, 80}
    assert silt_jax.load_detector(f"{bucket}/run")(scenes / "test/images/scene_012.png").any()


def test_erase_directory_truncates_files_but_not_linked_ones(tmp_path):
    for name in ("old/deep/weights", "old/backed_up", "elsewhere"):
        storage.write_bytes(tmp_path / name, b"data")
    (tmp_path / "backup").hardlink_to(tmp_path / "old/backed_up")
    (tmp_path / "old/link").symlink_to(tmp_path / "elsewhere")
    with (tmp_path / "old/deep/weights").open("rb") as open_file:
        storage.erase_directory(epath.Path(tmp_path / "old"))
        assert os.fstat(open_file.fileno()).st_size == 0
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"backup": b"data", "elsewhere": b"data"}
