"""vLLM's dialect: its requests, chunks, error texts and versions. No I/O."""
