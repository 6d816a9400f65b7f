PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# The tests start hundreds of processes, each of which would compile our source again.
unexport PYTHONDONTWRITEBYTECODE
PEER := .venv-peer
MLAGENTS := .venv-mlagents
PROTOS := footsiesgym/footsies/game/footsies.proto footsiesgym/unity/mlagents.proto
NAME := run-$(shell date +%y%m%d-%H%M%S)
# An environment that another Python made would keep that Python, unless it is cleared.
venv_arguments = $(1) $(shell [ "$$($(1)/bin/python -V 2>&1)" = "$$($(PYTHON) -V)" ] || echo --clear)

.PHONY: setup screen peers play train kernels lint test test-all test-gpu format proto benchmark

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv $(call venv_arguments,.venv)
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable '.[dev]'
	@# On all cores, where pip would use one. Some packages hold files that are not meant to compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

peers: $(PEER)/installed $(MLAGENTS)/installed

# The footsies-gym package has our import name, so it needs an environment of its own.
$(PEER)/installed: constraints.txt .python-version
	$(PYTHON) -m venv $(call venv_arguments,$(PEER))
	$(PEER)/bin/python -m pip install --constraint constraints.txt footsies-gym==1.0.1
	touch $@

# mlagents-envs needs an older protobuf and Pillow. It runs without its other pins, such as Python 3.10.
$(MLAGENTS)/installed: constraints.txt .python-version
	$(PYTHON) -m venv $(call venv_arguments,$(MLAGENTS))
	$(MLAGENTS)/bin/python -m pip install protobuf==3.20.3 pillow==13.0.0 setuptools $(shell grep -iE '^(grpcio|numpy|pyyaml)==' constraints.txt)
	$(MLAGENTS)/bin/python -m pip install --no-deps --ignore-requires-python mlagents-envs==1.1.0
	touch $@

play: setup
	$(BIN)/footsies play $(ARGS)

# For example: make train NAME=wide ARGS='experiment=footsies_wide seed=1'
train: setup
	$(BIN)/footsies train --experiment-name '$(NAME)' $(ARGS)

# One test plays in a real window, with real key presses.
screen:
	@command -v Xvfb && command -v xdotool || $(SUDO) sh -c 'apt-get update && apt-get install -y xvfb xdotool'

# Once each, where the tests' two processes would both compile them.
kernels: setup
	echo polyterra footsies tee_arena crossy_road | xargs -n 1 -P 2 $(BIN)/python -c \
	  'import sys, footsiesgym; footsiesgym.make_batch(sys.argv[1]).reset()'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test:
	$(MAKE) --jobs 2 setup screen peers kernels lint
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not slow'

test-all: test
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

test-gpu: setup
	$(BIN)/python -m testing.gpu

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

proto: setup
	$(foreach proto,$(PROTOS),$(BIN)/python -m grpc_tools.protoc -I$(dir $(proto)) --descriptor_set_out=$(proto:.proto=.binpb) $(notdir $(proto)) &&) true

benchmark: setup peers
	$(BIN)/footsies benchmark --peer $(PEER)/bin/python --mlagents $(MLAGENTS)/bin/python $(ARGS)
