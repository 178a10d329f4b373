"""How a report shows the depth wall."""

from prereg import Chart, Table

from .design import GRID, LADDER

LADDER_CELLS = [f"d{depth}k{k}" for depth, k in LADDER]
LADDER_FIGURES = {
    "plan given": "disc.{}.plan_given",
    "2AFC": "probe.{}.twoafc",
    "segmented": "probe.{}.segmented",
    "bare": "disc.{}.bare",
}

QUESTION = "How many steps of a program can a model work out from examples, and what stops it?"

headline = [
    "In six tries a task, the model solved {grid.d1.pass6:counts} tasks of one step,"
    " {grid.d2.pass6:counts} of two steps and {grid.d3plus.pass6:counts} of three or more.",
    "Told the steps, it wrote the program for {disc.all.plan_given:counts} tasks; from examples alone,"
    " for {disc.all.bare:counts}.",
    "Offered the true steps and a decoy, it chose rightly on {probe.all.twoafc:counts} tasks.",
    "Of tasks drawn with three steps and no check, {p0.pooled.d3.collapsed:counts} can be done in fewer.",
]

CHARTS = [
    Chart(
        name="wall",
        title="Solve rate by depth",
        caption="The share of tasks that some sample solves, by the number of steps in the hidden pipeline"
        " and by how many of them are destructive.",
        axis="depth",
        measure="pass@6",
        points=sorted({depth for depth, _ in GRID}),
        series={"{s} destructive": "grid.d{x}k{s}.pass6"},
        lines=True,
    ),
    Chart(
        name="discriminator",
        title="Identifying a pipeline, or only writing it",
        caption="The same tasks under three prompts. A model that fails bare and succeeds with the plan given"
        " can write the steps, but cannot tell what they are.",
        axis="cell",
        measure="pass@4",
        points=LADDER_CELLS,
        series={
            "bare": "disc.{x}.bare",
            "plan given": "disc.{x}.plan_given",
            "intermediates": "disc.{x}.intermediates",
        },
    ),
    Chart(
        name="probes",
        title="Segmented steps, and choosing between two pipelines",
        caption="Two easier forms of the same tasks. In 2AFC, guessing scores 0.5.",
        axis="cell",
        measure="share of tasks",
        points=LADDER_CELLS,
        series={
            "segmented pass@4": "probe.{x}.segmented",
            "2AFC": "probe.{x}.twoafc",
            "2AFC, thinking": "p12.{x}.correct",
        },
    ),
    Chart(
        name="collapse",
        title="Solves on collapsed and true depth-3 tasks",
        caption="Tasks drawn with three steps, parted by whether a shorter pipeline does the same.",
        axis="task",
        measure="share of tasks",
        points=["collapsed", "true"],
        series={
            "pass@6": "p0.fresh.d3.{x}.passk",
            "pass@6 on M1": "p0.m1.d3.{x}.passk",
            "search on C12": "p0.c12.d3.{x}.guided_or_brute",
        },
    ),
]

TABLES = [
    Table(
        name="ladder",
        title="The capability ladder",
        caption="The same tasks under each kind of help, by task (any of its samples) and by sample.",
        header=["cell", "per", *LADDER_FIGURES],
        rows=[
            [cell, unit, *("{" + name.format(cell) + suffix + "}" for name in LADDER_FIGURES.values())]
            for unit, suffix in (("task", ""), ("sample", ".per_sample"))
            for cell in [*LADDER_CELLS, "all"]
        ],
    )
]

CELLS = ["d{depth}k{destructive}", "d{depth}"]

TERMS = {
    "d{depth}k{k}": "tasks of depth {depth} in which {k} of the steps are destructive",
    "depth": "the number of steps in the pipeline that a task's examples come from",
    "pipeline": "a sequence of operations on a list, such as sort and then negate",
    "destructive": "a step registered as losing information, such as a filter",
    "transparent": "a step registered as leaving its input readable, such as reversing",
    "collapsed": "a task that a shorter pipeline also fits",
    "bare": "the prompt shows examples and nothing else",
    "plan given": "the prompt also names the steps, so only the code is left to write",
    "intermediates": "the prompt shows each example's state after every step",
    "segmented": "the prompt shows each step's inputs and outputs as a block of its own",
    "2AFC": "a forced choice between the true pipeline and a decoy",
    "first type": "the kind of the first step, which the model picks from 23",
    "false passes": "programs that are right on the examples shown and wrong on a hidden one",
    "mass": "the probability that the model puts on all the offered labels together",
    "AIC": "a fit's error with a penalty for each parameter; lower is better",
    "M1": "an older published set of tasks",
    "C12": "an older published set of tasks, solved by search",
}
