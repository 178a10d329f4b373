"""A follow-up on G3: the same sibling groups, scored with the residual state on show."""

from collections.abc import Iterator
from typing import Any

from model_arms import prompts
from prereg import Lab, Row, Subject, evidence
from substrates import Example, Skeleton, Task
from substrates.lists import list16

from . import recognition
from .evidence import draw_calibration_children, simulate_scores
from .recognition_metrics import compute_aurocs_by_scorer, compute_scorer_figures

RESIDUAL_FILLS, RESIDUAL_EXAMPLES = 3, 2


def format_residual_state(task: Task, prefix: Skeleton) -> str:
    """The parameters that leave every example long enough for its output, and where they leave it."""
    residuals_by_pipeline = {}
    for steps in list16.fills(prefix):
        states: list[tuple[Any, Any]] = [
            (list16.run(steps, input_value), expected) for input_value, expected in task.visible
        ]
        residual_examples = [
            Example(state, expected)
            for state, expected in states
            if state is not None and len(state) >= len(expected)
        ]
        if len(residual_examples) == len(states):
            residuals_by_pipeline[steps] = residual_examples[:RESIDUAL_EXAMPLES]
    return prompts.residual(
        dict(list(residuals_by_pipeline.items())[:RESIDUAL_FILLS]), len(residuals_by_pipeline)
    )


@evidence(figures=compute_scorer_figures, per_task=compute_aurocs_by_scorer, simulate=simulate_scores)
def residuals(lab: Lab, model: Subject) -> Iterator[Row]:
    """G3's sibling groups, scored with the residual state on show: singly, and all sixteen at once."""
    children = draw_calibration_children(lab)[1]
    nodes = [child.node for child in children]

    def build_single_prompt(task: Task, prefix: Skeleton) -> str:
        return prompts.viable(list16, task, prefix, format_residual_state(task, prefix))

    def build_listwise_prompt(task: Task, parent: Skeleton) -> str:
        return prompts.next_type(
            list16, task, parent, [format_residual_state(task, (*parent, name)) for name in list16.type_names]
        )

    readouts = recognition.read_viability(model, "residual", nodes, build_single_prompt)
    yield from recognition.build_score_rows("residual", children, recognition.extract_scores(readouts))
    probabilities = recognition.read_next_types(model, "listwise", nodes, build_listwise_prompt)
    yield from recognition.build_score_rows("listwise", children, probabilities)
