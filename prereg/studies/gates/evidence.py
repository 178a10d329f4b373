"""The gated study's evidence, one piece for each gate."""

from collections.abc import Iterator

import scipy

from prereg import Estimate, Lab, Records, Row, Simulation, Subject, evidence
from prereg.stats import plain
from substrates import Task
from substrates.lists import list16

from . import beams, published, recognition
from .primary_search import run_arms
from .recognition_metrics import compute_aurocs_by_scorer, compute_calibration_figures
from .splits import check_receipts, draw_splits


def draw_calibration_children(lab: Lab) -> tuple[list[Task], list[recognition.Child]]:
    tasks = draw_splits(lab, "calibration")["calibration"]
    return tasks, [child for task in tasks for child in recognition.draw_sibling_groups(lab, task)]


def simulate_scores(simulation: Simulation) -> None:
    """A scorer's assumed rate is its AUROC: live children score higher by the matching normal shift."""
    records = simulation.records
    shift = 2**0.5 * scipy.stats.norm.ppf(simulation.chance().clip(1e-6, 1 - 1e-6))
    simulation.replace(
        "score", simulation.rng.normal(size=len(records)) + shift * records["live"].astype(float)
    )
    simulation.assume("mass", 1)


@evidence(published=published.receipts)
def receipts(lab: Lab) -> list[Row]:
    """Every task's minimum depth, searched for again."""
    return check_receipts(lab, draw_splits(lab, "primary"))


def _compute_oracle_figures(records: Records) -> Iterator[Estimate]:
    for split in records.levels("split"):
        subset, name = records.where(split=split), f"oracle.{split}"
        yield subset.rate("covered").named(f"{name}.path")
        yield subset.rate().named(f"{name}.selected")
        yield subset.mean("compression").named(f"{name}.compression")
        yield from (
            subset.mean(f"density{n}").named(f"{name}.density.len{n}")
            for n in range(1, subset["depth"][0] + 1)
        )


@evidence(published=published.oracle_beams, figures=_compute_oracle_figures, strata=["split"])
def oracle_beams(lab: Lab) -> list[Row]:
    """A beam ranked by completion count."""
    splits = draw_splits(lab, "development")
    return [
        record
        for name, tasks in splits.items()
        for record in beams.run_oracle_beams(lab, name, tasks, beams.WIDTH)
    ]


@evidence(
    published=published.calibration,
    figures=compute_calibration_figures,
    per_task=compute_aurocs_by_scorer,
    simulate=simulate_scores,
)
def calibration(lab: Lab, model: Subject) -> Iterator[Row]:
    """Five scorers and the canary, on sibling groups."""
    tasks, children = draw_calibration_children(lab)
    yield from recognition.score_with_model(model, children)
    yield from recognition.score_canary(model, tasks, children)
    yield from recognition.score_without_model(lab, children)


def _compute_search_figures(records: Records) -> Iterator[Estimate]:
    for arm in records.levels("condition"):
        subset, name = records.where(arm), "brute" if arm == "full_brute" else f"search.{arm}"
        yield subset.rate().named(f"{name}.selected")
        yield subset.rate("covered").named(f"{name}.coverage")
        yield from (
            plain(f"{name}.{cost}", sum(subset[cost]))
            for cost in ("sampled_tokens", "prefill_tokens")
            if subset.has(cost)
        )
    depths = records.where("full_brute")["depth"]
    yield plain("brute.type_leaves", sum(len(list16.types) ** depth for depth in depths))
    yield plain("brute.concrete_leaves", sum(len(list16.operations) ** depth for depth in depths))


@evidence(published=published.searches, figures=_compute_search_figures)
def searches(lab: Lab, model: Subject) -> list[Row]:
    """Every search arm on the primary split."""
    surface = recognition.SurfaceScorer(draw_calibration_children(lab)[1])
    return run_arms(lab, model, draw_splits(lab, "primary")["primary"], surface)
