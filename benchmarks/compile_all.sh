#!/usr/bin/env bash
# Compiles every program at a small size for an H100 and a T4, and lowers it for a TPU. Needs no accelerator.
set -euo pipefail
cd "$(dirname "$0")/.."

detector="--config.pretrained=False --config.image_size=32"
denoiser="--config.image_size=32 --config.data.scenes=4 --config.model.multipliers=1"
for card in tpu t4 h100; do
  echo "configs/sbu.py --card $card $detector --config.encoder=resnet_tiny"
  echo "configs/folder.py --card $card $detector --config.encoder=resnet_tiny"
  echo "configs/removal.py:demo --card $card $denoiser"
  echo "configs/ddpm.py:demo --card $card $denoiser"
done | xargs -P "${JOBS:-2}" -L 1 python benchmarks/gpu_compile.py
