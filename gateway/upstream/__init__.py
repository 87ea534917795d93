"""Talking to vLLM: its replicas, the choice among them, and the HTTP clients."""
