"""Talking to vLLM, and running it."""
