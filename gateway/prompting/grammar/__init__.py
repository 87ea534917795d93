"""Grammars for vLLM's structured outputs, derived from the profile that also drives the parser."""
