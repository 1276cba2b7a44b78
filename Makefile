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

# The peers get an environment of their own. ARGS goes to `python -m bench`, as in `make bench ARGS="fill --rounds 5"`.
bench: .venv-bench/installed
	.venv-bench/bin/python -m bench $(ARGS)

.venv-bench/installed: pyproject.toml bench/peers.txt | .venv-bench/bin/python
	.venv-bench/bin/pip install -q -e '.[postgres]' -r bench/peers.txt
	touch $@

.venv-bench/bin/python:
	@for python in $(PYTHON) python3.12 python3.13 python3.14 $$(pyenv root 2>/dev/null)/versions/3.1[2-4]*/bin/python; do \
		if $$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then exec $$python -m venv .venv-bench; fi; \
	done; \
	echo 'NautilusTrader needs Python 3.12 or later: make bench PYTHON=/path/to/python3.12' >&2; exit 1

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
