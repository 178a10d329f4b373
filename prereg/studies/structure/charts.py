"""How a report shows structure against values."""

from prereg import Chart, Table

RANDOM_FILL_POINTS = {str(count): f"random_R{count}" for count in (8, 50, 200)}
BY_DEPTH = {"depth {s}": "skel.d{s}.{x}"}
BY_SUBSTRATE = {"{s}": "cross.{s}.{x}"}

QUESTION = "When a model fails to find a program, does it miss the operations, or only their parameters?"

headline = [
    "At depth 3 the model solved {skel.d3.cov8:counts} tasks, and had the right operations on"
    " {skel.d3.struct_cov8:counts}.",
    "Search over parameters alone solved {skel.d3.oracle_fill:counts} depth-3 tasks from the true operations,"
    " and {skel.d3.random_R200:counts} from 200 random guesses at them.",
]

CHARTS = [
    Chart(
        name="structure",
        title="Structure or values",
        caption="If wrong parameters were the obstacle, structure@8 would stand well above coverage@8.",
        axis="measure",
        measure="share of tasks",
        points={
            "greedy@1": "greedy",
            "coverage@8": "cov8",
            "structure@8": "struct_cov8",
            "true skeleton": "oracle_fill",
        },
        series=BY_DEPTH,
    ),
    Chart(
        name="random-fill",
        title="Filling random skeletons",
        caption="Tasks solved by trying every parameter of skeletons drawn at random, with no model.",
        axis="skeletons tried",
        measure="share of tasks",
        points=RANDOM_FILL_POINTS,
        series=BY_DEPTH,
        lines=True,
    ),
    Chart(
        name="substrates",
        title="The same on each substrate",
        caption="The model and the searches on depth-3 tasks of each substrate.",
        axis="measure",
        measure="share of tasks",
        points={
            "greedy@1": "greedy",
            "structure@8": "struct_cov8",
            "true skeleton": "oracle_fill",
            "exact search": "brute_deploy",
        },
        series=BY_SUBSTRATE,
    ),
    Chart(
        name="substrates-random",
        title="Random skeletons on each substrate",
        caption="Depth-3 tasks solved by trying every parameter of skeletons drawn at random.",
        axis="skeletons tried",
        measure="share of tasks",
        points=RANDOM_FILL_POINTS,
        series=BY_SUBSTRATE,
        lines=True,
    ),
]

TABLES: list[Table] = []

TERMS = {
    "depth": "the number of steps in the pipeline that a task's examples come from",
    "skeleton": "a pipeline's operations, without their parameters",
    "substrate": "a language of operations, with the values that they act on",
    "greedy@1": "the share of tasks solved by the model's likeliest reply",
    "coverage@{k}": "the share of tasks that one of {k} samples solves",
    "structure@{k}": "the share of tasks on which one of {k} samples behaves like the true skeleton",
    "value tax": "the share of tasks with the right structure, less the share solved",
}
