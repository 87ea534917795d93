"""A model's own files: tokenizer, chat template and end tokens."""
