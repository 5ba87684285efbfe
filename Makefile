# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto

.PHONY: demo test test-cuda test-peers nightly lint bench

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

test: $(VENV)/.test
	$(PYTEST)

test-cuda: $(VENV)/.test $(VENV)/.cuda
	$(PYTEST) -m cuda

test-peers: $(VENV)/.test $(VENV)/.peers
	$(PYTEST) -m peers

nightly: $(VENV)/.test
	$(PYTEST) -m nightly

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers
	$(BIN)/python -m bench $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
