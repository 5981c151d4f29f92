"""The models that a command or a server was started with. Each is loaded once, on first use."""

import functools
import pkgutil
import runpy
import zlib
from pathlib import Path
from typing import Any

from silt_jax.detection.detector import Detector, load_detector
from silt_jax.errors import SiltError
from silt_jax.models import store
from silt_jax.removal.remover import Remover, load_remover

_MAX_CACHED_VARIANTS = 4  # Each set of options has its own compiled programs.


class Models:
    """A remover and a detector, each a directory or a Hugging Face repository, and by default the built-in one.

    Args:
        remover: The value of `--model` in `silt remove`.
        detector: The value of `--detector`, or of `--model` in `silt detect`.
        encoder: The detector's custom encoder, as `FILE.py:NAME` or `package.module:NAME`.
        network: The remover's custom network, in the same form.
        sampler: The sampler of a remover for which none is requested.
    """

    def __init__(
        self,
        *,
        remover: str | None = None,
        detector: str | None = None,
        encoder: str | None = None,
        network: str | None = None,
        sampler: str | None = None,
    ) -> None:
        self.remover_path, self.detector_path = (Path(source) if source else None for source in (remover, detector))
        self._remover, self._detector, self.sampler = remover, detector, sampler
        self._encoder, self._network = encoder, network
        self.get_detector = functools.lru_cache(_MAX_CACHED_VARIANTS)(self._create_detector)
        self._get_remover = functools.lru_cache(_MAX_CACHED_VARIANTS)(self._create_remover)

    @property
    def local_paths(self) -> list[Path]:
        """The paths that the models may name, which are inputs."""
        return [path.expanduser() for path in (self.remover_path, self.detector_path) if path]

    @functools.cached_property
    def _default_detector(self) -> Detector:
        return load_detector(self._detector, encoder=_import_module(self._encoder, "--encoder"))

    def _create_detector(self, tile_size: int | None) -> Detector:
        return Detector(self._default_detector.predictor, tile_size=tile_size)

    def get_remover(self, sampler: str | None = None, **options: Any) -> Remover:
        """Returns the remover with the sampler's `options`, of which those that are None keep their defaults."""
        given = {name: value for name, value in sorted(options.items()) if value is not None}
        return self._get_remover(sampler or self.sampler, **given)

    def _create_remover(self, sampler: str | None, **options: Any) -> Remover:
        detector = self._default_detector if self._detector else None
        network = _import_module(self._network, "--network")
        return load_remover(self._remover, detector=detector, network=network, sampler=sampler, **options)

    @functools.cached_property
    def remover_checksums(self) -> list[int]:
        return _hash_files(_locate_files(self._remover, "remover", self._network))

    @functools.cached_property
    def detector_checksums(self) -> list[int]:
        return _hash_files(_locate_files(self._detector, "detector", self._encoder))


def _import_module(name: str | None, option: str) -> Any:
    """Imports the user's Flax module, which runs its code."""
    if name is None:
        return None
    source, _, attribute = name.rpartition(":")
    try:
        return runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
    except (AttributeError, ImportError, KeyError, ValueError) as error:
        raise SiltError(f"{option} {name}: cannot be loaded ({error!r}). Give FILE.py:NAME or MODULE:NAME.") from None


def _locate_files(source: str | None, kind: str, module_name: str | None) -> list[Any]:
    directory = store.locate_model(source or store.get_packaged_directory(kind), kind)
    module_file = (module_name or "").rpartition(":")[0]
    return [directory / name for name in store.FILE_NAMES] + [Path(module_file)] * module_file.endswith(".py")


def _hash_files(paths: list[Any]) -> list[int]:
    checksums = []
    for path in paths:
        with path.open("rb") as file:
            checksums += [zlib.crc32(block) for block in iter(lambda: file.read(2**24), b"")]
    return checksums
