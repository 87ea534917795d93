DEPLOY_TOOLS := $(abspath .cache/deploy-tools)

.PHONY: test-deploy

## Checks the image, the compose file, the chart, the dashboard and the alerts, with no container engine. Needs micromamba.
test-deploy: $(ENVIRONMENT) $(DEPLOY_TOOLS)/installed
	DEPLOY_TOOLS=$(DEPLOY_TOOLS)/bin PYTHON=$(PYTHON) scripts/with-vllm --pinned $(BIN)/pytest tests/deploy $(PYTEST_ARGS)

$(DEPLOY_TOOLS)/installed: scripts/install-deploy-tools
	PYTHON=$(abspath $(BIN))/python scripts/install-deploy-tools $(DEPLOY_TOOLS)
	touch $@
