#!/usr/bin/env bash
# Runs the named fuzz targets, or all of them, and stops at the first finding. Usage: fuzz.sh SECONDS_EACH [NAME...]
source "$(dirname "$0")/common.sh"

seconds=$1
names=("${@:2}")
if ((${#names[@]} == 0)); then mapfile -t names < <(basename --suffix=_fuzz.cpp tests/fuzz/*_fuzz.cpp); fi
scripts/build.sh fuzz "${names[@]/%/_fuzz}"

for name in "${names[@]}"; do
  seeds=tests/fuzz/${name}_seeds
  if [[ $name == jinja ]]; then seeds=$CACHE_FOLDER/test-data/llama.cpp/models/templates; fi
  # libFuzzer writes only to the first folder.
  corpus=build/fuzz/corpus/$name
  mkdir -p "$corpus"
  "build/fuzz/${name}_fuzz" -max_total_time="$seconds" -timeout=10 -artifact_prefix="build/fuzz/$name-" "$corpus" "$seeds"
done
