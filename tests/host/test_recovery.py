import os
import subprocess
import sys

import numpy as np
import pytest
from etils import epath

from silt_jax import SiltError
from silt_jax.host import storage
from silt_jax.labels.items import Item
from silt_jax.runtime.checkpoints import Checkpoints
from silt_jax.runtime.resumable_map import map_resumably


def test_truncated_compilation_cache_entry_is_replaced(tmp_path):
    code = """import os
from silt_jax.host import cache, process
def command():
    import jax
    for _ in range(3):
        jax.clear_caches()
        jax.jit(lambda x: x + 1)(1)
        (entry,) = cache.get_compilation_directory().iterdir()
        print(entry.stat().st_size)
        os.truncate(entry, 9)
process.run_command(command)"""
    environment = os.environ | {"SILT_CACHE_DIR": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "xla")}
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert [int(size) > 9 for size in process.stdout.split()] == [True] * 3 and "Error reading" not in process.stderr


def test_checkpoints_and_journals_are_read_under_a_path_with_brackets(tmp_path):
    directory = epath.Path(tmp_path / "run[1]")
    Checkpoints(directory / "checkpoints").save_state(3, {"weights": np.arange(2)})
    step, state = Checkpoints(directory / "checkpoints").restore_state({"weights": np.zeros(2, int)})
    assert (step, state["weights"].tolist()) == (3, [0, 1])
    rows = map_resumably(
        [Item("a", tmp_path)], lambda _: [{"value": 1}], directory / "progress", chunk=1, description=""
    )
    assert rows == [{"id": "a", "value": 1}]


def test_deeply_nested_json_is_refused_by_name(tmp_path):
    (tmp_path / "a.json").write_text("[" * 200_000 + "]" * 200_000)
    with pytest.raises(SiltError, match=r"a\.json: its JSON is nested too deeply"):
        storage.read_json(tmp_path / "a.json")
