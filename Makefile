# Every target does its own set-up, in .venv. `make demo ARGS="--threads 4"` passes options on.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
OLD_TRITON := $(VENV)/triton-3.6
# There is a process for each core, so more threads in BLAS or torch would only spin.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-old-triton test-seaweedfs lint bench gpu-report

demo: $(VENV)/.installed
	$(BIN)/gpuaug demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)
ifeq ($(shell uname),Linux)
	$(MAKE) test-old-triton
endif

# The oldest supported Triton lies beside the current one, and shadows it for this run.
test-old-triton: $(VENV)/.dev $(OLD_TRITON)/.installed
	PYTHONPATH=$(abspath $(OLD_TRITON)) EXPECTED_TRITON=3.6 $(PYTEST) tests/kernels -m kernel -k 'not planted'

# The S3 tests again, against a real object store.
test-seaweedfs: $(VENV)/.dev
	.ci/with-seaweedfs $(VENV)/seaweedfs $(BIN)/python -m pytest -q tests/remote/test_s3.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dali
	$(BIN)/python -m benchmarks.loaders --all $(ARGS)
	$(BIN)/python -m benchmarks.recipes $(ARGS)
	$(BIN)/python -m benchmarks.video
	$(BIN)/python -m benchmarks.threads $(ARGS)
	$(BIN)/python -m benchmarks.blend $(ARGS)
	$(BIN)/python -m benchmarks.text_blend
	$(BIN)/python -m benchmarks.order
	$(BIN)/python -m benchmarks.machine_code
	$(BIN)/python -m pytest -q benchmarks --benchmark-columns=min,median
	$(BIN)/python -m benchmarks.remote $(ARGS)

gpu-report: $(VENV)/.dali
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing gpuaug and torch into $(VENV), which takes a few minutes."
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	@echo "Installing gpuaug, torch and the test tools into $(VENV), which takes a few minutes."
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(VENV)/.dali: $(VENV)/.dev
	$(PIP) --editable '.[dev,dali]'
	touch $@

$(OLD_TRITON)/.installed: | $(BIN)/python
	$(PIP) --no-deps --upgrade --target $(OLD_TRITON) 'triton==3.6.*'
	touch $@
