"""Where stored responses are kept: in this process's memory, or in a Redis or Valkey."""
