"""Pairing two sets of files by identity, and reporting the unmatched files on either side."""

import collections
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from silt_jax.errors import ErrorCollector
from silt_jax.host.progress import log_warning

T = TypeVar("T")

MASK_SUFFIXES = ("_mask",)
TARGET_SUFFIXES = ("_no_shadow", "_free")

_MAX_LISTED_NAMES = 50
_UPLOAD_HASH = re.compile(r"^[0-9a-f]{8}[-_]+")  # Label Studio prepends it to the names in its COCO and YOLO exports.
_AUXILIARY_OUTPUT = re.compile(r"(.*)_(probability|overlay|comparison|mask)")  # From `silt detect` and `silt remove`.


class Pairing(NamedTuple):
    matches: dict[str, str]  # The candidate of each identity that has exactly one.
    unmatched: dict[str, list[str]]  # Each other identity, with its ambiguous candidates, if any.
    unused: list[str]  # The candidates that are in no match.


def match_identities(
    identities: Collection[str],
    candidates: Collection[str],
    *,
    suffixes: Sequence[str] = MASK_SUFFIXES,
    ignore_leading_directories: bool = False,
) -> Pairing:
    """Matches `identities` with `candidates`, one to one. Both should be sets or mappings, for fast membership tests.

    Args:
        identities: Relative paths without extensions.
        candidates: The same, for the other side.
        suffixes: Endings that either side may have.
        ignore_leading_directories: Whether an identity without a match may take a candidate that differs from it only
            by leading directories, which annotation tools add and drop.

    Returns:
        The matches, and the remainder of both sides.
    """
    options = {}
    for identity in identities:
        stem = next((identity.removesuffix(suffix) for suffix in suffixes if identity.endswith(suffix)), identity)
        names = (stem + suffix for suffix in ("", *suffixes))
        options[identity] = [
            name for name in names if name in candidates and (name == identity or name not in identities)
        ]
    if ignore_leading_directories:
        by_file_name = collections.defaultdict(list)
        for candidate in sorted(set(candidates).difference(*options.values())):
            *directories, file_name = candidate.split("/")
            for alias in {file_name, _UPLOAD_HASH.sub("", file_name)}:
                by_file_name[alias].append((candidate, directories[::-1]))
        for identity in identities:
            *directories, file_name = identity.split("/")
            options[identity] = options[identity] or [
                candidate
                for candidate, parents in by_file_name[file_name]
                if all(map(str.__eq__, directories[::-1], parents))
            ]
    claim_counts = collections.Counter(name for names in options.values() for name in names)
    matches = {key: names[0] for key, names in options.items() if len(names) == 1 and claim_counts[names[0]] == 1}
    matched = set(matches.values())
    unused = [name for name in candidates if name not in matched and not is_auxiliary_output(name, candidates)]
    return Pairing(matches, {key: names for key, names in options.items() if key not in matches}, unused)


def is_auxiliary_output(identity: str, identities: Collection[str]) -> bool:
    """Whether `identity` is the probability map, overlay, comparison or mask of another of `identities`."""
    return bool((match := _AUXILIARY_OUTPUT.fullmatch(identity)) and match[1] in identities)


def pair_files(
    files: Mapping[str, object],
    candidates: Mapping[str, T],
    errors: ErrorCollector | None,
    *,
    source: Path,
    kind: str,
    files_source: Path | None = None,
    **match_options: Any,
) -> dict[str, T]:
    """Returns the candidate of each of `files`, and reports what is unmatched on either side.

    Args:
        files: By identity.
        candidates: The other side, by identity.
        errors: Collects an error for each unmatched file. With None, each is logged as a warning.
        source: The file or directory of the candidates.
        kind: What a candidate is to a file, such as "mask".
        files_source: The file or directory of `files`, if an unused candidate is an error too.
        **match_options: For `match_identities`.
    """
    matches, unmatched, unused = match_identities(files, candidates, **match_options)
    messages = [
        f"{files[identity]}: could pair with {' or '.join(str(candidates[name]) for name in options)}, but not one to "
        "one. Rename or remove a file."
        if options
        else f"{files[identity]}: has no {kind} in {source}. Add {identity} there, or remove this file."
        for identity, options in unmatched.items()
    ]
    if files_source:
        messages += [
            f"{candidates[name]}: has no {kind} in {files_source}. Add it there, or remove this." for name in unused
        ]
    else:
        report_unused((candidates[name] for name in unused), "no image pairs with it")
    for message in messages:
        if errors is not None:
            errors.add_error(message)
        else:
            log_warning(message)
    return {identity: candidates[name] for identity, name in matches.items()}


def report_unused(names: Iterable[object], reason: str) -> None:
    """Warns about the `names` of unused inputs, if there are any."""
    if names := list(names):
        remainder = f" and {len(names) - _MAX_LISTED_NAMES} more" * (len(names) > _MAX_LISTED_NAMES)
        log_warning(f"Not using {', '.join(map(str, names[:_MAX_LISTED_NAMES]))}{remainder}: {reason}.")
