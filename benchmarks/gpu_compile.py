"""Cross-compiles the package's programs for a GPU, and reports kernel launches, memory traffic and memory use.

python benchmarks/gpu_compile.py ENCODER --card h100|t4     a training step of 6 and a forward pass of 40, at 512 px
python benchmarks/gpu_compile.py configs/NAME.py --card t4  every program of that run, and of its model's samplers

Both take --config.FIELD=VALUE. Needs `pip install "jax[cuda12]"`, except for `--card tpu`, which only lowers.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path

import cross_compile  # isort: skip
import jax
import numpy as np
import workloads

import silt_jax
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table
from silt_jax.removal.methods import METHODS


def run_all_programs(config_path: str, fields: dict[str, str]) -> None:
    """Runs the shortest training that calls every program, on generated scenes unless `fields` name a dataset."""
    config = silt_jax.load_config(config_path)
    minimal_fields = {"rounds": 1} | ({"epochs": 1} if config.task == "detection" else {"steps": 1})
    with tempfile.TemporaryDirectory() as temporary_directory:
        if not fields.keys() & {"data.dir", "data.images"}:
            minimal_fields |= workloads.write_scene_fields(
                Path(temporary_directory, "scenes"), pairs=config.task != "detection"
            )
        silt_jax.train(
            silt_jax.load_config(config_path, minimal_fields | fields),
            run_directory := Path(temporary_directory, "run"),
        )
        image = np.zeros((64, 64, 3), np.uint8)
        trained_by = {"removal": ("", "removal.py"), "prior": ("ddpm.py",)}.get(config.task, ())
        for method in METHODS.values():
            if method.trained_by in trained_by:
                silt_jax.load_remover(run_directory, sampler=method.name)(image, np.eye(64, dtype=bool))


def run_benchmark(arguments: argparse.Namespace, flags: list[str]) -> None:
    jax.config.update("jax_num_cpu_devices", arguments.devices)
    fields = dict(flag.removeprefix("--config.").split("=", 1) for flag in flags)

    def write_hlo(name: str, hlo: str) -> None:
        if arguments.hlo:
            (arguments.hlo / f"{name}.txt").write_text(hlo)

    with (
        cross_compile.compile_for_card(cross_compile.CARDS[arguments.card], write_hlo) as counts,
        contextlib.redirect_stdout(sys.stderr),
    ):
        if ".py" in arguments.target:
            run_all_programs(arguments.target, fields)
        else:
            workloads.create_training_step(arguments.target, 512, 6, fields)()
            workloads.create_forward_pass(arguments.target, 512, 40, fields)()
            del counts["start optimizer"]
    if arguments.json:
        print(json.dumps(counts))
    else:
        columns = ("launches", "traffic_gb", "memory_gib")
        rows = [[name, *(row.get(column, "lowered") for column in columns)] for name, row in counts.items()]
        print(format_table([f"{arguments.devices} × {arguments.card}", *columns], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", metavar="ENCODER_OR_CONFIG")
    parser.add_argument("--card", choices=cross_compile.CARDS, default="h100")
    parser.add_argument("--devices", type=int, default=1, help="the number of devices that share the training batch")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--hlo", type=Path, metavar="DIR", help="write each program's optimized HLO to this directory")
    raise SystemExit(run_command(lambda: run_benchmark(*parser.parse_known_args())))
