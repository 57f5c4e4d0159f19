PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint conformance fuzz faults soak bench

demo: $(VENV)/.runtime
	$(BIN)/python -m examples.run_demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

conformance faults soak: $(VENV)/.dev
	$(BIN)/python -m tests.$@ $(ARGS)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: EXTRAS = all
$(VENV)/.dev: EXTRAS = dev
$(VENV)/.fuzz: EXTRAS = dev,fuzz
$(VENV)/.runtime $(VENV)/.dev $(VENV)/.fuzz: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
