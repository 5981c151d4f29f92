#!/usr/bin/env bash
# Runs tests on the lowest versions that setup.cfg declares and on the newest, with each Python. Needs uv.
# Arguments go to pytest. PYTHONS and RESOLUTIONS narrow the matrix.
set -euo pipefail
cd "$(dirname "$0")/.."

temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
for python in ${PYTHONS:-3.11 3.12 3.13}; do
  for resolution in ${RESOLUTIONS:-lowest-direct highest}; do
    uv venv --quiet --clear --python "$python" "$temporary_directory/venv"
    source "$temporary_directory/venv/bin/activate"
    uv pip install --quiet --resolution "$resolution" --editable ".[test]"
    echo "Python $python, $resolution: $(uv pip freeze --quiet | grep -E '^(jax|flax|numpy|pillow)==' | xargs)"
    pytest --quiet "$@"
  done
done
