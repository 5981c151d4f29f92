"""The table from source format to reader, and reading all the labels in a file or a directory."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.images import discovery, pairing
from silt_jax.labels.annotations import coco, label_studio, labelme, yolo
from silt_jax.labels.annotations.base import Annotation, read_bytes, read_json
from silt_jax.labels.label import Label
from silt_jax.labels.masks import MaskFile
from silt_jax.labels.soft_masks import exclude_results

_ANNOTATION_SUFFIXES = (".json", ".txt", ".xml", ".npy")  # Such a file is either read or named in a message.
_METADATA_FILES = ("classes.txt", "labelmap.txt", ".aux.xml")


class Format(NamedTuple):
    name: str
    suffix: str
    accepts: Callable[[Any], bool]  # Takes a JSON file's content, or another file's path.
    read: Callable[[list[Path], Path], list[Annotation]]  # Takes its files, and their root directory.
    has_file_per_image: bool = False
    omits_empty_files: bool = False  # Whether an image without regions needs no file.


_LABELME = Format(labelme.NAME, ".json", labelme.is_labelme, labelme.read_annotations, True)
_LABEL_STUDIO = Format(label_studio.NAME, ".json", label_studio.is_export, label_studio.read_annotations)
FORMATS = (  # In a directory that has several, the first is read.
    _LABELME,
    Format(coco.NAME, ".json", coco.is_coco, coco.read_annotations),
    _LABEL_STUDIO,
    Format(yolo.NAME, ".txt", yolo.is_label_file, yolo.read_annotations, True, omits_empty_files=True),
)


class LabelSet(NamedTuple):
    labels: Mapping[str, Label]  # By identity.
    format: Format | None = None  # None for mask images.
    default: Annotation | None = None  # Of an image that has no file, if the format omits empty files.

    def get_labels(self, identities: Collection[str], image_paths: Collection[Path] = ()) -> Mapping[str, Label]:
        """Returns `labels`, and `default` for each of `identities` that has none.

        That is an error instead if a file may be the missing one misnamed: it has regions, and is for none of
        `identities` and for no other image in the directories of `image_paths`.
        """
        if self.default is None:
            return self.labels
        _, unmatched, unused = pairing.match_identities(identities, self.labels, ignore_leading_directories=True)
        neighbors = (path for parent in {each.parent for each in image_paths} for path in parent.glob("*"))
        others = (
            discovery.exclude_files(filter(discovery.is_image, neighbors), image_paths) if unmatched and unused else []
        )
        stems = {discovery.normalize_identity(path.stem) for path in others}
        paths = (self.labels[name].path for name in unused if Path(name).name not in stems)
        orphan = next((path for path in paths if read_bytes(path).strip()), None)
        labels = dict(self.labels)
        for identity in unmatched:
            error = (
                f"{self.default}: has no file for the image {identity}, and {orphan} pairs with no image. "
                "Rename or remove that file, or add an empty one if this image has no shadow."
            )
            labels.setdefault(identity, dataclasses.replace(self.default, error=error if orphan else ""))
        return labels


def is_mask_file(path: Path) -> bool:
    """Whether `path` is to be read as an image, rather than as a directory or an annotation file."""
    return not path.is_dir() and path.suffix.lower() not in _ANNOTATION_SUFFIXES


def read_label_set(source: Path, errors: ErrorCollector, image_paths: Mapping[str, Path] = {}) -> LabelSet:
    """Reads every label in `source`, which may also contain the `image_paths` that the labels are for."""
    if source.is_file() and is_mask_file(source):
        return LabelSet({discovery.normalize_identity(source.stem): MaskFile(source)})
    if (source / "SegmentationClass").is_dir():  # CVAT's export, which has a directory of instance masks too.
        source /= "SegmentationClass"
    root, paths = (source.parent, [source]) if source.is_file() else (source, discovery.find_files(source, errors))
    other_images = discovery.exclude_files(filter(discovery.is_image, paths), image_paths.values())
    candidates = [path for path in paths if path.suffix.lower() in _ANNOTATION_SUFFIXES]
    paths_by_format, parse_errors = _group_by_format(candidates)
    format_ = next((each for each in FORMATS if each in paths_by_format), None)

    if brush_files := [path for path in other_images if label_studio.BRUSH_FILE.fullmatch(path.stem)]:
        if _LABEL_STUDIO not in paths_by_format:
            raise SiltError(f"{source}: Label Studio names these masks by task. Put its JSON export beside them.")
        format_ = _LABEL_STUDIO
    elif format_ and _has_masks(other_images, root, image_paths, paths_by_format.get(_LABELME, [])):
        format_ = None

    if format_ is None:
        if not any(map(discovery.is_image, paths)):
            cause = "is not from COCO, LabelMe, Label Studio or YOLO" if source.is_file() else "holds no masks"
            raise SiltError(next(iter(parse_errors.values()), f"{source}: {cause}. Check the path and the format."))
        mask_paths, used = exclude_results(discovery.index_by_identity(other_images, root, errors)), []
        label_set = LabelSet({identity: MaskFile(path, directory=root) for identity, path in mask_paths.items()})
    else:
        # A file that cannot be parsed is taken for one of its neighbors' format, and fails when its image needs it.
        used = paths_by_format[format_] + list(parse_errors) * (format_ is _LABELME)
        if len(used) > 1 and not format_.has_file_per_image:
            raise SiltError(f"{source}: has several {format_.name} files, such as {used[0]} and {used[1]}. Give one.")
        label_set = _index_annotations(format_.read(used + brush_files, root), format_, source, root)
    unused = sorted(path for path in set(candidates).difference(used) if not path.name.endswith(_METADATA_FILES))
    pairing.report_unused(unused, f"{source} is read as {format_.name if format_ else 'mask images'}")
    return label_set


def _group_by_format(paths: list[Path]) -> tuple[dict[Format, list[Path]], dict[Path, str]]:
    """Returns the `paths` of each format, and the error of each that is not valid JSON."""
    groups, parse_errors = collections.defaultdict(list), {}
    for path in paths:
        try:
            content = read_json(path) if (suffix := path.suffix.lower()) == ".json" else path
        except SiltError as error:
            parse_errors[path] = str(error)
            continue
        if format_ := next((each for each in FORMATS if each.suffix == suffix and each.accepts(content)), None):
            groups[format_].append(path)
    return dict(groups), parse_errors


def _has_masks(paths: list[Path], root: Path, image_paths: Mapping[str, Path], labelme_paths: list[Path]) -> bool:
    """Whether the images at `paths`, which are beside annotation files, are masks and not the annotated images."""
    if image_paths:
        return bool(
            pairing.match_identities(image_paths, discovery.index_by_identity(paths, root, ErrorCollector())).matches
        )
    return bool(paths) and set(labelme_paths).isdisjoint(path.with_suffix(".json") for path in paths)


def _index_annotations(annotations: list[Annotation], format_: Format, source: Path, root: Path) -> LabelSet:
    """Gives each annotation the classes of the whole set, so that a subset of the images reads the same."""
    declared = annotations[0].classes if annotations else ()
    classes = declared or tuple({(region.class_name, ""): None for each in annotations for region in each.regions})
    labels: dict[str, Label] = {}
    for annotation in annotations:
        path = Path(annotation.image_name.replace("\\", "/") or annotation.path.relative_to(root))
        name = path.with_suffix("") if format_.has_file_per_image or discovery.is_image(path) else path
        label = dataclasses.replace(annotation, classes=classes)
        if (other := labels.setdefault(identity := discovery.normalize_identity(name.as_posix()), label)) is not label:
            error = f"{label}: has the same name as {other}, extension aside. Keep one."
            labels[identity] = dataclasses.replace(label, error=error)
    has_default = format_.omits_empty_files and source.is_dir()
    return LabelSet(labels, format_, Annotation(source, format_.name, classes=classes) if has_default else None)
