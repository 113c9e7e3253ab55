#!/usr/bin/env bash
# Configures a CMake preset and builds these targets, if any. Usage: build.sh PRESET [TARGET...]
# For the release preset, GPU is empty, vulkan or cuda, and GPU_TESTS=ON adds the tests that need ggml.
source "$(dirname "$0")/common.sh"

preset=$1
shift
folder=build/$preset
if [[ $preset == release ]]; then folder=build; fi

# The program and library need no GoogleTest. Turning the tests on later changes no flag, so nothing is compiled again.
if [[ $preset != release ]]; then
  cmake --preset "$preset" >/dev/null
elif [[ $* != tickwise && $* != "tickwise tickwise_shared" ]]; then
  cmake --preset "$preset" -DTICKWISE_GPU="${GPU:-}" -DTICKWISE_TESTS=ON -DTICKWISE_GPU_TESTS="${GPU_TESTS:-OFF}" >/dev/null
elif [[ ! -f $folder/build.ninja ]]; then
  cmake --preset "$preset" -DTICKWISE_GPU="${GPU:-}" -DTICKWISE_TESTS=OFF >/dev/null
else
  cmake --preset "$preset" -DTICKWISE_GPU="${GPU:-}" >/dev/null
fi
if (($#)); then cmake --build "$folder" --parallel "$(parallel_jobs)" --target "$@"; fi
