# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-system test-slow test-frameworks test-gpu lint bench bench-scale bench-remote bench-parity bench-labelling

demo: .venv/has-core
	$(BIN)/wavefeed demo

# The manual as a site, in build/site. A broken link fails it.
docs: .venv/has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# The quick tests, which need no network. A process that runs out of tests takes some of the other's.
# Tests start many interpreters, and under PYTHONDONTWRITEBYTECODE each would compile the package again.
test: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Servers, kills, trainers and the docs' blocks. A file stays in one process, so its servers and ranks start once.
test-system: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'system and not slow'

test-slow: .venv/has-dev .venv/deepspeed .venv/oldest .venv/minimums .venv/clouds
	$(BIN)/pytest -m slow

# FunASR, fairseq, Parler-TTS and NeMo, each from PyPI in a folder of its own. fairseq needs a C++ compiler.
test-frameworks: .venv/has-dev $(patsubst %,.venv/frameworks/%/installed,funasr fairseq parler nemo)
	$(BIN)/pytest --numprocesses 2 -m slow tests/frameworks

# Every claim about GPUs, and then features_on= beside Lhotse's and DALI's features on the GPU.
test-gpu: .venv/has-dev .venv/dali-gpu
	$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "PyTorch finds no CUDA GPU.")'
	$(BIN)/pytest -m gpu
	PYTHONPATH=.venv/dali-gpu $(BIN)/python -m benchmarks.gpu $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# It needs the programs ffmpeg and flac, and SPDL needs FFmpeg's shared libraries.
bench: .venv/has-bench .venv/lhotse-2 .venv/dali-spdl
	$(BIN)/python -m benchmarks $(ARGS)

bench-scale: .venv/has-bench .venv/lhotse-2 .venv/grain
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-remote: .venv/has-bench
	$(BIN)/python -m benchmarks.remote $(ARGS)

bench-parity: .venv/has-bench
	$(BIN)/python -m benchmarks.parity $(ARGS)

bench-labelling: .venv/has-dev
	$(BIN)/python -m benchmarks.labelling $(ARGS)

# Two versions of Lhotse cannot share an environment, so the pre-release has a folder of its own.
.venv/lhotse-2: | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --target $@ lhotse==2.0.0a7

.venv/grain: | $(BIN)/python
	$(BIN)/python -m pip install --target $@ grain==0.2.19

# DALI runs on the CPU here, so the CUDA libraries that it requires are left out, and its other needs are listed.
.venv/dali-spdl: | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --target $@ spdl==0.8.0 spdl-core==0.8.0 spdl-io==0.8.0 \
		nvidia-dali-cuda120==2.4.0 astunparse==1.6.3 gast==0.7.0 libcst==1.10.0 makefun==1.16.0 nvtx==0.2.17 \
		optree==0.20.0

.venv/dali-gpu: | $(BIN)/python
	$(BIN)/python -m pip install --target $@ nvidia-dali-cuda120==2.4.0

# These two have folders of their own, which only the tests of trainers put on their path.
.venv/deepspeed: | .venv/has-dev
	DS_BUILD_OPS=0 DS_ACCELERATOR=cpu $(BIN)/python -m pip install --no-deps --no-build-isolation --target $@ \
		deepspeed==0.20.4 einops hjson msgpack ninja py-cpuinfo

.venv/oldest: | $(BIN)/python
	$(BIN)/python -m pip install --no-deps --target $@ transformers==5.3.0 lightning==2.6.0 tokenizers==0.22.2 \
		huggingface_hub==1.33.0 httpx==0.28.1 httpcore==1.0.9 kernels==0.10.5

.venv/frameworks/%/installed: tests/frameworks/requirements/%.txt | .venv/has-dev
	$(BIN)/python tests/frameworks/install.py $* $(@D)/site-packages
	touch $@

# The clients of Google's and Azure's stores, which the tests point at a stand-in on loopback.
.venv/clouds: | $(BIN)/python
	$(BIN)/python -m pip install --target $@ adlfs gcsfs

# An environment with the lowest version of each dependency.
.venv/minimums: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $@
	$@/bin/pip install $$($(PYTHON) scripts/minimums.py)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

# bigvgan, funasr and openai-whisper are references for tests. Their dependencies are left out: one is kaldiio, whose
# licence forbids this use, and another is a compiler for GPUs. mistral-common would hold NumPy back.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.$(if $(filter core,$*),,[$*])'
	$(if $(filter dev,$*),$(BIN)/python -m pip install --no-deps bigvgan==2.4.1 funasr==1.4.16 \
		mistral-common==1.13.1 openai-whisper==20250625)
	touch $@
