"""Pre-registered claims about models, as pytest tests. This is the API that a study is written with."""

from typing import TYPE_CHECKING

from depthwall.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from prereg import scorers, stats
    from prereg.datasets.items import Item
    from prereg.datasets.prompts import Ask
    from prereg.evaluation.queries import row
    from prereg.evaluation.replies import Readout, reply_columns
    from prereg.induction.lab import Lab, Subject
    from prereg.presentation import Chart, Table
    from prereg.statistics.estimates import Estimate
    from prereg.statistics.records import Records, Row
    from prereg.statistics.simulation import Simulation
    from prereg.study import Published, Study, evidence, prediction
    from prereg.verdicts.recorder import Inconclusive, control, every, report

__all__ = [
    "Ask",
    "Chart",
    "Estimate",
    "Inconclusive",
    "Item",
    "Lab",
    "Published",
    "Readout",
    "Records",
    "Row",
    "Simulation",
    "Study",
    "Subject",
    "Table",
    "control",
    "every",
    "evidence",
    "prediction",
    "reply_columns",
    "report",
    "row",
    "scorers",
    "stats",
]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "datasets.prompts": "Ask",
        "evaluation.queries": "row",
        "datasets.items": "Item",
        "evaluation.replies": "Readout reply_columns",
        "induction.lab": "Lab Subject",
        "presentation": "Chart Table",
        "statistics.estimates": "Estimate",
        "verdicts.recorder": "Inconclusive control every report",
        "statistics.records": "Records Row",
        "statistics.simulation": "Simulation",
        "study": "Published Study evidence prediction",
    },
    modules=["scorers", "stats"],
)
