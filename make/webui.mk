WEBUI := .venv-webui
PLAYWRIGHT := .venv-playwright

.PHONY: test-inspect test-webui

## The page of `gateway inspect` in headless Chromium. Needs `chromium` on PATH.
test-inspect: $(ENVIRONMENT) $(PLAYWRIGHT)/installed
	$(BIN)/pytest -o 'pythonpath=. $(PLAYWRIGHT)' tests/inspector/browser $(PYTEST_ARGS)

## The real open-webui in headless Chromium, in front of the gateway and real vLLM. Needs `chromium` on PATH.
test-webui: $(ENVIRONMENT) $(WEBUI)/installed $(PLAYWRIGHT)/installed
	OPEN_WEBUI=$(abspath $(WEBUI))/bin/open-webui PYTHON=$(PYTHON) scripts/with-vllm --pinned \
		$(BIN)/pytest -o 'pythonpath=. $(PLAYWRIGHT)' tests/webui/browser $(PYTEST_ARGS)

$(WEBUI)/installed: scripts/install-open-webui
	PYTHON=$(PYTHON) scripts/install-open-webui $(WEBUI)
	touch $@

$(PLAYWRIGHT)/installed: make/webui.mk | $(ENVIRONMENT)
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --target $(PLAYWRIGHT) playwright==1.66.1
	touch $@
