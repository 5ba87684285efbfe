# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
# Makes an environment with Python 3.12 or later, in the folder that follows it.
LATER_PYTHON ?= python3.12 -m venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
# `make nightly NIGHTS=7` runs a seventh of each grid, and another on each day.
NIGHTS ?= 1
# Installed without their dependencies, as those name an old NumPy, MXNet itself, and an OpenCV that needs a display.
TOOLKITS := gluoncv==0.10.5.post0 gluonnlp==0.10.0 gluonts==0.16.2

.PHONY: demo test test-cuda test-ptx gpu test-peers test-toolkits test-oldest-numba test-next-numba test-arm nightly test-grids test-grids-ptx warmup-bench fuzz lint docs bench

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

# Many tests start a process, which must not compile the source anew where Python is set to write no bytecode.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q numbagrad
	$(PYTEST)

test-cuda: $(VENV)/.test $(VENV)/.cuda test-ptx
	$(PYTEST) -m "cuda and not nightly" --stand-in

# The same tests with a later Python and NumPy 2.5, which numba-cuda does not expect, and on NVVM's own output.
test-ptx: $(VENV)/later/.cuda
	$(VENV)/later/bin/python -m pytest -q -n auto --dist worksteal -m "cuda and not nightly" --stand-in --ptx

# On a machine with a GPU. The peers are builds for CUDA, and so have an environment of their own.
gpu: $(VENV)/gpu/.installed
	$(<D)/bin/python -m numbagrad selftest --device cuda:0
	$(<D)/bin/python -m pytest -q -n 4 -m cuda --require-gpu
	$(<D)/bin/python -m bench --gpu

test-peers: $(VENV)/.test $(VENV)/.peers $(VENV)/mxnet/.toolkits
	$(BIN)/python -m pip install --quiet --no-deps d2l==1.0.3 financepy==1.1.2 hapsira==0.18.0 quantecon==0.11.4 \
		empymod==2.6.1 librosa==0.11.0 pylops==2.9.0 stumpy==1.14.1 tslearn==0.11.0 $(TOOLKITS)
	MXNET_PYTHON=$(abspath $(VENV))/mxnet/bin/python $(PYTEST) -m peers

# More models of GluonCV, GluonNLP and GluonTS than test-peers has time for.
test-toolkits: $(VENV)/.test $(VENV)/.peers $(VENV)/mxnet/.toolkits
	$(BIN)/python -m pip install --quiet --no-deps $(TOOLKITS)
	MXNET_PYTHON=$(abspath $(VENV))/mxnet/bin/python $(PYTEST) -m nightly --nights $(NIGHTS) tests/mxnet/test_toolkits.py

# The suite with the oldest Numba that is admitted; and with the newest that there is, release candidates included.
test-oldest-numba: $(VENV)/numba/.test
	$(<D)/bin/python -m pip install --quiet "numba==0.67.*"
	$(<D)/bin/python -m pytest -q -n auto

test-next-numba: $(VENV)/numba/.test
	$(<D)/bin/python -m pip install --quiet --upgrade --pre numba
	NUMBAGRAD_ALLOW_UNTESTED=1 $(<D)/bin/python -m pytest -q -n auto

test-arm: $(VENV)/arm
	PYTHONPATH=. qemu-aarch64 -L $</aarch64-conda-linux-gnu/sysroot $</bin/python tests/tools/smoke.py

# Each stage is a target, so that `make --keep-going` runs the others when one fails.
nightly: warmup-bench test-toolkits test-grids test-grids-ptx

test-grids: $(VENV)/.test $(VENV)/.cuda
	$(PYTEST) -m nightly --stand-in --nights $(NIGHTS) --ignore tests/mxnet/test_toolkits.py

test-grids-ptx: $(VENV)/.test $(VENV)/.cuda
	$(PYTEST) -m cuda --stand-in --ptx --nights $(NIGHTS) --ignore tests/cuda/test_assembly.py

# Measures commits, not the working tree. BASE is the one to compare HEAD with.
warmup-bench: $(VENV)/.nightly
	$(BIN)/python -m bench.regressions $(BASE)

fuzz: $(VENV)/.test $(VENV)/.nightly
	for reader in mxnet numpy safetensors index table graph states updater recordio; do \
		$(BIN)/python tests/tools/fuzz.py $$reader -max_total_time=60 || exit; done

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in build/site.
docs: $(VENV)/.docs
	$(BIN)/python -m mkdocs build --strict

bench: $(VENV)/.peers $(VENV)/mxnet
	MXNET_PYTHON=$(abspath $(VENV))/mxnet/bin/python $(BIN)/python -m bench $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The real MXNet needs an old NumPy, and so an environment of its own.
$(VENV)/mxnet: | $(BIN)/python
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet "numpy<1.24" mxnet==1.9.1

$(VENV)/mxnet/.toolkits: | $(VENV)/mxnet
	$(@D)/bin/python -m pip install --quiet "numpy<1.24" "pandas<3" "opencv-python-headless<4.12" matplotlib packaging \
		portalocker pydantic scipy toolz tqdm yacs
	$(@D)/bin/python -m pip install --quiet --no-deps $(TOOLKITS)
	touch $@

$(VENV)/later/bin/python: | $(BIN)/python
	$(LATER_PYTHON) $(abspath $(VENV)/later)

$(VENV)/later/.cuda: pyproject.toml | $(VENV)/later/bin/python
	$(@D)/bin/python -m pip install --quiet --editable ".[test,cuda]" "numpy>=2.5"
	touch $@

$(VENV)/numba/.test: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

$(VENV)/gpu/.installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test,cuda,gpu-peers]"
	touch $@

$(VENV)/arm: | $(BIN)/python
	micromamba create --yes --prefix $(abspath $@) --platform linux-aarch64 --channel conda-forge \
		python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
	$(BIN)/python -m pip install --quiet --target $@/lib/python3.12/site-packages --python-version 3.12 \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: .

# A stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
