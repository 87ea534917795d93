"""Checking what a model wrote against a JSON Schema. No I/O."""
