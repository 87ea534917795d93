DEPLOY_TOOLS := $(abspath .cache/deploy-tools)

.PHONY: test-deploy chart-schema image-lock

## Checks the image, the compose file, the chart, the dashboard and the alerts, with no container engine. Needs micromamba.
test-deploy: $(ENVIRONMENT) $(DEPLOY_TOOLS)/installed
	DEPLOY_TOOLS=$(DEPLOY_TOOLS)/bin PYTHON=$(PYTHON) scripts/with-vllm --pinned $(BIN)/pytest tests/deploy $(PYTEST_ARGS)

## After a change to gateway/settings.py: teach the chart the config file's keys.
chart-schema: $(ENVIRONMENT)
	$(BIN)/python scripts/write_chart_schema.py

## After a change to the dependencies: pin them for the image. LOCK_ARGS=--upgrade also moves the existing pins.
image-lock: $(ENVIRONMENT)
	$(BIN)/python -m pip install --quiet uv
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip compile --quiet pyproject.toml --extra otel --extra redis --universal \
		--python-version 3.11 --generate-hashes --custom-compile-command 'make image-lock' \
		--output-file docker/requirements.txt $(LOCK_ARGS)

$(DEPLOY_TOOLS)/installed: scripts/install-deploy-tools
	PYTHON=$(abspath $(BIN))/python scripts/install-deploy-tools $(DEPLOY_TOOLS)
	touch $@
