import subprocess
import sys

import pytest

from silt_jax import SiltError
from silt_jax.host import storage


def test_lock_excludes_other_processes_until_its_holder_is_killed(tmp_path):
    code = "import sys, silt_jax.host.storage as s\nwith s.lock_directory(sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "out"], **pipes) as holder:
        holder.stdout.readline()
        for _ in range(2):  # A refused attempt must not remove the holder's lock file.
            with (
                pytest.raises(SiltError, match="out: another run or command"),
                storage.lock_directory(tmp_path / "out"),
            ):
                pass
        holder.kill()
    with storage.lock_directory(tmp_path / "out"):
        (tmp_path / "out/result").touch()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["result"]


def test_lock_removes_only_the_empty_directories_that_it_created(tmp_path):
    (tmp_path / "existing").mkdir()
    with pytest.raises(KeyError), storage.lock_directory(tmp_path / "existing/new/out"):
        raise KeyError
    assert list(tmp_path.rglob("*")) == [tmp_path / "existing"]


def test_lock_names_a_path_that_is_a_file(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(SiltError, match="out: is not a writable directory"), storage.lock_directory(tmp_path / "out"):
        pass
