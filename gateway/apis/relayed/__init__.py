"""The routes that vLLM answers itself. The gateway adds keys, limits, failover and metrics."""
