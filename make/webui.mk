WEBUI := .venv-webui

.PHONY: test-webui

## The real open-webui in headless Chromium, in front of the gateway and real vLLM. Needs `chromium` on PATH.
test-webui: $(ENVIRONMENT) $(WEBUI)/installed
	OPEN_WEBUI=$(abspath $(WEBUI))/bin/open-webui PYTHON=$(PYTHON) scripts/with-vllm --pinned \
		$(BIN)/pytest -o 'pythonpath=. $(WEBUI)/browser' tests/webui/browser $(PYTEST_ARGS)

$(WEBUI)/installed: scripts/install-open-webui
	PYTHON=$(PYTHON) scripts/install-open-webui $(WEBUI)
	touch $@
