"""Searching for good settings. Only `tune` loads this."""
