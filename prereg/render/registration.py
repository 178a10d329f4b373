"""Renders a study's registration, as a document to deposit, from its lock alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.files import write_atomically
from depthwall.text import escape_markdown, format_code_block
from prereg.document.migration import list_format1_lock_gaps
from prereg.lock.entries import Terms
from prereg.lock.lockfile import LOCK_FILE_NAME, Lock
from prereg.render.formatting import format_markdown_list

REGISTRATION_MARKER = "<!-- Written by `depthwall register`, from the study's lock. -->"
_DECISION_RULES = {
    "interval": "Decision rule: interval. A comparison is decided only if its confidence interval"
    " lies wholly on one side of the threshold, and is otherwise inconclusive.",
    "point_estimate": "Decision rule: point_estimate. A comparison is decided by its point estimate.",
}


def _format_settings(settings: Mapping[str, Any]) -> str:
    pairs = [
        (name, value) for name, value in settings.items() if value not in (None, "") and value is not False
    ]
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in pairs)


class _RegistrationDocument:
    def __init__(self, lock: Lock, study_name: str) -> None:
        self.lock, self.study_name, self.terms = lock, study_name, lock.active_terms
        self.designs = {
            key: lock.parts[address] for terms in self.terms.values() for key, address in terms.design.items()
        }

    def render_blocks(self) -> Iterator[str]:
        questions = [terms.question for terms in self.terms.values() if terms.question]
        yield from (
            REGISTRATION_MARKER,
            f"# Registration of {escape_markdown(self.study_name)}",
            *map(escape_markdown, questions[-1:]),
        )
        yield f"The lock's SHA-256 hash is `{self.lock.sha256}`."
        yield format_markdown_list(
            f"{timestamp.authority} dated it {timestamp.time}." for timestamp in self.lock.timestamps
        )
        yield "## Hypotheses"
        for id, terms in self.terms.items():
            yield f"**{escape_markdown(id)}.** {escape_markdown(terms.statement)}"
            yield format_markdown_list(self._describe_prediction(id, terms))
        yield from ("## Design", *self._render_design())
        yield from ("## Sampling", *self._render_sampling())
        yield from ("## Variables", format_markdown_list(self._list_variables()))
        yield from ("## Analysis", *self._render_analysis())
        yield from ("## Amendments", format_markdown_list(map(str, self.lock.amendments)) or "None.")

    def _describe_prediction(self, id: str, terms: Terms) -> Iterator[str]:
        first_entry, *later_entries = self.lock.list_equivalent_entries(id)
        if first_entry.terms and first_entry.terms.is_partial:
            gaps = "; ".join(list_format1_lock_gaps(id, terms.statement, has_model=True))
            yield f"Locked {first_entry.time}, in format 1, which does not cover: {gaps}."
            yield from (f"Locked in full {entry.time}." for entry in later_entries[:1])
        else:
            yield f"Locked {first_entry.time}."
        if first_entry.post_hoc:
            yield f"Post hoc: when it was locked, {first_entry.post_hoc}."
        yield from first_entry.prior_results
        yield (
            "Exploratory: it has figures and no verdict."
            if terms.exploratory
            else _DECISION_RULES[terms.decision_rule]
        )
        if terms.needs:
            yield f"Tested only if these are confirmed: {', '.join(terms.needs)}."
        if terms.family:
            yield "One of the family {}, whose {} predictions' intervals hold together at 95%.".format(
                *terms.family
            )
        yield f"Evidence: {', '.join(terms.design) or 'none'}."

    def _render_design(self) -> Iterator[str]:
        model_pins = [
            model_pin
            for terms in self.terms.values()
            for model_pin in (terms.model, *terms.named_models.values())
            if model_pin
        ]
        yield format_markdown_list(
            f"Model: {model_pin.name}, at {model_pin.revision or model_pin.version or 'any revision'}."
            for model_pin in model_pins
        )
        if not model_pins and any(design["conditions"] for design in self.designs.values()):
            yield "No model is named: the predictions are about any model that they are run on."
        for key, design in self.designs.items():
            for condition in design["conditions"]:
                model = f", on {condition['model']}" if condition.get("model") else ""
                yield f"### {escape_markdown(key)}: {escape_markdown(condition['condition'] + model)}"
                settings = _format_settings(condition["settings"])
                yield escape_markdown(f"{condition['questions']:,} questions; {settings}. The first prompt:")
                yield format_code_block(condition["first_prompt"].splitlines())
            labels = {
                "results": "imports results",
                "functions": "calls a function",
                "models": "configures a model",
                "inspect_tasks": "runs an Inspect task",
            }
            yield format_markdown_list(
                f"{key} {label}: {_format_settings(part)}."
                for kind, label in labels.items()
                for part in design.get(kind, [])
            )

    def _render_sampling(self) -> Iterator[str]:
        for key, design in self.designs.items():
            yield f"### {escape_markdown(key)}"
            lines = [f"Seed {design['seed']}. The hash of its items is {design['tasks_sha256']}."]
            for items in design.get("items", []):
                lines.append(f"{items['count']:,} items from {items['file'] or 'the code of the study'}.")
                lines += [f"Items are clustered by {items['cluster']}."] if "cluster" in items else []
            lines += [f"Generated: {_format_settings(cell)}." for cell in design.get("cells", [])]
            lines += [
                f"{part['condition']}: {part['samples']} samples of each." for part in design["conditions"]
            ]
            for kind, settings in design.get("sampling", {}).items():
                lines.append(
                    f"Unless a condition says otherwise, {kind} replies use {_format_settings(settings)}."
                )
            if "sequential" in design:
                lines.append(
                    "Sequential: the items are shuffled by the seed and analysed after"
                    f" {', '.join(map(str, design['sequential']['look_sizes']))} items or clusters. The run"
                    " stops when every prediction is decided or futile. Alpha is spent linearly."
                )
            else:
                lines.append("The size is fixed. No result decides when to stop, except a gate's.")
            yield format_markdown_list(lines)

    def _list_variables(self) -> Iterator[str]:
        for key, design in self.designs.items():
            if names := dict.fromkeys(part["condition"] for part in design["conditions"]):
                yield f"Manipulated in {key}: {', '.join(names)}."
            yield from (
                f"{part['condition']} is scored by {part['scorer']}." for part in design.get("scorers", [])
            )
        for terms in self.terms.values():
            yield from (f"Recorded in {key}: {', '.join(names)}." for key, names in terms.columns.items())

    def _render_analysis(self) -> Iterator[str]:
        yield (
            "A prediction is confirmed if every assertion of its rule holds under its decision rule, and"
            " refuted if one fails. It is inconclusive if a control fails, if a figure cannot be estimated,"
            " or if over half of the replies in a condition are cut off."
        )
        sources: dict[tuple[str, str], None] = {}
        for id, terms in self.terms.items():
            yield f"### {escape_markdown(id)}"
            yield format_code_block(terms.rule, "python")
            yield format_markdown_list(
                f"Compares an estimate: {text}"
                for rule in terms.rules.values()
                if rule
                for text in rule.thresholds
            )
            sources |= {(name, self.lock.parts[address]): None for name, address in terms.sources.items()}
            modules = terms.legacy.statements if terms.legacy else {}
            sources |= {(f"{name}.py, in part", "\n".join(texts)): None for name, texts in modules.items()}
        for name, text in sources:
            yield from (
                f"### Source: {escape_markdown(name)}",
                format_code_block(text.splitlines(), "python"),
            )


def write_registration(study: Path, output: Path) -> None:
    lock = Lock.read(study)
    if not lock.entries:
        raise DepthwallError(f"{study} has no {LOCK_FILE_NAME}; expected the directory of a locked study")
    if (
        output.is_file()
        and output.stat().st_size
        and not output.read_bytes().startswith(REGISTRATION_MARKER.encode())
    ):
        raise DepthwallError(
            f"--output {output} is not a registration that depthwall wrote, so it will not be replaced"
            "; expected a new file or an earlier registration"
        )
    blocks = _RegistrationDocument(lock, study.resolve().name).render_blocks()
    write_atomically(output, "\n\n".join(filter(None, blocks)) + "\n")
