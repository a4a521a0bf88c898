#!/bin/sh
# Links .tools/bin/redis-server to a real server, installing one if the machine has none.
set -eu
cd "$(dirname "$0")/.."
link="$PWD/.tools/bin/redis-server"

has() { command -v "$1" >/dev/null; }
fail() { echo "error: $*" >&2; exit 1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
announce() { echo "redis-server is missing: installing it $*"; }

install_from_conda_forge() {
    announce "from conda-forge into .tools/redis, with $1"
    "$1" create --yes --quiet --prefix "$PWD/.tools/redis" --override-channels -c conda-forge redis-server
    PATH="$PWD/.tools/redis/bin:$PATH"
}

install() {
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            install_from_conda_forge "$conda"
            return
        fi
    done
    if has brew; then
        announce "with: brew install redis"
        brew install redis
    elif has apt-get; then
        announce "with: apt-get install redis-server"
        as_root apt-get update -qq
        as_root apt-get install -y -qq redis-server
    elif has dnf; then
        announce "with: dnf install /usr/bin/redis-server"
        as_root dnf install -y /usr/bin/redis-server
    elif has apk; then
        announce "with: apk add redis"
        as_root apk add redis
    else
        fail "redis-server is missing. Install it, or set REDIS_SERVER to a server binary."
    fi
}

[ "${REDIS_SERVER:-$link}" = "$link" ] || fail "REDIS_SERVER is $REDIS_SERVER, which is not a program"
has redis-server || install
mkdir -p .tools/bin
ln -sf "$(command -v redis-server)" "$link"
"$link" --version
