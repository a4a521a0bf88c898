#!/bin/sh
# Installs a conda-forge package into .tools/servers/NAME. Usage: install-server.sh NAME SPEC
set -eu
prefix="$(cd "$(dirname "$0")/../.." && pwd)/.tools/servers/$1"

[ ! -d "$prefix/bin" ] || exit 0
for conda in micromamba mamba conda; do
    if command -v "$conda" >/dev/null; then
        echo "Installing $2 from conda-forge into .tools/servers/$1"
        exec "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$2"
    fi
done
echo "error: installing $2 needs micromamba, mamba or conda" >&2
exit 1
