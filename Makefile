# Each target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Tests start many interpreters, which need the bytecode, and keep the cores busy without OpenBLAS.
QUICK := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1

.PHONY: test fuzz strain planted aarch64 lint demo digits notebooks notebook-outputs install-check bench gpu-wheels gpu-check

test: .venv/dev.stamp .venv/demo.stamp .venv/tf.stamp .venv/tune.stamp .venv/notebook.stamp .venv/digits.stamp .venv/pycuda.stamp aarch64
	$(QUICK) $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --nbmake tests notebooks

# These are system packages, so no stamp in .venv can say that they are still there.
aarch64:
	tools/install_aarch64

# ARGS are the options of the first campaign. `exec` lets it have the signals that make passes on.
fuzz: .venv/dev.stamp .venv/tf.stamp .venv/tune.stamp
	cd tests && exec ../$(BIN)/python -m law.campaign $(ARGS)
	cd tests && exec ../$(BIN)/python -m readers.campaign
	$(MAKE) strain

strain: .venv/dev.stamp .venv/tf.stamp .venv/tune.stamp
	$(BIN)/python -m pytest -m long tests/strain

planted: .venv/dev.stamp
	cd tests && exec ../$(BIN)/python -m law.planted $(ARGS)

lint: .venv/dev.stamp .venv/tf.stamp .venv/tune.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/demo.stamp
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

digits: .venv/tf.stamp .venv/digits.stamp
	$(BIN)/python examples/digits.py

notebooks: .venv/lab.stamp
	$(BIN)/jupyter lab --ServerApp.default_url=/lab/tree/notebooks

notebook-outputs: .venv/lab.stamp
	$(BIN)/python tools/run_notebooks.py $(ARGS)

# This leaves .venv alone. PYTHON is the version to try.
install-check:
	tools/check_install $(PYTHON)

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks --write build/bench $(ARGS)

# These two leave .venv alone. The wheels are for a machine with a GPU and no network, whose
# version of Python GPU_PYTHON must have.
GPU_PYTHON ?= $(PYTHON)

gpu-wheels:
	tools/gpu_wheels $(GPU_PYTHON)

gpu-check:
	$(GPU_PYTHON) tools/gpu_check.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Two runs of pip in one environment would trip over each other.
.NOTPARALLEL:

# pip would build pycuda only where there is a CUDA toolkit and a driver.
.venv/pycuda.stamp: tools/build_pycuda | $(BIN)/python
	wheel=$$(tools/build_pycuda $(BIN)/python) && $(INSTALL) "$$wheel"
	touch $@

.venv/%.stamp: setup.cfg | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@
