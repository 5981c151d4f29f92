"""`silt check-device`."""

import argparse
import dataclasses
import json
import sys

from silt_jax.devices import hardware
from silt_jax.diagnostics import comparison
from silt_jax.diagnostics.programs import CHECKS
from silt_jax.errors import SiltError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")
    parser.add_argument(
        "--precision", choices=("auto", "float32", "bfloat16", "float16"), default="auto", help="as config.precision"
    )
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="run the checks whose name has TEXT")


def run_subcommand(*, as_json: bool, precision: str, only: list[str]) -> None:
    if unmatched := [text for text in only if not any(text in name for name in CHECKS)]:
        raise SiltError(f"--only {unmatched[0]} matches no check. The checks are {', '.join(CHECKS)}.")
    names = [name for name in CHECKS if any(text in name for text in only)]
    environment, results = comparison.get_environment(precision), []
    progress_file = sys.stderr if as_json else sys.stdout
    if warning := hardware.get_unused_accelerator_warning():
        print(warning, file=sys.stderr)
    print(*(f"{name}: {value}" for name, value in environment.items()), sep="\n", file=progress_file)
    print(f"\n{'check':30} {'error':>8} {'tolerance':>9} {'seconds':>7}", file=progress_file, flush=True)
    for result in comparison.run_checks(names, precision):
        results.append(result)
        print(_format_result(result), file=progress_file, flush=True)
    failed_names = [result.name for result in results if not result.passed]
    if as_json:
        checks = list(map(dataclasses.asdict, results))
        print(json.dumps({"passed": not failed_names, "environment": environment, "checks": checks}, indent=2))
    if failed_names:
        raise SiltError(
            f"{len(failed_names)} of {len(results)} checks do not match float32 on the CPU: {', '.join(failed_names)}. "
            "Try --precision float32, and include this output in a bug report."
        )
    print(f"All {len(results)} checks passed.", file=progress_file)


def _format_result(result: comparison.CheckResult) -> str:
    error = "n/a" if result.error is None else f"{result.error:.1e}"
    status = "ok" if result.passed else f"FAILED {result.exception or ''}"
    return f"{result.name:30} {error:>8} {result.tolerance:9.0e} {result.seconds:7.1f}  {status}"
