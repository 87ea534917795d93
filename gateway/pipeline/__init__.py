"""Joins prompting, the upstream and parsing, and owns cancellation."""
