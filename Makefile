# Needs only Python 3.11 or later. Everything is installed under .venv*.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# The trainers' readers need torch. TORCH can name a smaller build, such as a CPU one.
TORCH ?= torch

# The tests also run chromium, and two programs that micromamba can fetch.
TOOLS := build/tools
export PATH := $(PATH):$(abspath $(TOOLS)/bin)

.PHONY: install demo test lint bench docs

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade 'pip>=25.1'
	$(PIP) --editable .
	touch $@

$(VENV)/.test: $(VENV)/.installed
	$(PIP) '$(TORCH)'
	$(PIP) --group test
	touch $@

$(VENV)/.lint: $(VENV)/.installed
	$(PIP) --group lint
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(PIP) --group bench
	touch $@

$(TOOLS)/.fetched:
	@command -v weed >/dev/null && command -v actionlint >/dev/null \
		|| micromamba create --quiet --yes --prefix $(abspath $(TOOLS)) --channel conda-forge seaweedfs actionlint \
		|| { echo "The tests need SeaweedFS (weed) and actionlint: install them, or micromamba."; exit 1; }
	@mkdir -p $(TOOLS) && touch $@

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py build/demo

test: $(VENV)/.test $(TOOLS)/.fetched
	$(BIN)/python -m compileall -q cli pipelines
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

docs: $(VENV)/.installed
	$(BIN)/python scripts/generate.py

bench: $(VENV)/.bench
	$(BIN)/python -m compileall -q cli pipelines
	$(BIN)/python benchmarks/run.py $(ARGS)
