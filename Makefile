# `make demo` and `make test` set up all that they need in .venv. They ask only for Python and make, and the tests
# for C and C++ compilers.

PYTHON ?= python3
BIN := .venv/bin
WITH_NVCC := $(shell command -v nvcc >/dev/null || echo ,nvcc)
PIP_QUIETLY := --quiet --no-compile --disable-pip-version-check
PIP := $(BIN)/python -m pip install $(PIP_QUIETLY)

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-oldest test-wheel lint bench clean

demo: .venv/installed
	$(BIN)/zluda-trace replay traces/demo.db --backend cpu

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not slow and not intel" $(PYTEST_ARGS)

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --dist worksteal -m "slow or intel" $(PYTEST_ARGS)

# The lowest version of each dependency that pyproject.toml allows, and the tests that between them use every one.
OLDEST_TESTS := tests/tui/test_viewer_buffers.py tests/tui/test_command_line.py tests/tracer/images tests/tracer/format \
	tests/tui/test_viewer_jobs.py::test_assembly_and_ir_beside_the_ptx tests/executor/libraries/test_cases.py \
	'tests/programs/test_programs.py::test_prints_the_same_and_replays[chain-cpu]' tests/translate/gpu/test_compile.py
test-oldest:
	rm -rf build
	$(PYTHON) -m venv build/oldest
	sed -nE 's/.*"([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml | grep -v setuptools > build/oldest/bounds.txt
	build/oldest/bin/python -m pip install $(PIP_QUIETLY) --constraint build/oldest/bounds.txt \
		'.[intel$(WITH_NVCC)]' hypothesis pytest pytest-timeout pytest-xdist
	build/oldest/bin/python -m pytest -n auto --dist worksteal $(OLDEST_TESTS) $(PYTEST_ARGS)

# The wheel, installed as a user would: it must record, replay and check.
test-wheel: .venv/installed-dev
	rm -rf build
	$(BIN)/python -m build --quiet --wheel --no-isolation --outdir build/wheel
	$(PYTHON) -m venv build/wheel/venv
	build/wheel/venv/bin/python -m pip install $(PIP_QUIETLY) build/wheel/*.whl
	cp traces/demo.db build/wheel
	cd build/wheel && venv/bin/zluda-trace doctor && venv/bin/zluda-trace replay demo.db --backend cpu \
		&& venv/bin/zluda-trace check demo.db --arch gfx1201

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --follow-imports silent --cache-dir .mypy_cache/win32 -p zluda_trace.common.system.windows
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
	$(PIP) --editable '.[dev,intel$(WITH_NVCC)]'
	touch $@ .venv/installed
