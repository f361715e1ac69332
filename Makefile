# Needs only Python 3.11 or later. Everything is installed under .venv* and build/.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := -m pytest -n auto --maxprocesses 8 --dist worksteal
MARKERS := not system and not root

# torch's usual Linux build brings gigabytes of CUDA libraries. Without an NVIDIA driver,
# take the newest CPU build among pip's sources, if there is one.
CPU_TORCH = $(shell command -v nvidia-smi >/dev/null \
	|| $(BIN)/python -m pip index versions torch 2>/dev/null | grep -o '[0-9.]*+cpu' | head -n 1)
TORCH ?= torch$(addprefix ==,$(CPU_TORCH))

TOOLS := build/tools
export PATH := $(PATH):$(abspath $(TOOLS)/bin)

.PHONY: install demo test test-quick test-lowest test-system test-hosts programs lint bench docs

install: $(VENV)/.installed

.PRECIOUS: %/.created
%/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --upgrade 'pip>=25.1'
	touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.created
	$(PIP) --editable .
	touch $@

$(VENV)/.test: $(VENV)/.installed
	$(PIP) '$(TORCH)'
	$(PIP) --group test
	touch $@

$(VENV)/.curate: $(VENV)/.installed
	$(PIP) --group curate
	touch $@

$(VENV)/.lint: $(VENV)/.installed
	$(PIP) --group lint
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(PIP) --group bench
	touch $@

.venv-quick/.test: pyproject.toml .venv-quick/.created
	.venv-quick/bin/python -m pip install --quiet --editable . --group test-quick
	touch $@

# Made afresh, since uv would keep a package that is newer than the lowest.
.venv-lowest/.test: pyproject.toml .venv-quick/.created
	.venv-quick/bin/python -m pip install --quiet 'uv>=0.8'
	.venv-quick/bin/uv venv --quiet --clear --python .venv-quick/bin/python .venv-lowest
	.venv-quick/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable '.[chat,hf,s3]' --group test-quick
	.venv-lowest/bin/python scripts/check_lowest.py chat hf s3
	touch $@

demo: $(VENV)/.curate
	$(BIN)/python examples/demo.py build/demo

test: $(VENV)/.test
	$(BIN)/python -m compileall -q cli pipelines
	$(BIN)/python $(PYTEST) -m '$(MARKERS)' $(ARGS)

test-quick: .venv-quick/.test
	.venv-quick/bin/python -m compileall -q cli pipelines
	.venv-quick/bin/python $(PYTEST) --quick $(ARGS)

test-lowest: .venv-lowest/.test
	.venv-lowest/bin/python -m compileall -q cli pipelines
	.venv-lowest/bin/python $(PYTEST) --quick -m 'not recent' $(ARGS)

test-system: programs $(VENV)/.test
	$(BIN)/python -m compileall -q cli pipelines
	$(BIN)/python $(PYTEST) -m system $(ARGS)

test-hosts: programs $(VENV)/.test
	$(BIN)/python -m compileall -q cli pipelines
	$(BIN)/python -m pytest -m root tests/on_ray $(ARGS)

programs:
	@scripts/install-test-programs $(abspath $(TOOLS))

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.installed
	$(BIN)/python scripts/generate.py

bench: $(VENV)/.bench
	$(BIN)/python -m compileall -q cli pipelines
	$(BIN)/python benchmarks/run.py $(ARGS)
