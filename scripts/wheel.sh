#!/usr/bin/env bash
# Builds the wheel into dist/, with the system libraries that it needs inside it. GPU is empty, vulkan or cuda.
source "$(dirname "$0")/common.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PATH=$PWD/.venv/bin:$PATH

# With the compiler's name, the flags and the folder's depth of build/, ccache has all but the bindings.
CXX=${CXX:-c++} TICKWISE_ALLOW_WARNINGS=OFF TICKWISE_GPU=${GPU:-} CMAKE_BUILD_PARALLEL_LEVEL=$(parallel_jobs) \
  python -m pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps \
  --config-settings=build-dir=build-wheel --wheel-dir="$scratch" .

# A GPU's loader, driver and toolkit have to be the machine's own.
theirs=(--exclude='libvulkan.so*' --exclude='libcuda*.so*' --exclude='libcublas*.so*')
auditwheel repair "${theirs[@]}" --wheel-dir="$scratch/repaired" "$scratch"/*.whl 2>"$scratch/log" ||
  { cat "$scratch/log" >&2 && exit 1; }
python scripts/wheel_licences.py "$scratch"/repaired/*.whl
mkdir -p dist
rm -f dist/tickwise-*.whl
mv "$scratch"/repaired/*.whl dist
ls dist/tickwise-*.whl
