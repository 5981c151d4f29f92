"""The work of `silt export`: writes masks for an annotation tool, or in their original format."""

import filecmp
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector, OverwriteError, SiltError
from silt_jax.host import storage
from silt_jax.images import discovery, mask_decoding
from silt_jax.images.reading import read_header
from silt_jax.labels.export import WRITERS
from silt_jax.labels.export.edits import Files
from silt_jax.labels.items import Item, attach_encoding, pair_directories
from silt_jax.labels.label import Label, MaskOptions
from silt_jax.labels.masks import MaskFile
from silt_jax.labels.sets import find_labels, learn_labels

_INPUT_FIELD_ENDINGS = ("images", "masks", "targets", "unlabelled", "non_shadow")  # Of a run's `data` fields.


class Export:
    """The masks of `source`, a run or any masks, paired with their images and with the labels that they replace.

    Attributes:
        errors: Those of single images, which do not stop the others.
    """

    def __init__(
        self,
        source: Path,
        format_name: str,
        *,
        image_directory: Path | None = None,
        masks: Path | None = None,
        shadow_class: str = "",
        mask_orientation: str = "",
    ) -> None:
        errors, is_run = ErrorCollector(), (source / "run.json").is_file()
        if image_directory:
            items = pair_directories(image_directory, masks, errors)
            items = input_items = attach_encoding(items, MaskOptions(shadow_class, mask_orientation), errors)
        elif is_run and not masks:
            from silt_jax.runtime.run_directory import read_recorded_sources  # It imports TFDS, which takes seconds.

            sources = read_recorded_sources(source)
            items = sources.train + sources.unlabelled
            input_items = [*items, *sources.validation, *sources.test]
        else:
            raise SiltError(
                f"{masks or source}: masks need their images, unless they are a run's own. Pass --photos too."
            )
        image_paths = {item.id: item.image for item in items}
        new_labels: Mapping[str, Label]
        if is_run:
            labels = find_labels(image_paths, source / "labels/final", errors, is_optional=True)
            new_labels = {identity: _SavedMask(label.path) for identity, label in labels.items()}
        else:
            image_paths = discovery.exclude_masks(image_paths, source) if source.is_dir() else image_paths
            # With --masks, the options describe those. `silt detect` writes upright masks.
            options = MaskOptions("", "upright") if masks else MaskOptions(shadow_class, mask_orientation or "upright")
            new_labels = learn_labels(image_paths, source, options, errors, is_optional=True)
        if not (exported := [item for item in items if item.id in new_labels]):
            errors.add_error(f"{source}: has no mask with the name of any image. Check the paths.")
            errors.raise_errors()
        arguments = [*filter(None, (source, image_directory, masks)), *(_read_run_inputs(source) if is_run else ())]
        self.errors, self._write_fn, self._items, self._new_labels = errors, WRITERS[format_name], exported, new_labels
        self._inputs = _list_inputs(arguments, input_items, new_labels)

    def _read_mask(self, item: Item) -> np.ndarray:
        return images.is_shadow(self._new_labels[item.id].read_mask(read_header(item.image).upright_shape))

    def write_directory(self, out: Path, *, overwrite: bool) -> str:
        """Writes the files to `out`, and returns a summary."""
        storage.check_outside_inputs([out], self._inputs, "--out")
        with storage.lock_directory(out):
            files = self._write_fn(self._items, self._read_mask, out, self.errors)
            paths = _write_files(files, out, self._inputs, self.errors, overwrite=overwrite)
        count = f"{len(self._items)} images" if not self.errors.messages else "the images that have no error"
        return f"Wrote the masks of {count} to {paths[0] if len(paths) == 1 else out}."

    def generate_files(self) -> Files:
        """Yields files that have no destination yet. Their image paths assume that they are put beside the images."""
        image_root = Path(os.path.commonpath([item.image.absolute().parent for item in self._items]))
        return self._write_fn(self._items, self._read_mask, image_root, self.errors)


class _SavedMask(MaskFile):
    """A run's final mask, read as the run itself reads it."""

    def _read_shadow(self, image_shape: images.Shape | None) -> images.Mask:
        return mask_decoding.read_saved_mask(self.path, self.path.read_bytes())


def _read_run_inputs(source: Path) -> list[Path]:
    """Returns the data paths of the run at `source`, including those of its test and validation sets."""
    record = storage.read_versioned(source / "run.json", storage.RUN_FORMAT_VERSION)
    values = (value for name, value in record.get("config", {}).items() if name.endswith(_INPUT_FIELD_ENDINGS))
    return [
        Path(record.get("directory", "."), Path(value).expanduser())
        for value in values
        if value and isinstance(value, str)
    ]


def _list_inputs(arguments: list[Path], items: list[Item], new_labels: Mapping[str, Label]) -> list[Path]:
    """Returns the input files and directories, including the symbolic links within the directories."""
    inputs = set(arguments)
    for argument in arguments:
        for parent, directories, files in os.walk(argument):
            inputs.update(path for name in directories + files if (path := Path(parent, name)).is_symlink())
    for item in items:
        labels = list(filter(None, (item.mask, new_labels.get(item.id))))
        inputs.update([item.image], *(label.files for label in labels))
        if isinstance(item.mask, MaskFile):  # A list or a public set names no directory.
            inputs.update((item.image.parent, item.mask.path.parent))
    return sorted(inputs)


def _write_files(
    files: Files, output_directory: Path, inputs: list[Path], errors: ErrorCollector, *, overwrite: bool
) -> list[Path]:
    """Writes none of `files` if one would replace an input or, without `overwrite`, a file that differs."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        staged: dict[Path, Path] = {}
        for index, (name, data) in enumerate(files):
            storage.write_bytes(staged.setdefault(output_directory / name, Path(temporary_directory, str(index))), data)
        storage.check_outside_inputs({path.parent for path in staged}, inputs, "--out")
        resolved_inputs = set(map(os.path.realpath, inputs))
        for path in (path for path in staged if os.path.lexists(path)):
            if os.path.realpath(path) in resolved_inputs:
                raise SiltError(f"--out {output_directory} would overwrite the input {path}. Use another directory.")
            if not (overwrite or filecmp.cmp(path, staged[path], shallow=False)):
                raise OverwriteError(
                    f"--out {output_directory} would replace {path}. Use another, or pass --overwrite.", path
                )
        for path, temporary_path in staged.items():
            try:
                storage.write_bytes(path, temporary_path.read_bytes())
            except OSError as error:
                errors.add_error(
                    f"{path}: {error.strerror}, so it was not written. Correct that, and run the same command."
                )
    return list(staged)
