#!/usr/bin/env bash
# Runs every script in tests/oracle, with torch and llama.cpp. LLAMA_CPP may name a source folder of your own.
source "$(dirname "$0")/common.sh"

venv=$CACHE_FOLDER/oracle-venv
scripts/venv.sh "$venv" requirements/oracle.txt

# Their setup scripts import torch.
export PACKERS=$CACHE_FOLDER/oracle-packers
if ! cmp --silent requirements/oracle-packers.txt "$PACKERS/installed.txt"; then
  rm -rf "$PACKERS"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation \
    --target "$PACKERS" --requirement requirements/oracle-packers.txt
  cp requirements/oracle-packers.txt "$PACKERS/installed.txt"
fi

export LLAMA_CPP=${LLAMA_CPP:-$(.venv/bin/python scripts/llama_cpp_source.py)}
if [[ ! -x $LLAMA_CPP/build/bin/llama-quantize ]]; then
  cmake -S "$LLAMA_CPP" -B "$LLAMA_CPP/build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
    -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
  cmake --build "$LLAMA_CPP/build" --parallel "$(parallel_jobs)" --target llama-quantize
fi

# The other scripts may read the tiny models.
first=tests/oracle/tiny_models.py
for script in "$first" $(printf '%s\n' tests/oracle/*.py | grep -vxF "$first"); do
  echo "== $script"
  "$venv/bin/python" "$script"
done
