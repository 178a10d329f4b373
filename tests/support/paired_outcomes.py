"""Seeded outcomes of two conditions on the same items."""

import numpy as np

from depthwall.seeds import derive_seed

ITEM_COUNT = 5000


def draw_paired_outcomes(gap, discordance, seed):
    """Return the successes of a baseline and of a treatment whose true rate is higher by `gap`."""
    draws = np.random.default_rng(derive_seed(gap, discordance, seed)).random(ITEM_COUNT)
    is_gain, is_both = draws < (discordance + gap) / 2, draws > (1 + discordance) / 2
    return (draws < discordance) & ~is_gain | is_both, is_gain | is_both
