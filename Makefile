PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= build/lowest
HEADERS := $(shell find stages symbolizer -name '*.pxd')
COMPILED := setup.py $(HEADERS) $(HEADERS:.pxd=.py)
INTERPRETED := tests/stages tests/symbolizer/common/test_containers.py tests/symbolizer/indexer/test_line_programs.py --ignore tests/stages/formats/test_flamegraph.py

.PHONY: demo demo-images test test-interpreted test-lowest lint conformance fuzz faults soak cluster bench bench-images

demo: $(VENV)/.runtime
	$(BIN)/python -m examples.run_demo

demo-images: $(VENV)/.runtime
	$(BIN)/python -m examples.run_image_demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist loadfile $(ARGS)

# The same files, as they run where there is no compiler.
test-interpreted: $(VENV)/.dev
	$(BIN)/python -m pytest -p tests.support.interpreted $(or $(ARGS),$(INTERPRETED))

# uv chooses the versions, which pip cannot. Each of our own dependencies gets the lowest that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --extra all \
		--no-deps --output-file $(LOWEST)/lowest.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest $(or $(ARGS),-n 4 --dist loadfile)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance faults soak cluster: $(VENV)/.dev
	$(BIN)/python -m tests.$@ $(ARGS)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

bench-images: $(VENV)/.dev
	$(BIN)/python -m benchmarks.images $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The build tools stay in the environment, so that an edit recompiles only what it touches.
$(VENV)/.tools: constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt cython setuptools
	touch $@

$(VENV)/.compiled: $(COMPILED) $(VENV)/.tools
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

$(VENV)/.runtime: EXTRAS = all
$(VENV)/.dev: EXTRAS = dev
$(VENV)/.fuzz: EXTRAS = dev,fuzz
$(VENV)/.runtime $(VENV)/.dev $(VENV)/.fuzz: pyproject.toml constraints.txt | $(VENV)/.compiled
	$(BIN)/pip install --quiet --no-build-isolation --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
