#!/bin/sh
# Packs the built JavaScript with ready-made addons and commands, and checks the glibc that the packed ones need.
# Usage: pack-npm.sh FOLDER GLIBC DESTINATION, where FOLDER has addons/ and commands/.
set -eu
root="$(cd "$(dirname "$0")/.." && pwd)"
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

mkdir -p "$staging/bindings-node" "$3"
cp "$root/package.json" "$root/README.md" "$root"/LICENSE* "$staging"
cp -R "$root/bindings-node/dist" "$root/bindings-node/bin" "$1/addons" "$1/commands" "$staging/bindings-node"
# A workflow's artifacts lose their modes.
chmod +x "$staging"/bindings-node/commands/*
(
    cd "$staging"
    # npm 10 runs `prepare` even with --ignore-scripts, which would build this machine's addon over the portable one.
    npm pkg delete scripts
    npm pack --loglevel=warn
    tar xzf watchlock-*.tgz
    "$root/scripts/check-glibc.sh" "$2" package/bindings-node/addons/*-gnu.node package/bindings-node/commands/*-gnu
)
mv "$staging"/watchlock-*.tgz "$3"
