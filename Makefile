PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo studio test lint bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev,peft,postgres,studio]"
	touch $@

demo: install
	$(BIN)/entro-graph ask --strategy entroduction --seed 1 \
	  "A bakery makes 14 trays of 12 rolls. It sells 3/4 of them at 2 dollars each and the rest at half price. How much does it take in?"

studio: install
	LANGGRAPH_CLI_NO_ANALYTICS=1 $(BIN)/langgraph dev --no-reload --n-jobs-per-worker 8

test: install
	$(BIN)/pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# llama.cpp is compiled here, so that it uses this CPU's instructions.
bench: install
	$(BIN)/python -m pip install --quiet --no-binary llama-cpp-python --group bench
	$(BIN)/python -m benchmarks.cpu $(BENCH_OPTIONS)
