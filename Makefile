PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PORT ?= 9000
BIN := .venv/bin
ENVIRONMENT := .venv/installed
IN_PARALLEL := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# PYTEST_ARGS may choose tests of only one of the two kinds.
OR_NONE_CHOSEN = $(if $(PYTEST_ARGS),|| test $$? = 5)

.PHONY: run test test-vllm quick lint format clean

## Serve MODEL through real vLLM. VLLM_ARGS go to `vllm serve`. VERBOSE=1 shows all of its output.
## TRACE=FILE records every prompt and output.
run: $(ENVIRONMENT)
	@$(if $(TRACE),echo 'Tracing to $(TRACE). To see the requests: $(BIN)/gateway inspect "$(TRACE)"', \
		echo 'Tracing is off. To record each prompt and output: make run TRACE=trace.jsonl') >&2
	@PYTHON=$(PYTHON) scripts/with-vllm --model '$(MODEL)' $(BIN)/gateway serve '$(MODEL)' --port $(PORT) \
		$(if $(filter-out 0,$(VERBOSE)),--show-vllm-output) $(if $(TRACE),--trace '$(TRACE)') -- $(VLLM_ARGS)

## Every check and test, real vLLM included. VLLM_VERSION=X.Y.Z tries another release under the scripted tests.
test: lint
	$(IN_PARALLEL) -m 'not vllm' $(PYTEST_ARGS) $(OR_NONE_CHOSEN)
	PYTHON=$(PYTHON) scripts/with-vllm --pinned $(BIN)/pytest -m vllm $(PYTEST_ARGS) $(OR_NONE_CHOSEN)

## Only the tests on real vLLM.
test-vllm: $(ENVIRONMENT)
	PYTHON=$(PYTHON) scripts/with-vllm --pinned $(BIN)/pytest -m vllm $(PYTEST_ARGS)

## The tests that need no vLLM and start no slow process.
quick: $(ENVIRONMENT)
	$(IN_PARALLEL) -m 'not vllm and not slow' $(PYTEST_ARGS)

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(ENVIRONMENT)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf .venv .venv-* .cache

$(ENVIRONMENT): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON=")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable . --group dev
	$(BIN)/python -m compileall -q gateway
	touch $@

-include make/*.mk
