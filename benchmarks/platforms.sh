#!/usr/bin/env bash
# Resolves the dependencies to wheels for each platform and Python version, without installing them. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
uv build --quiet --out-dir "$temporary_directory"

export MACOSX_DEPLOYMENT_TARGET=14.0
for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do
  for python in ${PYTHONS:-3.11 3.12 3.13}; do
    # promise is pure Python, and has no wheel.
    resolved=$(uv pip compile --quiet --python-platform "$platform" --python-version "$python" \
      --only-binary :all: --no-binary promise - <<<"$(echo "$temporary_directory"/*.whl)")
    echo "$platform, Python $python: $(grep -E '^(array-record|jaxlib|rasterio)==' <<<"$resolved" | xargs)"
  done
done
