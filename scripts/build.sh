#!/usr/bin/env bash
# Configures a CMake preset and builds these targets, if any. Usage: build.sh PRESET [TARGET...]
source "$(dirname "$0")/common.sh"

preset=$1
shift
folder=build/$preset
if [[ $preset == release ]]; then folder=build; fi

# The program alone needs no GoogleTest. Turning the tests on later changes no flag, so nothing is compiled again.
if [[ $preset != release ]]; then
  cmake --preset "$preset" >/dev/null
elif [[ $* != tickwise ]]; then
  cmake --preset "$preset" -DTICKWISE_TESTS=ON >/dev/null
elif [[ ! -f $folder/build.ninja ]]; then
  cmake --preset "$preset" -DTICKWISE_TESTS=OFF >/dev/null
fi
if (($#)); then cmake --build "$folder" --parallel "$(parallel_jobs)" --target "$@"; fi
