# Each target first builds what it needs in .venv. To choose the interpreter: make test PYTHON=python3.12

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
OLDEST := .venv-oldest/bin/python
DEVICE ?= cuda

.PHONY: demo quick test test-oldest lint docs bench gpu-check
.NOTPARALLEL:

demo: .venv/core.stamp
	$(BIN)/covey train rover-tower
	$(BIN)/covey train pendulum-population

quick: .venv/dev.stamp
	$(BIN)/python -m pytest -n 2 -q --quick

test: .venv/dev.stamp
	$(BIN)/python -m pytest -n 2 -rfEs

test-oldest: .venv-oldest/stamp
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-oldest/kernels $(OLDEST) -m pytest -n 2 -q -rfEs --quick tests

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

docs: .venv/dev.stamp
	rm -rf build/api && mkdir -p build/api/covey && cp -R envs marl populations experiments build/api/covey
	$(BIN)/python -m mkdocs build
	@echo "The manual is in build/site/index.html"

bench: .venv/bench.stamp .venv-torch-peers/stamp .venv-jax-peers/stamp .venv-sbx-peers/stamp .venv-rltools-peers/stamp
	$(BIN)/python benchmarks/run.py

gpu-check: .venv/gpu-check.stamp
	$(BIN)/python benchmarks/gpu_check.py --device $(DEVICE)

.venv/gpu-check.stamp: .venv/core.stamp
	$(INSTALL) ".[gpu-check]"
	@touch $@

# Each dependency in pyproject.toml, at exactly its lower bound.
.venv-oldest/stamp: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' $< >.venv-oldest/bounds.txt
	$(OLDEST) -m pip install --no-compile --constraint .venv-oldest/bounds.txt --editable ".[test]"
	@touch $@

.venv/bench.stamp: .venv/dev.stamp
	$(INSTALL) ".[bench]"
	@touch $@

.venv-%-peers/stamp: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --requirement $<
	@touch $@

.venv/core.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[dev]"
	@touch .venv/core.stamp $@

# pip is the last thing that `venv` puts in place, so a creation that failed is tried again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "covey needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) --version 2>/dev/null || echo missing);" \
			"name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
