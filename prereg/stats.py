"""Statistics that `Records` has no method for. They take values by task."""

from prereg.statistics.estimates import plain
from prereg.statistics.per_task import mean, median, rate, ratio
from prereg.statistics.ppi import estimate_ppi_mean
from prereg.statistics.significance import auroc, discordant, fisher_p, holm, paired_p, spearman

__all__ = [
    "auroc",
    "discordant",
    "estimate_ppi_mean",
    "fisher_p",
    "holm",
    "mean",
    "median",
    "paired_p",
    "plain",
    "rate",
    "ratio",
    "spearman",
]
