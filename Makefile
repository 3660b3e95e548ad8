PYTHON ?= python3
# For a second Python: make test PYTHON=python3.15 VENV=.venv-3.15
VENV ?= .venv
BIN := $(VENV)/bin
COMMA := ,

# The CUDA version that the driver reports, if there is one.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
CUDA := $(if $(filter 12,$(DRIVER_CUDA)),cuda12,cuda13)
# The tests compile GPU kernels even where there is no GPU. CuPy and dask-cuda need Linux.
TEST_EXTRAS := dev$(if $(filter Linux,$(shell uname)),$(COMMA)$(CUDA))
# The pins of NVIDIA's packages are for CUDA 13.
PINS := $(if $(filter cuda12,$(CUDA)),grep -v -e ^cuda- -e ^nv,cat) constraints.txt
# Most installed modules are never imported, so Python compiles each on first use instead.
INSTALL = $(PINS) > $(VENV)/constraints.txt && \
	$(BIN)/python -m pip install --quiet --no-compile --constraint $(VENV)/constraints.txt --editable
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all lint gpu-check gpu-wheels

run: $(VENV)/can-run
	$(BIN)/gpubatch run configs/job.yaml --overwrite

test: $(VENV)/can-test
	$(PYTEST) -m "not slow" $(TESTS)

test-all: $(VENV)/can-test
	$(PYTEST) $(TESTS)

lint: $(VENV)/can-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With WHEELS=folder, nothing is downloaded: the wheels go beside what $(PYTHON) already has.
# REHEARSE=1 is for the stand-in; see .ci/gpu-check.
ifdef WHEELS
gpu-check:
	rm -rf .gpu-check
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target .gpu-check $(WHEELS)/*.whl
	PYTHONPATH="$$PYTHONPATH$${PYTHONPATH:+:}$(CURDIR):$(CURDIR)/.gpu-check" \
		$(PYTHON) benchmarks/gpu_check.py $(if $(REHEARSE),--rehearse) $(REPORT)
else
gpu-check: $(VENV)/can-test
	$(BIN)/python benchmarks/gpu_check.py $(if $(REHEARSE),--rehearse) $(REPORT)
endif

# For an offline $(WHEELS_ARCH) Linux image with Python $(WHEELS_PYTHON).
WHEELS_PYTHON ?= 3.12
WHEELS_ARCH ?= x86_64
gpu-wheels: $(BIN)/python
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: \
		--python-version $(WHEELS_PYTHON) \
		$(foreach glibc,2014 _2_17 _2_27 _2_28,--platform manylinux$(glibc)_$(WHEELS_ARCH)) \
		--constraint constraints.txt --requirement benchmarks/gpu-wheels.txt \
		--dest $(or $(WHEELS),wheels)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/can-run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".$(if $(DRIVER_CUDA),[$(CUDA)])"
	touch $@

$(VENV)/can-test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$(TEST_EXTRAS)]"
	touch $@
