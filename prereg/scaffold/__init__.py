"""Writes the files of a new study, for `depthwall new`."""

import secrets
from pathlib import Path
from string import Template

from depthwall.errors import DepthwallError
from prereg.datasets.items import read_items
from prereg.scaffold.columns import infer_id_column
from prereg.scaffold.design import ScaffoldOptions, StudyDesign, design_study
from prereg.scaffold.source import to_literal

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SEED_LIMIT = 10**9
SUPPORT_FILES = {
    "conftest.py": 'pytest_plugins = ["prereg.plugin"]\n',
    "pytest.ini": "[pytest]\n",
    ".gitignore": ".depthwall/\n__pycache__/\n",
}


def create_study(
    directory: Path, items_path: Path | None = None, options: ScaffoldOptions | None = None
) -> StudyDesign | None:
    """Write every file of a study, or none. Given `items_path`, return the choices made for that file."""
    substitutions = {"model": to_literal(DEFAULT_MODEL), "seed": str(secrets.randbelow(SEED_LIMIT))}
    contents = {name: text.encode() for name, text in SUPPORT_FILES.items()}
    design = None
    if items_path is not None:
        design, items_arguments = _design_from_file(items_path, options or ScaffoldOptions())
        substitutions |= {
            "question": to_literal(f"Does reasoning first help on {items_path.name.partition('.')[0]}?"),
            "evidence_arguments": "(sequential=True)" if design.is_sequential else "",
            "items_arguments": items_arguments,
            "prompt": design.prompt_source,
            "settings": f", answer_budget={design.answer_budget}" if design.answer_budget else "",
            "scorer": design.scorer_source,
        }
        copy_path = directory / items_path.name
        if not (copy_path.exists() and copy_path.samefile(items_path)):
            contents[items_path.name] = items_path.read_bytes()
    template = Path(__file__).with_name("programs.py.txt" if items_path is None else "items.py.txt")
    contents["test_study.py"] = (
        Template(template.read_text(encoding="utf-8")).substitute(substitutions).encode()
    )
    _write_files({directory / name: content for name, content in contents.items()})
    return design


def _design_from_file(path: Path, options: ScaffoldOptions) -> tuple[StudyDesign, str]:
    """Return the design, and the source of the arguments of `lab.items`."""
    items = read_items(path, options.id or "id", cluster=options.roles.cluster)
    try:
        design = design_study(items, options)
    except DepthwallError as error:
        raise DepthwallError(f"nothing was written: {path}: {error}") from None
    keywords = {"id": options.id or infer_id_column(items), "cluster": design.roles.cluster}
    arguments = [f"{name}={to_literal(column)}" for name, column in keywords.items() if column]
    return design, ", ".join([to_literal(path.name), *arguments])


def _write_files(contents: dict[Path, bytes]) -> None:
    existing_paths = [str(path) for path in contents if path.exists() or path.is_symlink()]
    if existing_paths:
        raise DepthwallError(
            f"nothing was written, because this would replace {', '.join(existing_paths)};"
            f" expected a new directory"
        )
    created_paths = []
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                created_paths.append(path)
                file.write(content)
    except OSError as error:
        for created_path in created_paths:
            created_path.unlink()
        raise DepthwallError(f"nothing was written: {error.filename or path}: {error.strerror}") from error
