"""The commands that verify and repeat a run, and the table of its provenance."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prereg.document import Provenance
from prereg.render.formatting import format_count, format_identifier, format_value, join_words
from prereg.render.run_groups import RunGroup
from prereg.render.tables import TableData, TableRow
from prereg.runs.archive import PROJECT_DIRECTORY
from prereg.runs.opening import OpenRun

_PLACEHOLDERS = {
    "--server=URL": ("SERVER_URL", "the address of a server that has this model"),
    "--published=DIR": (
        "PUBLISHED_RECORDS",
        "the directory that holds the published records",
    ),
}
"""A report stores no address or local path, so the reader supplies each in an environment variable."""
_FIELDS_IN_REMARKS = {"model", "notes", "unhonoured", "cost"}


class ReproductionStep(NamedTuple):
    instruction: str
    commands: list[str]


def build_install_step(groups: Sequence[RunGroup]) -> ReproductionStep:
    reports = [report for group in groups for report in group.reports]
    versions = dict.fromkeys(report.provenance.versions.get("depthwall", "unknown") for report in reports)
    return ReproductionStep(
        "Install depthwall from a clone of its repository, in a virtual environment with Python 3.14."
        f" These results came from version {join_words(versions)}.",
        ["pip install ."],
    )


def list_steps(run: OpenRun) -> list[ReproductionStep]:
    name, is_bundle = _quote_path(run.path.name), run.bundle_directory is not None
    verify_instruction = (
        "Check that each verdict follows from the records and the locked rule. This calls no model."
    )
    verify_instruction += f" Run it in the directory that holds {run.path.name}"
    verify_instruction += "." if is_bundle else ", inside the project that has its study and its store."
    instruction, commands = _build_run_command(run, is_bundle)
    for placeholder, (variable, description) in _PLACEHOLDERS.items():
        if placeholder in run.document.provenance.options:
            instruction += f" First set {variable} to {description}."
    return [
        ReproductionStep(verify_instruction, [f"depthwall verify {name}"]),
        ReproductionStep(instruction, commands),
    ]


def _quote_path(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def _format_option(option: str) -> str:
    if option in _PLACEHOLDERS:
        return f'{option.partition("=")[0]}="${{{_PLACEHOLDERS[option][0]}:?}}"'
    return shlex.quote(option)


def _build_run_command(run: OpenRun, is_bundle: bool) -> ReproductionStep:
    report = run.document
    options = list(map(_format_option, report.provenance.options))
    paths = [run.studies.get(name, Path(study.folder)) for name, study in report.studies.items()]
    if paths and all(path.parent.parts[-2:] == ("prereg", "studies") for path in paths):
        if not {"-k", "-m"} & set(options):
            ids = dict.fromkeys(id.partition("[")[0] for id in report.predictions)
            options = ["-k", shlex.quote(" or ".join(ids)), *options]
        instruction = "Run the built-in study again, in any directory. docs/protocol.md describes its inputs."
        return ReproductionStep(instruction, [" ".join(["depthwall run", *options])])
    directories = [study.folder for study in report.studies.values()]
    command = " ".join(["pytest", *map(_quote_path, directories), *options])
    if is_bundle:
        target = f"{run.path.stem}-unpacked"
        unpack_command = f"python -m zipfile -e {_quote_path(run.path.name)} {_quote_path(target)}"
        return ReproductionStep(
            "Unpack the bundle and run its study again. This runs the study's code outside the sandbox.",
            [unpack_command, f"cd {_quote_path(f'{target}/{PROJECT_DIRECTORY}')}", command],
        )
    location = (
        "the study's directory"
        if directories == ["."]
        else f"the directory that holds {join_words(directories)}"
    )
    return ReproductionStep(f"Run the study again, in {location}.", [command])


def _omit_remarks(metadata: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metadata.items() if name not in _FIELDS_IN_REMARKS}


def _list_provenance_fields(provenance: Provenance) -> Iterator[tuple[str, object]]:
    yield from provenance.model_dump(include={"model", "revision", "backend"}).items()
    yield from ((format_identifier(name), value) for name, value in _omit_remarks(provenance.details).items())
    if len(provenance.models) > 1:
        for model in provenance.models:
            yield str(model.get("model")), _omit_remarks(model)
    yield "seed", list(provenance.seeds.values())
    yield "started", provenance.started
    yield "time", f"{provenance.seconds:,.0f} s, with {format_count(provenance.model_calls, 'model call')}"
    if (tokens := provenance.tokens).replies:
        yield "tokens", f"{tokens.prefill:,} in prompts, {tokens.sampled:,} generated"
    yield "versions", [f"{name} {version}" for name, version in provenance.versions.items()]


def build_provenance_table(group: RunGroup) -> TableData:
    values: dict[str, dict[str, None]] = {}
    for report in group.reports:
        locks = [(f"lock of {name}", study.lock_hash or "none") for name, study in report.studies.items()]
        for name, value in [*_list_provenance_fields(report.provenance), *locks]:
            if value is not None and (text := format_value(value)):
                values.setdefault(name, {})[text] = None
    rows: list[TableRow] = [[name, "; ".join(texts)] for name, texts in values.items()]
    return TableData("provenance", group.title, ["item", "value"], rows)
