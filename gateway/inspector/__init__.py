"""Reading a trace: what `gateway trace`, `gateway replay` and `gateway inspect` share, and the web page."""
