.PHONY: loop-rates

## Measure the loop guard on its corpus.
loop-rates: $(ENVIRONMENT)
	$(BIN)/python -m tests.guards.measure
