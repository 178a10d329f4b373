"""One self-contained HTML page. It is readable without its script, and its policy allows no other script."""

import base64
import hashlib
from itertools import count
from pathlib import Path

import jinja2

from prereg.figure import format_number
from prereg.render import formatting, reply_section, reply_text, reproduction, rule_text, summary_text, tables
from prereg.render.chart_data import ChartData, build_charts
from prereg.render.charts import draw_chart
from prereg.render.glossary import OUTCOME_TERMS, Glossary
from prereg.render.interval_plots import build_interval_plot
from prereg.render.reply_links import ReplyLinker, encode_filter
from prereg.render.slugs import SlugRegistry
from prereg.render.view_model import VERDICT_SYMBOLS, ReportView

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def _get_image_attributes(chart: ChartData) -> dict[str, object]:
    [image] = draw_chart(chart, "svg")
    source = "data:image/svg+xml;base64," + base64.b64encode(image.data).decode()
    return {"src": source, "width": image.width, "height": image.height}


def _create_anchors(view: ReportView) -> dict[object, str]:
    slugs = SlugRegistry("verdicts", "replies", "reply-list", "reproduce", "contents", "filters", "more")
    anchors: dict[object, str] = {
        prediction: slugs.create_slug(prediction.id) for prediction in view.predictions
    }
    for study in view.studies:
        for heading in ("results", "predictions"):
            anchors[study, heading] = slugs.create_slug(f"{study.name} {heading}")
    return anchors


def render_html(view: ReportView, include_replies: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "number": format_number,
        "thousands": "{:,}".format,
        "identifier": formatting.format_identifier,
        "counted": formatting.format_count,
    }
    charts = {study: build_charts(view, study) for study in view.studies}
    replies = reply_section.ReplySection(view.groups, include_replies)
    environment.globals |= {
        "view": view,
        "anchors": _create_anchors(view),
        "charts": charts,
        "chart_numbers": dict(zip((chart for study in view.studies for chart in charts[study]), count(1))),
        "declared_tables": {study: list(tables.build_declared_tables(view, study)) for study in view.studies},
        "glossaries": {study: Glossary(study.terms) for study in view.studies},
        "outcome_glossary": Glossary(OUTCOME_TERMS | view.terms),
        "replies": replies,
        "linker": ReplyLinker(replies, view.groups),
        "verdict_symbols": VERDICT_SYMBOLS,
        "reply_section": reply_section,
        "reply_text": reply_text,
        "reproduction": reproduction,
        "rule_text": rule_text,
        "summary_text": summary_text,
        "tables": tables,
        "build_interval_plot": build_interval_plot,
        "encode_filter": encode_filter,
        "get_image_attributes": _get_image_attributes,
    }
    script = (TEMPLATE_DIRECTORY / "page.js").read_text(encoding="utf-8")
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("page.html").render(script=script, script_digest=script_digest)
