"""`make eval`: tool calling with real weights, through the gateway and through vLLM alone."""
