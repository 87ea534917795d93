AGENTS := $(abspath .cache/agents)

.PHONY: test-agents

## The real Claude Code, Codex and opencode, in a network that has only loopback. Needs Linux, `npm` and `ip`.
test-agents: $(ENVIRONMENT) $(AGENTS)/installed
	$(BIN)/python -c 'from tests.support import vocabulary; vocabulary.definition()'  # while the hub can be reached
	AGENTS_BIN=$(AGENTS)/bin HF_HUB_OFFLINE=1 unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - \
		$(BIN)/pytest tests/agents/real $(PYTEST_ARGS)

$(AGENTS)/installed: scripts/install-agents
	scripts/install-agents $(AGENTS)
	touch $@
