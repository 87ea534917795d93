BFCL_VERSION := 2026.3.23
BFCL_WHEEL := .cache/eval/bfcl_eval-$(BFCL_VERSION)-py3-none-any.whl

.PHONY: eval

## Tool calling with real weights, through the gateway and through vLLM alone. For EVAL_ARGS see `python -m evaluation --help`.
eval: $(ENVIRONMENT) $(BFCL_WHEEL)
	$(if $(findstring --upstream,$(EVAL_ARGS)),,PYTHON=$(PYTHON) scripts/with-vllm) \
		$(BIN)/python -m evaluation --wheel $(BFCL_WHEEL) $(EVAL_ARGS)

$(BFCL_WHEEL): | $(ENVIRONMENT)
	$(BIN)/python -m pip download --quiet --no-deps --dest $(@D) bfcl-eval==$(BFCL_VERSION)
