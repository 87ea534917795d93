.PHONY: test-models

## Real models besides the chat model, each on a vLLM of its own.
test-models: $(ENVIRONMENT)
	TEST_MODELS=1 PYTHON=$(PYTHON) scripts/with-vllm --pinned $(BIN)/pytest tests/models $(PYTEST_ARGS)
