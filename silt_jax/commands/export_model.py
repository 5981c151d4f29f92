"""The work of `silt export-model`: writes a detector or a remover as an ONNX file."""

import functools
from pathlib import Path

from silt_jax.commands.models import Models
from silt_jax.errors import OverwriteError, SiltError
from silt_jax.host import storage
from silt_jax.host.progress import log_message
from silt_jax.models import onnx_export, store

BUILTIN_NAMES = {"builtin": "detector", "builtin-detector": "detector", "builtin-remover": "remover"}

_HEADER_SIZE = 64  # An ONNX file names its producer within this many bytes.


def export_model(source: str, *, out: Path, encoder: str | None, network: str | None, overwrite: bool) -> None:
    """`source` is a model, or one of `BUILTIN_NAMES`. Without `overwrite`, only an earlier export is replaced."""
    if source in BUILTIN_NAMES and not Path(source).exists():
        source = str(store.get_packaged_directory(BUILTIN_NAMES[source]))
    storage.check_outside_inputs([out], [Path(source).expanduser()], "--out")
    if out.is_dir():
        raise SiltError(f"--out {out}: is a directory. Pass a file name, such as {out / 'model.onnx'}.")
    if out.exists() and not overwrite:
        with out.open("rb") as file:
            if onnx_export.PRODUCER_NAME.encode() not in file.read(_HEADER_SIZE):
                raise OverwriteError(f"--out {out}: is not an earlier export. Use another name, or --overwrite.", out)
    if (kind := store.read_model_kind(source)) == "detector":
        data = _convert_detector(Models(detector=source, encoder=encoder))
    else:
        data = _convert_remover(Models(remover=source, network=network))
    storage.write_bytes(out, data)
    log_message(f"Wrote the {kind} to {out}.")


def _convert_detector(models: Models) -> bytes:
    detector = models.get_detector(None)
    apply_fn, variables = detector.get_apply_fn(precision="float32")
    function = functools.partial(apply_fn, variables)
    metadata = {"threshold": detector.get_protocol().threshold}
    return onnx_export.convert_to_onnx(function, {"image": 3}, "probability", detector.image_size, metadata)


def _convert_remover(models: Models) -> bytes:
    remover = models.get_remover()
    if remover.sampler != "conditional":
        raise SiltError(f"{models.remover_path}: is a diffusion prior. Only detectors and removers can be exported.")
    apply_fn, variables = remover.get_apply_fn(precision="float32")
    function = functools.partial(apply_fn, variables)
    return onnx_export.convert_to_onnx(function, {"image": 3, "mask": 1}, "result", remover.image_size, {})
