.PHONY: bench bench-peers

## The figures of docs/performance.md. BENCH_ARGS picks sections: see `python -m bench --help`.
bench: $(ENVIRONMENT)
	PYTHON=$(PYTHON) scripts/with-vllm --pinned $(BIN)/python -m bench $(BENCH_ARGS)

## Install vllm-router and LiteLLM, each in an environment of its own. `make bench` then measures them too.
bench-peers: .venv-bench-router/installed .venv-bench-litellm/installed

.venv-bench-router/installed: PEER := vllm-router==0.1.17
.venv-bench-litellm/installed: PEER := litellm[proxy]==1.108.22
.venv-bench-%/installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet '$(PEER)'
	touch $@
