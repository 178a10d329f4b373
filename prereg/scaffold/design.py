"""Chooses the prompt and the scorer for an items file, and checks them against every item."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.datasets.items import Item
from prereg.datasets.prompts import RenderedPrompt, render_prompt
from prereg.scaffold.columns import ColumnRoles, infer_roles
from prereg.scaffold.key_checks import check_keys, check_prompts_determine_keys
from prereg.scaffold.scorer_selection import format_choice_arguments, infer_scorer, infer_tests, is_label_set
from prereg.scaffold.source import build_prompt_source, to_literal
from prereg.scorers.answer_key import read_answer_key

INSTRUCTIONS_BY_SCORER = {
    "exact": "Give only the answer.",
    "number": "Give only the number.",
    "choice": "Give only the letter.",
    "match_math": "Put the final answer in \\boxed{}.",
    "run_unit_tests": "Give the whole function in one Python code block.",
}
# Programs and derivations are longer than the default budget, and a truncated reply counts as a failure.
ANSWER_BUDGETS = {"match_math": 1024, "run_unit_tests": 1024}
MIN_SEQUENTIAL_ITEMS = 200


@dataclass(frozen=True)
class ScaffoldOptions:
    """The options of `depthwall new`. Each one that is unset is inferred."""

    roles: ColumnRoles = field(default_factory=ColumnRoles)
    scorer: str | None = None
    first_index: int | None = None
    id: str | None = None


@dataclass(frozen=True)
class StudyDesign:
    """The choices for one file. The `_source` attributes are Python expressions."""

    roles: ColumnRoles
    scorer_source: str
    prompt_source: str
    answer_budget: int | None
    item_count: int
    first_prompt: str
    first_key: str | None
    unchecked_reason: str | None
    """Why the keys could not be run through the scorer, if they were not."""

    @property
    def is_sequential(self) -> bool:
        return self.item_count >= MIN_SEQUENTIAL_ITEMS


def design_study(items: Sequence[Item], options: ScaffoldOptions) -> StudyDesign:
    tests = infer_tests(items) if options.scorer in (None, "run_unit_tests") else None
    if options.scorer == "run_unit_tests" and tests is None:
        raise DepthwallError(
            f"--scorer run_unit_tests found no assertions in the columns {list(items[0])!r:.200};"
            f" expected a column 'test', 'tests' or 'test_list'"
        )
    roles = infer_roles(items, options.roles, options.scorer in (None, "choice") and not tests, bool(tests))
    keys = [read_answer_key(item, roles.answer) for item in items] if roles.answer else []
    if tests:
        scorer_name, arguments = "run_unit_tests", tests.arguments
        instruction = tests.instruction or INSTRUCTIONS_BY_SCORER[scorer_name]
    else:
        assert roles.answer is not None
        scorer_name = options.scorer or infer_scorer(items, roles, roles.answer, keys)
        arguments, instruction = to_literal(roles.answer), INSTRUCTIONS_BY_SCORER[scorer_name]
        if scorer_name == "choice":
            arguments += format_choice_arguments(items, roles, roles.answer, options.first_index)
        elif scorer_name == "exact" and is_label_set(keys):
            instruction = f"Give only one of these: {', '.join(sorted(set(keys)))}."
    scorer_source = f"scorers.{scorer_name}({arguments})"
    prompt_source = build_prompt_source(items, roles, instruction, tests.example_field if tests else None)

    # Evaluating the generated source checks exactly what the study will run.
    scorer, prompt = (eval(source, {"scorers": scorers}) for source in (scorer_source, prompt_source))
    prompts = [_format_prompt(render_prompt(prompt, item)[0]) for item in items]
    if not tests:
        check_prompts_determine_keys(items, prompts, keys)
    unchecked_reason = check_keys(items, roles, scorer_name, scorer)
    first_key = keys[0] if keys else None
    return StudyDesign(
        roles,
        scorer_source,
        prompt_source,
        ANSWER_BUDGETS.get(scorer_name),
        len(items),
        prompts[0],
        first_key,
        unchecked_reason,
    )


def _format_prompt(prompt: RenderedPrompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(f"{message['role']}: {message.get('content')}" for message in prompt)
