PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PROTOC := $(BIN)/python -m grpc_tools.protoc --proto_path proto $(wildcard proto/bilatera/v1/*.proto)

.PHONY: install demo test lint bench proto constraints

install: .venv/.everything

demo: .venv/.serving
	$(BIN)/bilatera phantom out/demo/study
	$(BIN)/bilatera screen out/demo/study --out out/demo/results

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && $(PROTOC) --python_out $$fresh --pyi_out $$fresh && \
		diff -r -x __init__.py -x __pycache__ $$fresh/bilatera/v1 services/bilatera/v1 || \
		{ echo 'The generated code is stale: run `make proto`.'; exit 1; }

bench: install
	$(BIN)/python -m tests.benchmarks.whole_study

proto: install
	$(PROTOC) --python_out services --pyi_out services

# Pins what .venv holds. Upgrade packages there first.
constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[train,jpeg12,dev]'
	touch .venv/.serving $@
