"""How a report shows the gated study."""

from prereg import Chart, Table

SCORERS = ["thinking", "nothink", "nextop", "surface", "random", "residual", "listwise"]
ARMS = [
    "thinking",
    "nothink",
    "nextop",
    "shuffled",
    "uniform",
    "surface",
    "direct_sampled",
    "direct_total",
    "truncated_brute",
    "oracle_live",
]

QUESTION = "Can a model tell which unfinished programs can be completed, and prune a search with that?"

headline = [
    "With thinking, the model ranks prefixes with an AUROC of {calib.thinking.auroc:interval},"
    " where guessing gives 0.5.",
    "Search guided by the model solved {search.thinking.selected:counts} tasks, and direct sampling at the"
    " same cost {search.direct_total.selected:counts}.",
    "A narrow beam guided by an oracle keeps a solving path on {oracle.development.path:counts} tasks.",
]

CHARTS = [
    Chart(
        name="recognition",
        title="Recognising prefixes that can be completed",
        caption="How well each scorer ranks live prefixes above dead ones. Guessing gives an AUROC of 0.5.",
        axis="scorer",
        measure="mean over tasks",
        points=SCORERS,
        series={"macro AUROC": "calib.{x}.auroc", "recall@4": "calib.{x}.recall4"},
    ),
    Chart(
        name="search",
        title="Search at depth 5",
        caption="Tasks on which each arm finds a right pipeline, and on which it also selects one.",
        axis="arm",
        measure="share of tasks",
        points={arm.replace("_", " "): f"search.{arm}" for arm in ARMS} | {"full brute": "brute"},
        series={"selected is right": "{x}.selected", "pool holds a right one": "{x}.coverage"},
    ),
]

TABLES: list[Table] = []

TERMS = {
    "prefix": "the first operations of a pipeline, without their parameters",
    "live": "a prefix that can be completed to fit a task's examples",
    "AUROC": "the chance that a live prefix scores above a dead one, within a task",
    "recall@{k}": "the share of live prefixes that are among the {k} best scored of their siblings",
    "beam": "a search that keeps only the best few prefixes of each length",
    "nothink": "the model's score with no thought",
    "nextop": "the model's probability for the next operation",
    "surface": "a score from how often such prefixes are live in other tasks, with no model",
    "mass": "the probability that the model puts on all the offered labels together",
}
