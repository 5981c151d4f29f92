"""Per-parameter learning rate factors, from rules such as `encoder=0.1,encoder.conv1=0`."""

import fnmatch
import math
from collections.abc import Iterable

from silt_jax.errors import SiltError

ParameterPath = tuple[str, ...]


def resolve_rate_factors(rules: str, paths: Iterable[ParameterPath]) -> dict[ParameterPath, float]:
    """Returns each path's factor, 1 by default.

    A rule's pattern matches a parameter or an enclosing layer, with `*` as a wildcard. The last matching rule applies.
    """
    factors = dict.fromkeys(paths, 1.0)
    for rule in filter(None, map(str.strip, rules.split(","))):
        pattern, factor = _parse_rule(rule)
        matching_paths = [path for path in factors if _is_match(".".join(path), pattern)]
        if not matching_paths:
            examples = ", ".join(".".join(path) for path in list(factors)[:: max(1, len(factors) // 4)])
            raise SiltError(f"config.rates: no parameter matches {pattern}. Use names such as {examples}.")
        factors |= dict.fromkeys(matching_paths, factor)
    if not any(factors.values()):
        raise SiltError("config.rates freezes every parameter. Give at least one a factor above 0.")
    return factors


def _is_match(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, pattern + ".*")


def _parse_rule(rule: str) -> tuple[str, float]:
    pattern, _, factor_text = rule.rpartition("=")
    try:
        if pattern and 0 <= float(factor_text) < math.inf:
            return pattern.strip(), float(factor_text)
    except ValueError:
        pass
    raise SiltError(f"config.rates: {rule!r} is not NAME=FACTOR. Write rules such as encoder=0.1, or 0 to freeze.")
