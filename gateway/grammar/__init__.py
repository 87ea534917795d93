"""The grammars that hold a model to a schema or a call. No I/O."""
