PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OUTPUT := demo-output

# The extra that fits this machine.
CUDA_EXTRA = $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version *: *12\.'),cuda12,cuda)
DEVICE_EXTRA := $(shell if nvidia-smi -L >/dev/null 2>&1; then echo $(CUDA_EXTRA); \
	elif [ -e /dev/kfd ]; then echo hip; else echo cpu; fi)
COMPILED := pyproject.toml setup.py $(wildcard $(addprefix src/kernelrig/launch/,*.pxi *.pyx runtime/*))

# Tests in one file share their tuning runs, so a file stays on one worker.
PYTEST := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: demo test test-slow lint

demo: $(VENV)/installed-$(DEVICE_EXTRA)
	@$(BIN)/kernelrig devices
	@mkdir -p $(OUTPUT)
	$(BIN)/kernelrig tune gemm --workload examples/demo_workload.log --results $(OUTPUT)/runs.db
	$(BIN)/kernelrig ship $(OUTPUT)/runs.db -o $(OUTPUT)/ops.krig
	$(BIN)/python examples/demo_call.py $(OUTPUT)/ops.krig

test: lint
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: $(COMPILED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	$(BIN)/python -m compileall -q src
	touch $@
