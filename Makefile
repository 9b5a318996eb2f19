PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests and figures use. A PyTorch already in the environment is kept.
TORCH ?= torch==2.13.0
SOURCES := ding_marl dizoo tests docs setup.py

# The tests start hundreds of processes. With this set, each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs

demo: $(VENV)/.installed
	@mkdir -p runs
	@run=$$(mktemp -d runs/demo-XXXX) && $(BIN)/ding-marl train spread_happo --out $$run $(ARGS) && \
	trained=$$($(BIN)/ding-marl eval $$run --episodes 300) && \
	random=$$($(BIN)/ding-marl eval --actor random --env mpe/simple_spread --episodes 300) && \
	echo "Trained team: $$trained" | head -n 1 && echo "Random team:  $$random" | head -n 1

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4 -q

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -q -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/make_reference.py

# The check comes first, since a .venv of an old Python would stay, and fail in ways that hide the cause.
$(BIN)/python:
	@$(PYTHON) -c 'import platform, sys; sys.version_info >= (3, 11) or sys.exit("$(PYTHON) is Python %s, and ding-marl needs 3.11 or later. Install one and name it, as in: make $(MAKECMDGOALS) PYTHON=python3.12" % platform.python_version())'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/pip install -q '$(TORCH)'
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@
