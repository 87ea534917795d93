"""From token ids to events. No I/O."""
