name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install PyTorch without CUDA
        run: python -m pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
      - name: Install ding-marl
        run: python -m pip install -e ".[dev]"
      - name: Lint
        if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports
      - name: Test
        run: python -m pytest -n auto --maxprocesses 4 -q
