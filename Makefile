# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto

.PHONY: demo test test-cuda gpu test-peers test-arm nightly warmup-bench fuzz lint bench

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

test: $(VENV)/.test
	$(PYTEST)

test-cuda: $(VENV)/.test $(VENV)/.cuda
	$(PYTEST) -m "cuda and not nightly" --stand-in

# On a machine with a GPU and a CUDA build of PyTorch.
gpu: $(VENV)/.test $(VENV)/.cuda
	$(BIN)/python -m pytest -q -n 4 -m cuda --require-gpu
	$(BIN)/python -m bench --gpu

test-peers: $(VENV)/.test $(VENV)/.peers $(VENV)/mxnet
	$(BIN)/python -m pip install --quiet --no-deps d2l==1.0.3 financepy==1.1.2 hapsira==0.18.0 quantecon==0.11.4 \
		empymod==2.6.1 librosa==0.11.0 pylops==2.9.0 stumpy==1.14.1 tslearn==0.11.0
	MXNET_PYTHON=$(VENV)/mxnet/bin/python $(PYTEST) -m peers

test-arm: $(VENV)/arm
	PYTHONPATH=. qemu-aarch64 -L $</aarch64-conda-linux-gnu/sysroot $</bin/python tests/tools/smoke.py

nightly: warmup-bench $(VENV)/.test $(VENV)/.cuda
	$(PYTEST) -m nightly --stand-in

# Measures commits, not the working tree. BASE is the one to compare HEAD with.
warmup-bench: $(VENV)/.nightly
	$(BIN)/python -m bench.regressions $(BASE)

fuzz: $(VENV)/.test $(VENV)/.nightly
	for reader in mxnet numpy safetensors graph states; do \
		$(BIN)/python tests/tools/fuzz.py $$reader -max_total_time=60 || exit; done

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers
	$(BIN)/python -m bench $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The real MXNet needs an old NumPy, and so an environment of its own.
$(VENV)/mxnet: | $(BIN)/python
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet "numpy<1.24" mxnet==1.9.1

$(VENV)/arm: | $(BIN)/python
	micromamba create --yes --prefix $(abspath $@) --platform linux-aarch64 --channel conda-forge \
		python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
	$(BIN)/python -m pip install --quiet --target $@/lib/python3.12/site-packages --python-version 3.12 \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: .

# A stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
