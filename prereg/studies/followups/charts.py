"""How a report shows the follow-ups."""

from prereg import Chart, Table

from .scale import DEPTHS, MODELS, PROMPTS

QUESTION = "What do fresh tasks say to the questions that the published studies left open?"

headline = [
    "Told the steps, the smallest model wrote the program for {scale.135M.plan_given:counts} tasks and the"
    " largest for {scale.3B.plan_given:counts}. From examples alone they solved {scale.135M.bare:counts} and"
    " {scale.3B.bare:counts}.",
    "At depth 7, exact search finds a right pipeline on {frontier.d7.coverage:counts} tasks and selects one"
    " on {frontier.d7.selected:counts}, in a median of {frontier.d7.median_seconds:.2g} s.",
]

CHARTS = [
    Chart(
        name="scale",
        title="What a larger model gains",
        caption="The share of the same tasks, of one to three steps, that one greedy reply solves"
        " with no thought. The models are SmolLM2-135M, 360M and 1.7B, and SmolLM3-3B.",
        axis="parameters",
        measure="share of tasks solved",
        series={"plan given": "scale.{x}.plan_given", "bare": "scale.{x}.bare"},
        points={size: size for size in MODELS},
        lines=True,
    ),
    Chart(
        name="frontier",
        title="Exact search as depth grows",
        caption="Tasks on which a right pipeline is among the fits (coverage), and is the one selected.",
        axis="depth",
        measure="share of tasks",
        series={"coverage": "frontier.d{x}.coverage", "selected": "frontier.d{x}.selected"},
        lines=True,
    ),
]

TABLES = [
    Table(
        name="scale-by-depth",
        title="Tasks solved, by model and depth",
        header=["model", "condition", "depth 1", "depth 2", "depth 3"],
        rows=[
            [size, condition, *(f"{{scale.{size}.{condition}.d{depth}}}" for depth in DEPTHS)]
            for condition in PROMPTS
            for size in MODELS
        ],
    )
]

TERMS = {
    "depth": "the number of steps in the pipeline that a task's examples come from",
    "selector": "a way to choose one of the pipelines that fit the visible examples",
    "substrate": "a language of operations, with the values that they act on",
    "bare": "the prompt shows examples and nothing else",
    "plan given": "the prompt also names the steps, so only the code is left to write",
}
