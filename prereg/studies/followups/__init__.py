"""The write-ups' open questions."""
