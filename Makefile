PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format bench

demo: .venv/installed
	$(BIN)/tradeonce demo

test: .venv/dev-installed
	$(BIN)/pytest -n 2 -ra

# mypy and import-linter cannot follow the package-dir mapping, so they read a copy laid out as installed.
lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -rf $$tree' EXIT && \
	cp -Rp runtime $$tree/tradeonce && cp -Rp actors adapters $$tree/tradeonce && cd $$tree && \
	$(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache -p tradeonce && \
	$(CURDIR)/$(BIN)/lint-imports --no-cache $(CURDIR)/pyproject.toml

format: .venv/dev-installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# The peers get an environment of their own. NautilusTrader needs Python 3.12 or later.
bench: .venv-bench/installed
	.venv-bench/bin/python -m bench.fill

.venv-bench/installed: pyproject.toml bench/peers.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e . -r bench/peers.txt
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
