#!/usr/bin/env bash
# Runs every static check, even after one has failed. With --format, formats the sources instead.
source "$(dirname "$0")/common.sh"
shopt -s nullglob globstar

cpp=({include,src,tests,bench,python,examples}/**/*.{h,c,cpp})
javascript=(src/**/*.js)
typed_python=({scripts,bench,tests/oracle}/**/*.py tests/e2e/{soak,check_}*.py python/tickwise examples/*.py)

if [[ ${1:-} == --format ]]; then
  clang-format -i "${cpp[@]}" "${javascript[@]}"
  .venv/bin/ruff check --quiet --select I --fix
  exec .venv/bin/ruff format --quiet
fi

failed=()
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}
check clang-format clang-format --dry-run --Werror "${cpp[@]}" "${javascript[@]}"
check "ruff check" .venv/bin/ruff check --quiet
check "ruff format" .venv/bin/ruff format --quiet --check
check mypy .venv/bin/mypy "${typed_python[@]}"
check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR .ci/run {scripts,bench,tests}/**/*.sh deploy/debian/prerm
check hadolint .venv/bin/hadolint Dockerfile
check includes .venv/bin/python scripts/check_includes.py
GPU_TESTS=ON scripts/build.sh release
check clang-tidy .venv/bin/python scripts/clang_tidy.py --jobs "$(parallel_jobs)" {src,tests,bench,python,examples}/**/*.{c,cpp}

if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
