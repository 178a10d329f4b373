"""Backends for OpenAI-compatible servers. Start with `provider.py`."""
