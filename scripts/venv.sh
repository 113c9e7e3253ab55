#!/usr/bin/env bash
# Makes a virtual environment, or brings it up to date. Usage: venv.sh FOLDER REQUIREMENTS
source "$(dirname "$0")/common.sh"

folder=$1
requirements=$2
if cmp --silent "$requirements" "$folder/installed.txt"; then exit 0; fi
echo "Installing $requirements into $folder"
python3 -m venv "$folder"
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
cp "$requirements" "$folder/installed.txt"
