name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: linux, os: ubuntu-24.04, command: bash .ci/run}
          - {name: macos, os: macos-15, command: ./dev test && ./dev lint .github}
          - {name: packages, os: ubuntu-24.04, command: ./dev deb && ./dev wheel}
          - {name: cross-compile, os: ubuntu-24.04, command: ./dev check-macos}
    env:
      CCACHE_DIR: ${{ github.workspace }}/.cache/ccache
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            .cache/ccache
            ~/.cache/ingot
            ~/.cache/huggingface
          key: ${{ matrix.name }}-${{ github.sha }}
          restore-keys: ${{ matrix.name }}-
      - run: ${{ matrix.command }}
