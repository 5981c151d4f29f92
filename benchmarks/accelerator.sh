#!/usr/bin/env bash
# Checks the device, then runs the GPU benchmarks of docs/speed.md. Needs the `parity` extra, and no network.
set -euo pipefail
cd "$(dirname "$0")/.."

silt check-device
python benchmarks/speed.py
python benchmarks/speed.py denoiser --size 256 --forward 5
python benchmarks/speed.py dinov2_small --size 384 --batch 0
python benchmarks/rounds.py
python benchmarks/commands.py --encoder pvt_v2_b5
