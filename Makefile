# Every target does its own set-up, in .venv. `make demo ARGS="--threads 4"` passes options on.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# A GPU machine's usual stack: a recent Python, the oldest supported torch, and all else newest.
GPU_STACK := $(VENV)/gpu-stack
# There is a process for each core, so more threads in BLAS or torch would only spin.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-gpu-stack test-seaweedfs lint bench gpu-report gpu-kit

demo: $(VENV)/.installed
	$(BIN)/gpuaug demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-gpu-stack: BIN := $(GPU_STACK)/bin
test-gpu-stack: $(GPU_STACK)/.installed
	EXPECTED_TRITON=3.6 $(PYTEST) -k 'not planted' tests/kernels tests/test_main_job.py \
		tests/decode/test_video.py tests/pipeline/test_clips.py tests/pipeline/test_decode_on.py $(ARGS)

# The S3 tests again, against a real object store.
test-seaweedfs: $(VENV)/.dev
	.ci/with-seaweedfs $(VENV)/seaweedfs $(BIN)/python -m pytest -q tests/sources/remote/test_s3.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.dali
	$(BIN)/python -m benchmarks.loaders --all $(ARGS)
	$(BIN)/python -m benchmarks.recipes $(ARGS)
	$(BIN)/python -m benchmarks.video
	$(BIN)/python -m benchmarks.threads $(ARGS)
	$(BIN)/python -m benchmarks.jpeg_host $(ARGS)
	$(BIN)/python -m benchmarks.jpeg_code
	$(BIN)/python -m benchmarks.supervised $(ARGS)
	$(BIN)/python -m benchmarks.blend $(ARGS)
	$(BIN)/python -m benchmarks.blend_start
	$(BIN)/python -m benchmarks.text_blend
	$(BIN)/python -m benchmarks.order
	$(BIN)/python -m benchmarks.machine_code
	$(BIN)/python -m benchmarks.augment
	$(BIN)/python -m pytest -q benchmarks --benchmark-columns=min,median
	$(BIN)/python -m benchmarks.remote $(ARGS)

gpu-report: $(VENV)/.dali
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

gpu-kit: $(VENV)/.dev
	$(BIN)/python -m benchmarks.kit $(ARGS)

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

$(GPU_STACK)/bin/python:
	python=$$(.ci/recent-python $(VENV)/recent-python) && "$$python" -m venv $(GPU_STACK)

$(GPU_STACK)/.installed: pyproject.toml | $(GPU_STACK)/bin/python
	@echo "Installing torch 2.11 and Triton 3.6 into $(GPU_STACK), which takes a few minutes."
	$(GPU_STACK)/bin/python -m pip install --quiet --no-compile --upgrade --upgrade-strategy eager \
		--editable '.[video]' 'torch==2.11.*' 'torchvision==0.26.*' 'triton==3.6.*' \
		pytest pytest-xdist scipy timm
	touch $@
