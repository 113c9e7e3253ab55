#!/usr/bin/env bash
# Installs what is missing of these groups of Debian packages. Usage: packages.sh GROUP...
source "$(dirname "$0")/common.sh"

declare -A groups=(
  [build]="g++ cmake ninja-build pkgconf ccache mold ca-certificates libboost1.81-dev libboost-json1.81-dev libssl-dev
           libcurl4-openssl-dev libcli11-dev libfmt-dev libspdlog-dev libpcre2-dev libutf8proc-dev libxxhash-dev
           libtomlplusplus-dev libhwloc-dev libprotozero-dev python3-venv"
  [vulkan]="libvulkan-dev glslc spirv-headers"
  [cuda]=""
  [software-gpu]="mesa-vulkan-drivers"
  [unit]="libgtest-dev libgmock-dev libbenchmark-dev"
  [python]="python3-venv ca-certificates"
  [fleet]="util-linux"
  [wheel]="python3-dev"
  [e2e]="bash-completion chromium curl fish mandoc openssl zsh"
  [deb]="debhelper make"
  [deb-checks]="lintian systemd"
  [format]="clang-format"
  [lint]="clang-tidy shellcheck"
  [arm]="g++-aarch64-linux-gnu qemu-user"
  [fuzz]="clang libclang-rt-dev"
)
# Installing these would start a service, so they are only unpacked, into the cache folder.
declare -A services=([e2e]="prometheus" [fleet]="prometheus")
wanted=()
unpacked=()
for group in "$@"; do
  read -rd '' -a members <<<"${groups[$group]}" || true
  wanted+=("${members[@]}")
  service=${services[$group]:-}
  [[ -z $service || -d $CACHE_FOLDER/debian/$service ]] || unpacked+=("$service")
done

if ! grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  echo "This is not Debian 12, so nothing is installed. Your system needs its equivalents of: ${wanted[*]} ${unpacked[*]}" >&2
  exit 0
fi

# Needs no root, but apt's lists.
unpack() (
  mkdir -p "$CACHE_FOLDER/debian" && work=$(mktemp -d "$CACHE_FOLDER/debian/partial.XXXXXX") || exit
  trap 'rm -rf "$work"' EXIT
  cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" && dpkg-deb --extract ./*.deb files &&
    mv --no-target-directory files "$CACHE_FOLDER/debian/$1"
)
needs_update=()
for package in "${unpacked[@]}"; do
  unpack "$package" 2>/dev/null || needs_update+=("$package")
done

missing=()
for package in "${wanted[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Abbrev}' "$package" 2>/dev/null || true)
  [[ $status == ?i* || " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
done
((${#missing[@]} + ${#needs_update[@]})) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing, and there is no sudo. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Fetching Debian packages: ${missing[*]} ${needs_update[*]}"
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
# One broken source in the machine's list need not stop us: the next command says if a package cannot be had.
"${apt[@]}" update || true
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
for package in "${needs_update[@]}"; do unpack "$package"; done
