"""The cells of the study, each as its depth and its number of destructive steps."""

GRID = [(depth, destructive) for depth in range(1, 6) for destructive in range(min(depth, 3) + 1)]
LADDER = [(depth, destructive) for depth in (2, 3, 4) for destructive in (0, 2)]
