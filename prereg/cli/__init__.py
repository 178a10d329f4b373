"""The commands. Each parses its options, calls one documented function, and prints."""
