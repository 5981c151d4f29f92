"""Kills runs at random moments, resumes them, and compares their files with an uninterrupted run's.

python benchmarks/kills.py [--kills N] --config=configs/demo.py [--config.FIELD=VALUE]...
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def read_results(run_directory: Path) -> dict[Path, bytes]:
    paths = [
        run_directory / "summary.json",
        *run_directory.glob("model/*"),
        *run_directory.glob("labels/**/*"),
        *run_directory.glob("samples/*"),
    ]
    return {path.relative_to(run_directory): path.read_bytes() for path in paths if path.is_file()}


def run_training(
    flags: list[str], run_directory: Path, cache_directory: Path, timeout: float | None
) -> tuple[bool, float]:
    """Runs training, killing it after `timeout` seconds. Returns whether it was killed, and its duration.

    Time is measured from its first line of output, which excludes imports.
    """
    command = [sys.executable, "-m", "silt_jax.main", f"--workdir={run_directory}", *flags]
    environment = os.environ | {"SILT_CACHE_DIR": str(cache_directory)}
    with tempfile.TemporaryFile("w+") as stderr_file:
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr_file) as process:
            process.stdout.readline()
            start = time.monotonic()
            try:
                process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                process.kill()
                return True, timeout
        if process.returncode:
            stderr_file.seek(0)
            sys.exit(f"A run failed:\n{stderr_file.read()}")
    return False, time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    arguments, flags = parser.parse_known_args()
    rng, kill_count, run_count = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory, run_directory = Path(temporary_directory, "cache"), Path(temporary_directory, "run")

        def delete_outputs() -> None:
            """Deletes the run and the prepared data, so that kills also interrupt data preparation."""
            shutil.rmtree(run_directory)
            shutil.rmtree(cache_directory / "datasets")

        run_training(flags, run_directory, cache_directory, None)
        expected = read_results(run_directory)
        delete_outputs()
        _, duration = run_training(flags, run_directory, cache_directory, None)  # With a warm compilation cache.
        while kill_count < arguments.kills:
            delete_outputs()
            while True:
                timeout = rng.uniform(0, 0.8 * duration) if kill_count < arguments.kills else None
                was_killed, _ = run_training(flags, run_directory, cache_directory, timeout)
                if not was_killed:
                    break
                kill_count += 1
                remaining_paths = [
                    str(path.relative_to(run_directory))
                    for subdirectory in ("checkpoints", "labels")
                    for path in run_directory.glob(f"{subdirectory}/*")
                ]
                print(f"Kill {kill_count} left: {' '.join(sorted(remaining_paths)) or 'nothing'}", flush=True)
            run_count += 1
            if differing_paths := {path for path, _ in read_results(run_directory).items() ^ expected.items()}:
                sys.exit(f"These files differ from the uninterrupted run's: {sorted(map(str, differing_paths))}")
    print(f"{kill_count} kills over {run_count} runs: all {len(expected)} files are identical to the unbroken run's.")


if __name__ == "__main__":
    main()
