"""Reads `torch.save` files without PyTorch and without executing code from the file."""

import collections
import io
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from silt_jax.errors import SiltError
from silt_jax.models.weights import Tensors, read_safetensors

MAX_BYTES = 16 * 2**30
_MAX_PICKLE_BYTES = 64 * 2**20

_STATE_DICT_KEYS = ("state_dict", "model", "model_state_dict")
_STORAGE_TYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


class _Placeholder:
    """A no-op substitute for every other class or function that a pickle references, such as an OmegaConf config."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    item_size = storage.itemsize  # NumPy checks that the view stays within the storage.
    return np.ndarray(
        shape, storage.dtype, storage.view(np.uint8), offset * item_size, [stride * item_size for stride in strides]
    )


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        super().__init__(io.BytesIO(archive.read(name)))
        self._archive, self._root = archive, name.removesuffix("data.pkl")
        self._storage_bytes: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on the result, so every result except the built-in OrderedDict is a new object.
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *args: _rebuild_tensor(*args)
            case "torch._utils", "_rebuild_parameter":
                return lambda data, *_: data
            case "torch", _ if name in _STORAGE_TYPES:
                return name
        return type("Placeholder", (_Placeholder,), {})

    def persistent_load(self, persistent_id: tuple[Any, ...]) -> np.ndarray:
        _, storage_type, key, *_ = persistent_id
        if key not in self._storage_bytes:
            self._storage_bytes[key] = self._archive.read(f"{self._root}data/{key}")
        return np.frombuffer(self._storage_bytes[key], _STORAGE_TYPES[storage_type])


def _unpickle_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        (pickle_member,) = (member for member in archive.infolist() if member.filename.endswith("/data.pkl"))
        if (
            pickle_member.file_size > _MAX_PICKLE_BYTES
            or sum(member.file_size for member in archive.infolist()) > MAX_BYTES
        ):
            raise ValueError(f"it decompresses to more than {MAX_BYTES >> 30} GiB, or its data.pkl is too large")
        return _Unpickler(archive, pickle_member.filename).load()


def read_state_dict(path: Path) -> Tensors:
    """Returns the tensors of a safetensors or `torch.save` file, at the top level or inside a training checkpoint."""
    if not path.is_file():
        raise SiltError(f"{path}: no such file. Check the path.")
    if path.suffix.lower() == ".safetensors":
        content = read_safetensors(path)
    else:
        try:
            content = _unpickle_archive(path)
        except Exception as error:  # A corrupt pickle can raise any exception.
            raise SiltError(
                f"{path}: cannot be read as a PyTorch checkpoint ({error}). Download it again. "
                "If PyTorch 1.5 or earlier wrote it, convert it to safetensors."
            ) from None
    if not isinstance(content, dict):
        raise SiltError(f"{path}: contains no state dict. Save the model's state_dict(), not the model.")
    state: Any = next((content[key] for key in _STATE_DICT_KEYS if isinstance(content.get(key), dict)), content)
    if non_tensor_keys := [str(name) for name, value in state.items() if not isinstance(value, np.ndarray)]:
        raise SiltError(
            f"{path}: the entries {', '.join(non_tensor_keys[:6])} are not tensors. Save the model's state_dict(), "
            f"at the top level or under {' or '.join(_STATE_DICT_KEYS)}."
        )
    # Removes the prefixes that DataParallel and torch.compile add.
    return {re.sub(r"^(module\.)+", "", str(name).replace("_orig_mod.", "")): value for name, value in state.items()}
