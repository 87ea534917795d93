"""What the gateway knows about model families, as data."""
