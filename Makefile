PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Installs Debian packages where that is possible. What needs them says so when they are missing.
APT = [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || dpkg -s $(1) >/dev/null 2>&1 \
	|| { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(1) >/dev/null; } || true

.PHONY: demo test test-torch test-torch-versions test-all test-runtimes test-gpu-compilers test-arm lint reference bench runtime checkers

demo: runtime
	$(BIN)/clkern demo

test: .venv/has-test runtime checkers
	$(BIN)/python -m pytest -q -n auto -m "not slow" --ignore tests/torch

test-torch: .venv/has-test-torch runtime
	$(BIN)/python -m pytest -q -n auto -m "not slow" tests/torch

test-torch-versions: runtime
	$(BIN)/python -m scripts.test_torch_versions $(ARGS) --versions $(VERSIONS)

test-all: .venv/has-test .venv/has-test-torch .venv/has-examples .venv/has-bench runtime checkers
	$(BIN)/python -m pytest -q -n auto

test-runtimes: .venv/has-test runtime
	$(BIN)/python -m scripts.test_runtimes $(RUNTIMES)

test-gpu-compilers: .venv/has-test
	$(BIN)/python -m scripts.gpu_compilers $(ARGS)

test-arm: .venv/has-test
	$(BIN)/python -m scripts.arm $(ARGS)

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference:
	$(PYTHON) scripts/reference.py

bench: .venv/has-bench .venv/has-examples .venv/has-compiled-peers runtime
	$(BIN)/python -m benchmarks $(foreach row,$(ROWS),'$(row)')

runtime: .venv/has-clkern
	@$(BIN)/python scripts/ensure_runtime.py

checkers:
	@$(call APT,oclgrind)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-clkern: setup.cfg | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/has-%: setup.cfg | .venv/has-clkern
	$(PIP) --editable ".[$*]"
	@touch $@

# CLBlast's binding and llama.cpp compile from source, and OpenVINO comes without its telemetry package.
# Without the two flags, GCC 12 drops the stores that configure AMX, and llama.cpp crashes.
# A row whose peer is missing is reported as not run.
.venv/has-compiled-peers: | .venv/has-bench
	$(call APT,libclblast-dev ocl-icd-opencl-dev g++ cmake)
	-$(PIP) pyclblast
	-$(PIP) --no-deps openvino
	-CXXFLAGS="-fno-tree-dse -fno-dse" CMAKE_ARGS="-DGGML_NATIVE=ON" $(PIP) --no-binary llama-cpp-python llama-cpp-python
	@touch $@
