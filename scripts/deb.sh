#!/usr/bin/env bash
# Packs what `build` holds as a .deb, and prints its path. Usage: deb.sh FOLDER
source "$(dirname "$0")/common.sh"

mkdir -p "$1"
destination=$(realpath "$1")
version=$(build/tickwise --version | cut -d ' ' -f 2)
export BUILD_FOLDER=$PWD/build
# The last commit's time, so that the same build gives the same package.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir "$work/source"
cp -r README.md docs deploy/debian "$work/source"
cd "$work/source"
cat >debian/changelog <<END
tickwise ($version) unstable; urgency=medium

  * Tickwise $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")
END
DEB_RULES_REQUIRES_ROOT=no DH_QUIET=1 make --silent --file debian/rules binary >&2
package=$(basename ../*.deb)
mv "../$package" "$destination"
echo "$destination/$package"
