"""Deciding, token by token, how a choice goes on. No I/O."""
