"""Every prompt. Each is built from visible examples alone, unless showing the target is its point."""

import json
import re
import string
from collections.abc import Callable, Iterable, Mapping, Sequence

from substrates import DepthwallError, Example, Pipeline, Skeleton, Substrate, Task, Value, skeleton_of

LETTERS = string.ascii_uppercase
CODE_REQUEST = "Write `def transform(xs):` in one Python code block."


def _join_sections(*sections: str) -> str:
    return "\n\n".join(sections)


def _format_chain(values: Iterable[Value], format_value: Callable[[Value], str] = json.dumps) -> str:
    return " -> ".join(map(format_value, values))


def _format_chains(substrate: Substrate, chains: Iterable[Iterable[Value]]) -> str:
    return "\n".join(_format_chain(values, substrate.domain.format_value) for values in chains)


def _format_examples(substrate: Substrate, examples: Iterable[Example]) -> str:
    return f"Examples:\n{_format_chains(substrate, examples)}"


def _list_states(substrate: Substrate, task: Task) -> list[list[Value]]:
    """For each visible input, its value before and after each true step."""
    prefixes = [task.target[:length] for length in range(len(task.target) + 1)]
    return [[substrate.run(prefix, input_value) for prefix in prefixes] for input_value, _ in task.visible]


def _format_glossary(
    substrate: Substrate, shown_types: Iterable[str] | None = None, has_letters: bool = False
) -> str:
    if has_letters and len(substrate.types) > len(LETTERS):
        raise DepthwallError(
            f"Substrate {substrate.name} has {len(substrate.types)} operation types; expected at most 26, "
            "one for each letter"
        )
    display_names = set(substrate.type_names if shown_types is None else shown_types)
    lines = []
    for index, operation_type in enumerate(substrate.types):
        parameters = f" (k in {', '.join(map(str, operation_type.k))})" if operation_type.k else ""
        if operation_type.name in display_names:
            bullet = f"{LETTERS[index]}." if has_letters else "-"
            lines.append(f"{bullet} {operation_type.name}: {operation_type.meaning}{parameters}")
    return "A pipeline applies operations one after another. The operations:\n" + "\n".join(lines)


def _build_code_prompt(substrate: Substrate, task: Task, *hints: str) -> str:
    introduction = f"A hidden function `transform` {substrate.domain.signature}."
    return _join_sections(introduction, _format_examples(substrate, task.visible), *hints, CODE_REQUEST)


def bare(substrate: Substrate, task: Task) -> str:
    return _build_code_prompt(substrate, task)


def with_plan(substrate: Substrate, task: Task, plan: Pipeline) -> str:
    steps = [substrate.get_operation(name) for name in plan]
    descriptions = [re.sub(r"\bk\b", str(step.k), step.type.meaning) for step in steps]
    numbered_steps = "\n".join(
        f"{number}. {description}" for number, description in enumerate(descriptions, start=1)
    )
    return _build_code_prompt(substrate, task, f"It does these steps, in order:\n{numbered_steps}")


def plan_given(substrate: Substrate, task: Task) -> str:
    return with_plan(substrate, task, task.target)


def intermediates(substrate: Substrate, task: Task) -> str:
    chains = _format_chains(substrate, _list_states(substrate, task))
    return _build_code_prompt(
        substrate, task, f"The same examples, with the value after each step:\n{chains}"
    )


def segmented(substrate: Substrate, task: Task) -> str:
    chains = _list_states(substrate, task)
    blocks = [
        f"Step {step + 1}, on its own:\n"
        + _format_chains(substrate, (chain[step : step + 2] for chain in chains))
        for step in range(len(task.target))
    ]
    return _build_code_prompt(substrate, task, *blocks)


def first_type(substrate: Substrate, examples: Iterable[Example]) -> str:
    question = "Which operation comes first in the pipeline behind these examples? Answer with its letter."
    return _join_sections(
        _format_glossary(substrate, has_letters=True), _format_examples(substrate, examples), question
    )


def two_pipelines(
    substrate: Substrate, task: Task, first_pipeline: Pipeline, second_pipeline: Pipeline
) -> str:
    return _join_sections(
        _format_glossary(substrate, shown_types=skeleton_of(first_pipeline + second_pipeline)),
        _format_examples(substrate, task.visible),
        f"Which pipeline produces these examples?\nA. {', '.join(first_pipeline)}\nB."
        f" {', '.join(second_pipeline)}",
        "Answer A or B.",
    )


def _build_naming_prompt(substrate: Substrate, task: Task, parameter_instruction: str) -> str:
    question = (
        f"Name the {task.depth} operations of the pipeline behind these examples, in order, on one line, with"
        f" commas between them. {parameter_instruction}"
    )
    return _join_sections(_format_glossary(substrate), _format_examples(substrate, task.visible), question)


def name_operations(substrate: Substrate, task: Task) -> str:
    return _build_naming_prompt(substrate, task, "Give k in brackets after a name that takes it, as name(k).")


def name_types(substrate: Substrate, task: Task) -> str:
    return _build_naming_prompt(substrate, task, "Leave out the values of k.")


def _format_partial_pipeline(task: Task, prefix: Skeleton) -> str:
    slots = [*prefix, *"?" * ((task.depth or 0) - len(prefix))]
    heading = f"The pipeline has {task.depth} steps. Each ? is an open step, and every k is open:"
    return f"{heading}\n{', '.join(slots)}"


def viable(substrate: Substrate, task: Task, prefix: Skeleton, residual: str = "") -> str:
    """Siblings differ only in their last lines, so that a backend can prefill the rest once."""
    question = (
        "Can the pipeline below be completed so that it produces every example? Answer A for yes or B for no."
    )
    parts = [
        _format_glossary(substrate),
        _format_examples(substrate, task.visible),
        question,
        _format_partial_pipeline(task, prefix),
        residual,
    ]
    return _join_sections(*filter(None, parts))


def next_type(substrate: Substrate, task: Task, prefix: Skeleton, residuals: Sequence[str] = ()) -> str:
    options = [f"After {letter}: {residual}" for letter, residual in zip(LETTERS, residuals, strict=False)]
    question = "Which operation fills the first open step? Answer with its letter."
    glossary = _format_glossary(substrate, has_letters=True)
    return _join_sections(
        glossary,
        _format_examples(substrate, task.visible),
        _format_partial_pipeline(task, prefix),
        *options,
        question,
    )


def residual(states: Mapping[Pipeline, Sequence[Example]], feasible_count: int) -> str:
    """Describe the remaining examples after each choice of a prefix's parameters."""
    lines = [
        f"With {', '.join(steps)}, what remains is: {'; '.join(map(_format_chain, examples))}"
        for steps, examples in states.items()
    ]
    return "\n".join([f"{feasible_count} choices of k are feasible so far.", *lines])


def named_steps(answer: str, names: Iterable[str], count: int) -> tuple[str, ...] | None:
    """Return the names in the last line, or else the whole answer, that has exactly `count` of `names`."""
    valid_names = set(names)

    def find_names(text: str) -> tuple[str, ...]:
        words = re.findall(r"(\w+)(?: ?\( *(?:k *= *)?(-?\d+) *\))?", text.replace("\\_", "_"))
        spellings = [(f"{word}({k})", word) for word, k in words]
        return tuple(
            full_name if full_name in valid_names else word
            for full_name, word in spellings
            if {full_name, word} & valid_names
        )

    for text in [*reversed(answer.splitlines()), answer]:
        matches = find_names(text)
        if len(matches) == count:
            return matches
    return None
