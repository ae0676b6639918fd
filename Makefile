# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench

demo: .venv/has-core
	$(BIN)/wavefeed demo

test: .venv/has-dev
	$(BIN)/pytest

test-slow: .venv/has-dev
	$(BIN)/pytest -m slow

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# funasr is a reference for tests. Its dependencies are left out: one is kaldiio, whose licence forbids this use.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.$(if $(filter core,$*),,[$*])'
	$(if $(filter dev,$*),$(BIN)/python -m pip install --no-deps funasr==1.4.16)
	touch $@
