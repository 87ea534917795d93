"""The benchmark. Every figure is a ratio within one run, and all traffic stays on loopback."""
