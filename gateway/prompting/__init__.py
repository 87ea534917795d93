"""From a Turn to token ids. No I/O."""
