# `make demo` and `make test` set up all that they need in .venv. They ask only for Python, make and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
WITH_NVCC := ,nvcc
PIP := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench clean

demo: .venv/installed
	$(BIN)/zluda-trace replay traces/demo.db --backend cpu

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=tests/typing $(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	$(BIN)/python -m bench $(BENCHMARKS)

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev,intel$(if $(shell command -v nvcc),,$(WITH_NVCC))]'
	touch $@ .venv/installed
