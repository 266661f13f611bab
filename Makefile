PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml constraints.txt $(wildcard .packaging/*.py .packaging/*.h) \
	$(wildcard model/machine/*.py model/machine/policies/*.py)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test test-slow test-hardware lint docs refresh-docs install clean

demo: install
	$(BIN)/hyperlag demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n auto -m slow

test-hardware: .venv/installed-dev
	bash tests/hardware/setup.sh
	$(BIN)/pytest -q -m hardware

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

refresh-docs: .venv/installed-dev
	$(BIN)/python scripts/key_reference.py
	HYPERLAG_REFRESH=1 $(BIN)/pytest -q -m "not hardware" tests/test_docs.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	touch .venv/installed $@

clean:
	rm -rf .venv .editable model/machine/compiled
