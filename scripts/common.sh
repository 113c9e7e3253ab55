# shellcheck shell=bash
# Sourced by the other scripts, which then run in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CACHE_FOLDER=${XDG_CACHE_HOME:-$HOME/.cache}/tickwise

# One compiler for each processor, as far as memory goes: the largest sources take over a gigabyte each.
parallel_jobs() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local bytes limit jobs
  bytes=$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE)))
  limit=$(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  jobs=$((bytes / 1500000000))
  if ((jobs > $(nproc))); then jobs=$(nproc); fi
  echo $((jobs > 1 ? jobs : 1))
}
