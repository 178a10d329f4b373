"""Records, estimates, intervals and power. Nothing here imports pytest, a model or file access."""
