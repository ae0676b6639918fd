# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-system test-slow lint bench bench-scale bench-remote bench-parity

demo: .venv/has-core
	$(BIN)/wavefeed demo

# The quick tests, which need no network. A process that runs out of tests takes some of the other's.
# Tests start many interpreters, and under PYTHONDONTWRITEBYTECODE each would compile the package again.
test: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Servers, kills, trainers and the docs' blocks. A file stays in one process, so its servers and ranks start once.
test-system: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'system and not slow'

test-slow: .venv/has-dev
	$(BIN)/pytest -m slow

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-bench .venv/lhotse-2
	$(BIN)/python -m benchmarks $(ARGS)

bench-scale: .venv/has-bench .venv/lhotse-2
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-remote: .venv/has-bench
	$(BIN)/python -m benchmarks.remote $(ARGS)

bench-parity: .venv/has-bench
	$(BIN)/python -m benchmarks.parity $(ARGS)

# Two versions of Lhotse cannot share an environment, so the pre-release has a folder of its own.
.venv/lhotse-2: | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --target $@ lhotse==2.0.0a7

$(BIN)/python:
	$(PYTHON) -m venv .venv

# funasr is a reference for tests. Its dependencies are left out: one is kaldiio, whose licence forbids this use.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.$(if $(filter core,$*),,[$*])'
	$(if $(filter dev,$*),$(BIN)/python -m pip install --no-deps funasr==1.4.16)
	touch $@
