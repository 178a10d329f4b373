"""A task's true depth as a record, for live and published tasks alike."""

from collections.abc import Iterable

from oracle import audit
from prereg import Lab, Row, row
from substrates import Task
from substrates.lists import list23


def audit_tasks(lab: Lab, tasks: Iterable[Task]) -> list[Row]:
    """`success` says that the target fits the task's own examples."""

    def audit_task(task: Task) -> list[Row]:
        result = audit(list23, task, budget=lab.budget)
        fits, collapsed = list23.fits(task.target, task.examples), result.witness is not None
        return [row(task, "audit", success=fits, collapsed=collapsed, min_depth=result.min_depth)]

    return lab.measure(audit_task, list(tasks))
