#!/bin/sh
# The core takes time, randomness and I/O from its host, which is what lets it build for wasm.
set -eu
cd "$(dirname "$0")/.."

cargo build --locked -p watchlock-core
tree=$(cargo tree --locked -p watchlock-core --edges normal,build --target all --prefix none)
if echo "$tree" | grep -E '^(tokio|mio|getrandom)[ -]'; then
    echo "error: watchlock-core must not depend on the crates above" >&2
    exit 1
fi
echo "watchlock-core has no tokio, socket or randomness crate in its dependency tree"
