"""Providers generate the replies that the store lacks."""
