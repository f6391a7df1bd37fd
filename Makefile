# Every target does its own set-up, in .venv. `make demo ARGS="--threads 4"` passes options on.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Bytecode is left to the first import, which must be allowed to keep it, or else every process
# that a test starts compiles torch anew.
PIP := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# There is a process for each core, so more threads in BLAS or torch would only spin.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

# The two ends of what pyproject.toml allows. Each has an environment of its own in $(VENV).
# uv makes those, because pip cannot choose the lowest versions.
UV := $(VENV)/bin/python -m uv --quiet
STACKS := oldest newest
oldest_PYTHON := 3.10
oldest_RESOLUTION := lowest-direct
newest_PYTHON := 3.13
newest_RESOLUTION := highest
STACK_EXTRAS := --extra lmdb --extra parquet --extra s3 --extra video

.PHONY: demo test test-all $(STACKS:%=test-%) test-seaweedfs lint bench gpu-report gpu-kit

demo: $(VENV)/.installed
	$(BIN)/gpuaug demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

# In one process, since most of the time goes to imports and compiling, which each would repeat.
$(STACKS:%=test-%): test-%: $(VENV)/%/.installed
	GPUAUG_TEST_STACK=$* OMP_NUM_THREADS=1 $(VENV)/$*/bin/python -m pytest -q \
		-k 'not planted and (not slow or sm_120)' $$(grep ^tests tests/stacks.txt) $(ARGS)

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
	$(BIN)/python -m benchmarks.shapes $(ARGS)
	$(BIN)/python -m benchmarks.switching $(ARGS)
	$(BIN)/python -m benchmarks.video
	$(BIN)/python -m benchmarks.threads $(ARGS)
	$(BIN)/python -m benchmarks.jpeg_host $(ARGS)
	$(BIN)/python -m benchmarks.jpeg_code
	$(BIN)/python -m benchmarks.supervised $(ARGS)
	$(BIN)/python -m benchmarks.blend $(ARGS)
	$(BIN)/python -m benchmarks.blend_start
	$(BIN)/python -m benchmarks.text_blend
	$(BIN)/python -m benchmarks.order
	$(BIN)/python -m benchmarks.shuffle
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

$(VENV)/.uv: | $(BIN)/python
	$(PIP) uv
	touch $@

# It waits for uv, so that two runs of pip never write to one environment at once.
$(VENV)/.dev: pyproject.toml | $(VENV)/.uv
	@echo "Installing gpuaug, torch and the test tools into $(VENV), which takes a few minutes."
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(VENV)/.dali: $(VENV)/.dev
	$(PIP) --editable '.[dev,dali]'
	touch $@

# The versions are chosen first, so that the test tools have no say in them. The newest Triton may
# be out before a torch that asks for it.
$(STACKS:%=$(VENV)/%/.installed): $(VENV)/%/.installed: pyproject.toml | $(VENV)/.uv
	@echo "Installing the $* torch, Triton and all else into $(@D)."
	python=$$(.ci/find-python $($*_PYTHON) $(VENV)/python$($*_PYTHON)) && \
		$(UV) venv --clear --python "$$python" $(@D)
	$(UV) pip compile --python $(@D) --resolution $($*_RESOLUTION) $(STACK_EXTRAS) \
		pyproject.toml --output-file $(@D)/versions.txt
	$(UV) pip install --python $(@D) --requirements $(@D)/versions.txt --editable . \
		pytest scipy timm
	$(if $(filter newest,$*),$(UV) pip install --python $(@D) --no-deps --upgrade triton)
	touch $@
