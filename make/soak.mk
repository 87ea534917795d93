ROUTER := .venv-router

.PHONY: soak scaling test-router

## 50,000 mixed requests on loopback, with disconnects and killed upstreams. Takes some minutes.
soak: $(ENVIRONMENT)
	$(BIN)/python -m tests.production.soak $(SOAK_ARGS)

## How time and memory grow with a request's size, and what a refusal costs.
scaling: $(ENVIRONMENT)
	$(BIN)/python -m tests.production.scaling

## vllm-router between the gateway and real vLLM.
test-router: $(ENVIRONMENT) $(ROUTER)/installed
	VLLM_ROUTER=$(abspath $(ROUTER))/bin/vllm-router PYTHON=$(PYTHON) scripts/with-vllm --pinned \
		$(BIN)/pytest tests/production/behind_router.py $(PYTEST_ARGS)

$(ROUTER)/installed:
	$(PYTHON) -m venv --clear $(ROUTER)
	$(ROUTER)/bin/pip install --quiet vllm-router==0.1.17
	touch $@
