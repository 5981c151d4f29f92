"""Orbax checkpoints of host-side state, which are independent of the device topology."""

import glob
import zlib
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.mirror import Mirror
from silt_jax.host.progress import log_message

_RETAINED_CHECKPOINT_COUNT = 2  # The older checkpoint is the fallback if the newer one is corrupt.


def _compute_checksums(state: Any) -> np.ndarray:
    return np.array([zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(state)], np.uint32)


def _create_mirror(directory: epath.Path) -> Mirror:
    """Stages I/O in a temporary directory if the path, such as `run[1]`, would break Orbax's unescaped glob."""
    return Mirror(directory, force=glob.has_magic(str(directory)))


class Checkpoints:
    """The checkpoints `<step>/` in `directory`. One process saves and any may restore, without synchronization."""

    def __init__(self, directory: epath.Path) -> None:
        self._directory = directory
        process_index = jax.process_index()
        options = ocp.options.MultiprocessingOptions(
            process_index, {process_index}, barrier_sync_key_prefix=f"process{process_index}"
        )
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
        self._checkpointer = ocp.Checkpointer(handler, multiprocessing_options=options)

    def _list_steps(self) -> list[int]:
        names = [path.name for path in self._directory.iterdir()] if self._directory.exists() else []
        return sorted((int(name) for name in names if name.isdigit()), reverse=True)

    def save_state(self, step: int, state: Any) -> None:
        try:
            with (
                storage.replace_directory(self._directory / str(step)) as temporary_path,
                _create_mirror(temporary_path) as mirror,
            ):
                self._checkpointer.save(mirror.local / "state", {"state": state, "checksum": _compute_checksums(state)})
                mirror.upload_files()
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
            raise SiltError(
                f"{self._directory}: could not save step {step} ({str(error)[:300]}). Earlier checkpoints are intact. "
                "If the disk is full, free some space and run the same command."
            ) from error
        # Later steps exist only if they failed to restore. Other names are temporary directories of a killed save.
        retained_names = [str(other) for other in self._list_steps() if other <= step][:_RETAINED_CHECKPOINT_COUNT]
        for path in list(self._directory.iterdir()):
            if path.name not in retained_names and path.is_dir():
                storage.erase_directory(path)

    def restore_state(self, initial_state: Any) -> tuple[int, Any]:
        """Returns the step and state of the newest valid checkpoint, or `(0, initial_state)` if there is none."""
        for step in self._list_steps():
            path = self._directory / str(step)
            try:
                with _create_mirror(path) as mirror:
                    mirror.download_files()
                    template = {"state": initial_state, "checksum": _compute_checksums(initial_state)}
                    restored = self._checkpointer.restore(mirror.local / "state", template)
                if np.array_equal(restored["checksum"], _compute_checksums(restored["state"])):
                    return step, restored["state"]
                cause = "checksum mismatch"
            except Exception as error:  # Orbax and TensorStore raise many exception types on corrupt data.
                cause = str(error)[:200]
            log_message(
                f"{path} is corrupt ({cause}). Training restarts from an earlier step; finished rounds are kept."
            )
        return 0, initial_state
