PYTHON ?= python3
BIN := .venv/bin

# Without bytecode, each of the many processes that the tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-thorough test-platforms lint

demo: .venv/installed
	$(BIN)/goldnn demo

test: .venv/installed-dev
	$(BIN)/pytest -n auto

test-thorough: .venv/installed-dev
	$(BIN)/pytest -n auto --thorough

test-platforms: .venv/installed-dev
	.ci/platforms

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
