PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
# Compiling every file of every package would double the time of an install; Python compiles what it imports.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# The tests spend their time compiling, on one core each.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-slow test-all check bench race notebooks test-gpu bench-gpu gpu-report

install: .venv/installed

# The demo installs only what it needs, so that it starts sooner.
.venv/demo: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable '.[demo]'
	touch $@

.venv/installed: .venv/demo
	$(PIP) --editable '.[chinese,ctranslate2,dev,demo,notebooks,onnx,sklearn,tables,tfds]'
	touch $@

.venv/peers: .venv/installed
	$(PIP) --editable '.[peers]'
	touch $@

# Apart, since JAX looks for a GPU wherever its plugin is installed.
.venv/cuda/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv/cuda
	.venv/cuda/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[cuda]'
	touch $@

# Apart, since Eole pins libraries that tfm uses too. It imports aiohttp without asking for it.
.venv/eole/installed:
	$(PYTHON) -m venv .venv/eole
	.venv/eole/bin/python -m pip install --quiet eole==0.6.4 torch==2.13.0 aiohttp
	touch $@

demo: .venv/demo
	$(BIN)/tfm train --minutes 4 --max-length 48 --dropout 0 --valid-size 500 --out $(DEMO)
	@$(BIN)/python examples/show_translations.py $(DEMO)

test: install
	$(PYTEST) -m 'not slow and not peers and not accelerator'

test-slow: install
	$(PYTEST) -m 'slow and not slowest'

test-all: .venv/peers .venv/cuda/installed
	$(PYTEST) -m 'not accelerator'

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: install
	$(BIN)/python -m notebooks.run

bench: .venv/peers
	$(BIN)/python -m benchmarks.compare --data '$(DATA)' $(if $(REPORT),--report '$(REPORT)') $(JOBS)

race: .venv/peers .venv/eole/installed
	EOLE=.venv/eole/bin/eole $(BIN)/python -m benchmarks.race --data '$(DATA)' $(RACES)

# These install nothing: PYTHON has JAX for its accelerator, this project's dependencies, and pytest or the peers.
test-gpu:
	TFM_TEST_ACCELERATOR=1 $(PYTHON) -m pytest -m accelerator tests/accelerator

bench-gpu:
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTHON) -m benchmarks.compare train_bert_base train_transformer_base $(if $(REPORT),--report '$(REPORT)')

gpu-report:
	$(PYTHON) -m benchmarks.gpu_report $(if $(REPORT),--report '$(REPORT)')
