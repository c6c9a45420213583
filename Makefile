# Each target makes its own virtual environment in .venv, from the pins in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
TESTING := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=
PYTEST := $(TESTING) $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: demo ui test test-system test-pretrained lint

demo: .venv/installed
	$(BIN)/forecast-assets demo

ui: .venv/installed
	$(BIN)/forecast-assets ui

test: .venv/installed-dev
	$(PYTEST) -m 'not system'

test-system: .venv/installed-dev
	$(PYTEST) -m system

# It downloads torch and 480 MB of weights, which go into an environment of their own, on top of .venv.
test-pretrained: .venv-pretrained/installed
	.venv-pretrained/bin/python -m pytest pretrained_tests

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

.venv-pretrained/installed: .venv/installed-dev
	$(PYTHON) -m venv .venv-pretrained
	echo "import site; site.addsitedir('$$(echo $(CURDIR)/.venv/lib/*/site-packages)')" > "$$(echo .venv-pretrained/lib/*/site-packages)/shared.pth"
	.venv-pretrained/bin/python -m pip install --quiet --constraint constraints.txt torch==2.13.0 --editable '.[pretrained]'
	touch $@
