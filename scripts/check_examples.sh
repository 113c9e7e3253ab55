#!/usr/bin/env bash
# Builds the C++ and C examples against an install, outside the checkout, and runs them. Usage: check_examples.sh PREFIX
prefix=$(realpath "${1:?Usage: check_examples.sh PREFIX}")
source "$(dirname "$0")/common.sh"

model=$CACHE_FOLDER/test-data/SmolLM2-135M-Instruct
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r examples "$work"
cd "$work"

cmake -S examples -B build -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_C_FLAGS="-std=c99 -Wall -Wextra -Werror" >/dev/null
if ! grep -qF "tickwise_DIR:PATH=$prefix/" build/CMakeCache.txt; then
  echo "CMake found a Tickwise that is not under $prefix" >&2
  exit 1
fi
cmake --build build >log || { cat log >&2 && exit 1; }

expect_paris() {
  "$@" | tee answer
  grep -q Paris answer || { echo "$1 did not name Paris" >&2 && exit 1; }
}
expect_paris build/chat "$model" "What is the capital of France?"
expect_paris build/chat_c "$model"
