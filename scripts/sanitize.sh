#!/usr/bin/env bash
# Runs the unit tests under ASan and UBSan, and those of the folders with threads under TSan.
source "$(dirname "$0")/common.sh"

# GCC 12's sanitizers fail at start where the kernel randomises addresses as widely as newer ones do.
fixed_addresses=()
if setarch --addr-no-randomize true 2>/dev/null; then fixed_addresses=(setarch --addr-no-randomize); fi

# Usage: run_tests PRESET PATTERN, where the pattern picks from the names that ctest lists.
run_tests() {
  local ctest=(ctest --test-dir "build/$1" --tests-regex "$2") targets
  scripts/build.sh "$1"
  mapfile -t targets < <("${ctest[@]}" --show-only 2>/dev/null | sed -n 's/^ *Test *#[0-9]*: \(.*\)/\1_test/p')
  scripts/build.sh "$1" "${targets[@]}"
  "${fixed_addresses[@]}" "${ctest[@]}" --parallel "$(parallel_jobs)" --output-on-failure --no-tests=error
}

# These take minutes here, and some measure resident memory, which a sanitizer's own would swamp. `make test` runs them.
export GTEST_FILTER='-*RealModel*'

UBSAN_OPTIONS=print_stacktrace=1 run_tests asan .
# These take up to half a minute each under TSan, and use threads just as the other tests of tool calls do.
GTEST_FILTER+=':Real/FamilyCalls.*'
TSAN_OPTIONS=halt_on_error=1 run_tests tsan '^(compute|store|backends|engine)$'
