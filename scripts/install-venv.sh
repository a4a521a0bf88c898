#!/bin/sh
# Creates .venv and installs the development tools into it.
set -eu
cd "$(dirname "$0")/.."

echo "Installing requirements-dev.txt into .venv"
[ -x .venv/bin/python ] || python3 -m venv .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt
