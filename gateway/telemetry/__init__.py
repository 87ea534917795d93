"""Metrics and logs. They observe requests and never change them."""
