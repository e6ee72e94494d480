# The README's two commands on real machines, with the oldest and the newest supported Python.
# The linters and the optional packages are left to .ci/run.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  readme:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.11", "3.14"]
        include:
          # llvmlite has no wheel for a later Python on an Intel Mac.
          - { os: macos-15-intel, python: "3.11" }
          - { os: macos-15-intel, python: "3.13" }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install . && cubelet demo
      # GitHub sets CI, under which a test fails if an optional package or driver is missing.
      - run: unset CI && pip install ".[test]" && pytest
