# Each target makes its own virtual environment in .venv, from the pins in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
TESTING := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=
PYTEST := $(TESTING) $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: demo ui test test-servers test-pretrained lint

demo: .venv/installed
	$(BIN)/forecast-assets demo

ui: .venv/installed
	$(BIN)/forecast-assets ui

test: .venv/installed-dev
	$(PYTEST) -m 'not servers'

test-servers: .venv/installed-dev
	$(PYTEST) -m servers

# It downloads torch and 480 MB of weights, so it has an environment of its own.
test-pretrained: .venv-pretrained/installed
	.venv-pretrained/bin/pytest pretrained_tests

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed

.venv-pretrained/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-pretrained
	.venv-pretrained/bin/python -m pip install --quiet --constraint constraints.txt torch==2.13.0 pytest pytest-timeout --editable '.[pretrained]'
	touch $@
