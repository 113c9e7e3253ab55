#!/usr/bin/env bash
# Runs the conformance suite and then the benchmark on a GPU. The arguments go to bench/gpu.py.
#   GPU     vulkan or cuda
#   DEVICE  one device, such as vulkan:1 (default: the first discrete GPU, or else an integrated one)
#   BUILT   a build folder that has tickwise-gpu and ggml_test, so that nothing is installed or built
source "$(dirname "$0")/common.sh"

refuse() {
  echo "gpu-check: $*" >&2
  exit 1
}

[[ ${GPU:-} =~ ^(vulkan|cuda)$ ]] || refuse "name the kind of GPU, as GPU=vulkan or GPU=cuda"

folder=${BUILT:-build}
if [[ -z ${BUILT:-} ]]; then
  # Building takes many minutes, so the kernel is asked first. /dev/dxg is WSL's.
  shopt -s nullglob
  nodes=(/dev/nvidia[0-9]* /dev/dx[g])
  [[ $GPU == cuda ]] || nodes+=(/dev/dri/renderD*)
  [[ -n ${DEVICE:-} || ${#nodes[@]} -gt 0 ]] || refuse "there is no GPU here: /dev has no device that $GPU could use"
  scripts/packages.sh build unit "$GPU"
  make --no-print-directory test-data
  GPU_TESTS=ON scripts/build.sh release tickwise-gpu ggml_test
fi

devices=$("$folder/tickwise-gpu" devices)
echo "$devices"
first_of_type() {
  awk -v kind="$GPU:" -v type="$1" '
    $1 == "Device" { id = substr($2, 1, length($2) - 1) }
    $1 == "Type" && $2 == type && index(id, kind) == 1 { print id; exit }' <<<"$devices"
}
device=${DEVICE:-$(first_of_type discrete)}
device=${device:-$(first_of_type integrated)}
[[ -n $device ]] || refuse "the $GPU driver lists no real GPU; a software rasteriser is used only if DEVICE names it"
grep -qF " $device: " <<<"$devices" || refuse "there is no device $device"

echo "== Conformance on $device"
TICKWISE_TEST_DEVICE=$device "$folder/tests/unit/ggml_test" --gtest_brief=1
PYTHONPATH=scripts .venv/bin/python bench/gpu.py "$folder/tickwise-gpu" "$device" "$@"
