name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  # Every check of the project. It leaves the eight prebuilds that ship.
  linux:
    runs-on: ubuntu-24.04
    container: node:20-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
      - run: apt-get install -y --no-install-recommends wine wine64 llvm-14 qemu-user-static
      - run: npm run release:check
      - uses: actions/upload-artifact@v4
        with:
          name: prebuilds
          path: prebuilds/
          if-no-files-found: error

  # The test suite against the shipped binaries, on real processors and on Alpine.
  linux-runtimes:
    needs: linux
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        image: ["node:20-alpine", "node:24-alpine", "node:22-bookworm", "node:current-bookworm"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: prebuilds
          path: prebuilds
      # Through docker, since actions do not run inside an Alpine container on arm64.
      - name: Test
        env:
          IMAGE: ${{ matrix.image }}
        run: |
          docker run --rm --init -v "$PWD:/src" -w /src -e CI -e PREBUILDS_ONLY=1 "$IMAGE" sh -ec '
            if command -v apk; then apk add --no-cache g++ make cmake python3 linux-headers
            else apt-get update && apt-get install -y cmake; fi
            npm test'

  desktop:
    needs: linux
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, windows-2022, windows-11-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          name: prebuilds
          path: prebuilds
      - run: npm test
        env:
          PREBUILDS_ONLY: "1"

  package:
    needs: [linux-runtimes, desktop]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          name: prebuilds
          path: prebuilds
      - run: npm ci
      - run: npm pack
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: nats-native-*.tgz
          if-no-files-found: error
