"""Proving on a live server that chat through the gateway equals /v1/completions."""
