# Builds every package for a version tag and attaches them to a draft release. It publishes to no registry.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  native:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64-gnu, target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, glibc: ".2.17", tag: manylinux2014 }
          - { platform: linux-arm64-gnu, target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, glibc: ".2.17", tag: manylinux2014 }
          - { platform: linux-x64-musl, target: x86_64-unknown-linux-musl, runner: ubuntu-24.04, tag: musllinux_1_2 }
          - { platform: linux-arm64-musl, target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm, tag: musllinux_1_2 }
          - { platform: darwin-x64, target: x86_64-apple-darwin, runner: macos-15 }
          - { platform: darwin-arm64, target: aarch64-apple-darwin, runner: macos-15 }
          - { platform: win32-x64, target: x86_64-pc-windows-msvc, runner: windows-2025 }
          - { platform: win32-arm64, target: aarch64-pc-windows-msvc, runner: windows-11-arm }
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      PLATFORM: ${{ matrix.platform }}
      # maturin packs what is here as the wheel's commands.
      SCRIPTS: bindings-python/watchlock._native.data/scripts
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The free-threaded build has no stable ABI, so it gets a wheel of its own.
          python-version: |
            3.14t
            3.12
      - run: rustup target add "$TARGET" && pip install maturin && mkdir -p dist addons commands "$SCRIPTS"

      # Zig links against an old glibc, or against musl, without a container.
      - if: runner.os == 'Linux'
        env:
          GLIBC: ${{ matrix.glibc }}
          TAG: ${{ matrix.tag }}
        run: |
          pip install -r scripts/requirements-zig.txt
          cargo zigbuild --locked --release --target "$TARGET$GLIBC" --package watchlock-cli
          RUSTFLAGS="-C target-feature=-crt-static" cargo zigbuild --locked --release --target "$TARGET$GLIBC" --package watchlock-node
          echo "WHEEL_OPTIONS=--zig --compatibility $TAG" >> "$GITHUB_ENV"
      # maturin checks the module against the wheel's tag, and the addon and the command are checked once npm has packed them.
      - if: runner.os != 'Linux'
        run: cargo build --locked --release --target "$TARGET" --package watchlock-cli --package watchlock-node

      - run: |
          shopt -s extglob
          root=$PWD
          cd "target/$TARGET/release"
          command=$(ls watchlock?(.exe))
          cp ?(lib)watchlock_node.@(so|dylib|dll) "$root/addons/watchlock.$PLATFORM.node"
          cp "$command" "$root/commands/watchlock.$PLATFORM${command#watchlock}"
          cp "$command" "$root/$SCRIPTS"
          tar czf "$root/dist/watchlock-cli-$PLATFORM.tar.gz" "$command"
      - run: |
          read -ra options <<< "${WHEEL_OPTIONS:-}"
          for python in python python3.14t; do
            maturin build --locked --release --target "$TARGET" "${options[@]}" -i "$python" --out dist -m bindings-python/Cargo.toml
          done
      - uses: actions/upload-artifact@v4
        with:
          name: native-${{ matrix.platform }}
          path: |
            dist
            addons
            commands

  release:
    needs: native
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: make dist-sdist dist-crates node_modules/.installed
      - run: node bindings-node/scripts/build.mjs js wasm
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: scripts/pack-npm.sh . 2.17 dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist
      - if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md dist/*
