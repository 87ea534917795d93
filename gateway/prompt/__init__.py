"""From a Turn to a prompt: mending the history, rendering and tokenizing. No I/O."""
