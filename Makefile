PYTHON ?= python3
# The variable lets pyenv, if that is in use, find a version that is installed and not selected.
NEWEST_PYTHON ?= PYENV_VERSION=3.13 python3.13
BIN := .venv/bin
DEMO := runs/demo
EXTRAS := chinese,ctranslate2,dev,demo,documents,notebooks,onnx,serve,sklearn,tables,tfds
# Compiling every file of every package would double the time of an install; Python compiles what it imports.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Without bytecode, which our install leaves to the first import, every command would compile its Python again.
unexport PYTHONDONTWRITEBYTECODE
# The tests spend their time compiling, on one core each.
PYTEST := pytest --numprocesses 2 --dist loadfile
QUICK := -m 'not slow and not peers and not accelerator'

.PHONY: install cuda-newest demo test test-slow test-oldest test-newest test-all check bench race notebooks test-gpu bench-gpu gpu-report

install: .venv/installed

# The demo installs only what it needs, so that it starts sooner.
.venv/demo: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable '.[demo]'
	touch $@

.venv/installed: .venv/demo
	$(PIP) --editable '.[$(EXTRAS)]'
	touch $@

.venv/peers: .venv/installed
	$(PIP) --editable '.[peers]'
	touch $@

# Apart, since JAX looks for a GPU wherever its plugin is installed.
.venv/cuda/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv/cuda
	.venv/cuda/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[cuda]'
	touch $@

# With no pins, and brought up to date each time.
cuda-newest:
	test -x .venv/cuda-newest/bin/python || $(NEWEST_PYTHON) -m venv .venv/cuda-newest
	.venv/cuda-newest/bin/python -m pip install --quiet --no-compile --upgrade --upgrade-strategy eager --editable '.[cuda]'

# Apart, since Eole pins libraries that tfm uses too. It imports aiohttp without asking for it.
.venv/eole/installed:
	$(PYTHON) -m venv .venv/eole
	.venv/eole/bin/python -m pip install --quiet eole==0.6.4 torch==2.13.0 aiohttp
	touch $@

demo: .venv/demo
	$(BIN)/tfm train --minutes 4 --valid-size 500 --out $(DEMO)
	@$(BIN)/python examples/show_translations.py $(DEMO)

test: install
	$(BIN)/$(PYTEST) $(QUICK)

test-slow: install
	$(BIN)/$(PYTEST) -m 'slow and not slowest'

# The readers of the Hub and of Parquet, with the oldest releases that pyproject.toml allows put before the pinned ones.
test-oldest: install
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/oldest \
		$$(grep -oE '(huggingface_hub|pyarrow)>=[0-9.]+' pyproject.toml | tr '>' '=')
	PYTHONPATH=.venv/oldest PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/pytest $(QUICK) \
		-k 'hub or parquet' tests/interop/huggingface/test_hub.py tests/data/test_formats.py

# With no pins, so that it meets the libraries that a new user gets today.
test-newest:
	test -x .venv/newest/bin/python || $(NEWEST_PYTHON) -m venv .venv/newest
	.venv/newest/bin/python -m pip install --quiet --no-compile --upgrade --upgrade-strategy eager --editable '.[$(EXTRAS)]'
	.venv/newest/bin/$(PYTEST) $(QUICK)

test-all: .venv/peers .venv/cuda/installed cuda-newest test-oldest test-newest
	$(BIN)/$(PYTEST) -m 'not accelerator'

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: install
	$(BIN)/python -m notebooks.run

bench: .venv/peers
	$(BIN)/python -m benchmarks.speed.compare --data '$(DATA)' $(if $(REPORT),--report '$(REPORT)') $(if $(KEEP),--keep '$(KEEP)') $(JOBS)

race: .venv/peers .venv/eole/installed
	EOLE=.venv/eole/bin/eole $(BIN)/python -m benchmarks.races.race --data '$(DATA)' $(RACES)

# These install nothing: PYTHON has JAX for its accelerator, this project's dependencies, and pytest or the peers.
test-gpu:
	TFM_TEST_ACCELERATOR=1 $(PYTHON) -m pytest -m accelerator tests/accelerator

bench-gpu:
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTHON) -m benchmarks.speed.compare train_bert_base train_transformer_base $(if $(REPORT),--report '$(REPORT)')

gpu-report:
	$(PYTHON) -m benchmarks.scale.gpu_report $(if $(REPORT),--report '$(REPORT)')
