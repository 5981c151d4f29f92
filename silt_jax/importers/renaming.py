"""Regular-expression rules that rename another code base's tensors."""

import functools
import re
from collections.abc import Callable

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]


def build_rules(pattern: str, template: str, table: dict[str, str]) -> Rules:
    """Returns one rule per entry of `table`, with the key formatted into `pattern` and the value into `template`."""
    return [(pattern.format(re.escape(old)), template.format(new)) for old, new in table.items()]


def apply_rules(name: str, rules: Rules) -> str:
    """Applies each rule in turn to the start of `name`."""
    return functools.reduce(lambda name, rule: re.sub("^" + rule[0], rule[1], name), rules, name)
