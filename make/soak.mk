ROUTER := .venv-router

.PHONY: soak soak-changes scaling test-router

## 50,000 mixed requests on loopback, with disconnects and killed upstreams. Takes some minutes.
soak: $(ENVIRONMENT)
	$(BIN)/python -m tests.production.soak $(SOAK_ARGS)

## The same load through 100 reloads, with one worker and with two, and while replicas come and go in DNS.
soak-changes: $(ENVIRONMENT)
	$(BIN)/python -m tests.production.soak --requests 5000 --streams 200 --scenario reloads $(SOAK_ARGS)
	$(BIN)/python -m tests.production.soak --requests 5000 --streams 200 --scenario reloads --workers 2 $(SOAK_ARGS)
	$(BIN)/python -m tests.production.soak --requests 5000 --streams 200 --scenario dns $(SOAK_ARGS)

## How time and memory grow with a request's size, what a refusal and a long rollout cost, and what an open stream holds.
scaling: $(ENVIRONMENT)
	$(BIN)/python -m tests.production.scaling
	$(BIN)/python -m tests.production.stream_memory
	$(BIN)/python -m tests.rollouts.scaling

## vllm-router between the gateway and real vLLM.
test-router: $(ENVIRONMENT) $(ROUTER)/installed
	VLLM_ROUTER=$(abspath $(ROUTER))/bin/vllm-router PYTHON=$(PYTHON) scripts/with-vllm --pinned \
		$(BIN)/pytest tests/production/behind_router.py $(PYTEST_ARGS)

$(ROUTER)/installed:
	$(PYTHON) -m venv --clear $(ROUTER)
	$(ROUTER)/bin/pip install --quiet vllm-router==0.1.17
	touch $@
