"""vLLM's wire formats, one for each of its endpoints that generates."""
