PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-live lint pins platforms docs image-tools mcp-servers

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv \
		--constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/graph-nerve run demo

# One more than the cores, as many tests wait for a process or a time-out.
TEST_WORKERS ?= $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)

# The package is compiled first, or with PYTHONDONTWRITEBYTECODE each new process would do it.
test: setup
	$(BIN)/python -m compileall -q graph_nerve
	$(BIN)/pytest -q -n $(TEST_WORKERS) --dist worksteal

test-live: setup
	$(BIN)/pytest -m live --durations=5

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

pins:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt

platforms: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/platforms

docs: setup
	$(BIN)/python docs/generate.py

mcp-servers: .tools/mcp/ready

.tools/mcp/ready: tests/live/mcp-servers.txt
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --silent --no-audit --no-fund \
		--prefix .tools/mcp $$(cat $<)
	touch $@

image-tools: .tools/image/ready

.tools/image/ready: .venv/ready tests/live/image-requirements.txt
	$(PYTHON) -m venv .tools/image
	.tools/image/bin/pip install --quiet --no-compile --requirement tests/live/image-requirements.txt
	$(BIN)/uv pip install --quiet --python .tools/image --constraint constraints.txt \
		--editable '.[local,rag,image]'
	touch $@
