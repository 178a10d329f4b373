"""Write a report of runs, in the format that the output's suffix names."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from depthwall.errors import DepthwallError
from depthwall.files import write_atomically
from depthwall.publishing import SecretScanner
from prereg.render import output_manifest
from prereg.render.html import render_html
from prereg.render.markdown import render_markdown
from prereg.render.view_model import ReportView
from prereg.runs.opening import open_run


def write_report(
    runs: Sequence[str | Path], output: str | Path, *, store: str | Path | None = None, replies: bool = True
) -> None:
    """Write one HTML page, or Markdown with a directory of charts and tables beside it.

    Args:
        runs: The JSON reports or bundles to present.
        output: The file to write. Its suffix, `.html` or `.md`, selects the format.
        store: The directory of the reply store. By default it is looked up from each report.
        replies: Whether the HTML page includes tasks, prompts and replies.

    Raises:
        DepthwallError: A run cannot be read, or `output` would replace a file that depthwall did not write.
    """
    output = Path(output)
    if output.suffix.lower() not in (".html", ".htm", ".md"):
        raise DepthwallError(f"Unsupported suffix of output {output}; expected .html or .md")
    output_manifest.check_replaceable(output)
    with ExitStack() as stack:
        paths = {Path(run).resolve(): run for run in runs}.values()
        view = ReportView([stack.enter_context(open_run(path, store)) for path in paths])
        if not view.predictions:
            raise DepthwallError(
                f"The runs {list(map(str, paths))} hold no prediction; expected at least one"
            )
        if output.suffix.lower() == ".md":
            asset_directory = output.with_name(f"{output.stem}_files")
            text, files = render_markdown(view, asset_directory.name)
            output_manifest.replace_files(asset_directory, files)
        else:
            text = render_html(view, replies)
    text = SecretScanner(match_patterns=False).redact_secrets(text)  # a prompt or a reply may quote a key
    write_atomically(output, output_manifest.append_checksum(text))
