"""Model directories: `model.json` describes a network, and `model.safetensors` holds its weights."""

from collections.abc import Callable
from typing import Any, TypeVar

import safetensors.numpy
from etils import epath

from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.models import hub
from silt_jax.models.weights import Tensors, read_safetensors

T = TypeVar("T")

BUILTIN = "builtin"  # The `source` that selects the packaged model.
FILE_NAMES = SPEC_FILE, _WEIGHTS_FILE = "model.json", "model.safetensors"


def write_model(directory: epath.PathLike, kind: str, settings: dict[str, Any], tensors: Tensors) -> None:
    directory = epath.Path(directory)
    storage.write_bytes(directory / _WEIGHTS_FILE, safetensors.numpy.save(tensors))
    if not (directory / SPEC_FILE).exists():  # It is constant across rounds, and the user may have edited it.
        storage.write_json(
            directory / SPEC_FILE, {"format_version": storage.MODEL_FORMAT_VERSION, "kind": kind, **settings}
        )


def _is_builtin(source: epath.PathLike) -> bool:
    return source == BUILTIN and not epath.Path(source).exists()


def resolve_starting_model(source: epath.PathLike, kind: str, run_format_version: int) -> epath.PathLike:
    """A run resumes with the built-in model that it started from, on which its checkpoints depend."""
    return get_packaged_directory(f"{kind}_format_3") if run_format_version <= 3 and _is_builtin(source) else source


def get_packaged_directory(name: str) -> epath.Path:
    return epath.Path(__file__).parent / BUILTIN / name


def read_model(source: epath.PathLike, kind: str, parse: Callable[..., T]) -> tuple[T, Tensors]:
    """Returns `parse(**settings)` and the tensors of a model directory, run directory or Hugging Face repository."""
    directory = locate_model(source, kind)
    settings = storage.read_versioned(directory / SPEC_FILE, storage.MODEL_FORMAT_VERSION)
    del settings["format_version"]
    if (actual_kind := settings.pop("kind", None)) != kind:
        raise SiltError(f"{source}: contains a {actual_kind} model, but a {kind} is expected. Check the path.")
    try:
        spec = parse(**settings)
    except TypeError as error:
        raise SiltError(f"{directory / SPEC_FILE}: does not describe a {kind} ({error}). Restore the file.") from None
    return spec, read_safetensors(directory / _WEIGHTS_FILE)


def read_model_kind(source: epath.PathLike) -> str:
    """Returns "detector" or "remover"."""
    spec_path = locate_model(source, "detector") / SPEC_FILE
    return storage.read_versioned(spec_path, storage.MODEL_FORMAT_VERSION).get("kind", "")


def locate_model(source: epath.PathLike, kind: str) -> epath.Path:
    """Returns the directory that contains the `model.json` of `source`, downloading it if it is a repository."""
    if _is_builtin(source):
        return get_packaged_directory(kind)
    path = epath.Path(source).expanduser()
    for directory in (path, path / "model"):
        if (directory / SPEC_FILE).exists():
            return directory
    if path.exists():
        raise SiltError(
            f"{source}: contains no {SPEC_FILE}. Pass a model directory, or a run that has finished a round. "
            "For a PyTorch checkpoint, use `silt import` first."
        )
    if not hub.is_repository_name(source):
        raise SiltError(f"{source}: no such directory. Check the path.")
    directory = epath.Path(hub.download_directory(str(source), list(FILE_NAMES)))
    if not (directory / SPEC_FILE).exists():
        raise SiltError(f"{source}: contains no {SPEC_FILE}. For a diffusers model, use `silt import` first.")
    return directory
