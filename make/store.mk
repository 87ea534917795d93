VALKEY := $(abspath .cache/valkey)/bin/valkey-server

.PHONY: test-store

## Stored responses and rollouts on a real Valkey, and across two workers. Needs micromamba, or VALKEY=/path/to/a/server.
test-store: $(ENVIRONMENT) $(VALKEY)
	VALKEY_SERVER=$(VALKEY) $(BIN)/pytest tests/stored tests/rollouts -k valkey $(PYTEST_ARGS)

$(abspath .cache/valkey)/bin/valkey-server:
	micromamba create --quiet --yes --prefix $(abspath .cache/valkey) --channel conda-forge valkey-server=9.1.0
