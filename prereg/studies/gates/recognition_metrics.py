"""How well scores rank siblings, measured within each task."""

from collections.abc import Iterator
from fractions import Fraction
from statistics import mean
from typing import Any, NamedTuple

from prereg import Estimate, Records, stats
from prereg.stats import plain, ratio

TOP_K = 4


class ScoredChild(NamedTuple):
    score: float
    tie: Any
    live: bool
    length: int


def _group_children(scores: Records, column: str) -> dict[str, list[list[ScoredChild]]]:
    """Each task's scored children, grouped by `column`."""
    tasks: dict[str, dict[object, list[ScoredChild]]] = {}
    columns = (scores[name] for name in ("task", column, *ScoredChild._fields))
    for task, stratum, *child in zip(*columns, strict=True):
        tasks.setdefault(task, {}).setdefault(stratum, []).append(ScoredChild(*child))
    return {task: list(parts.values()) for task, parts in tasks.items()}


def _count_live(children: list[ScoredChild]) -> int:
    return sum(1 for child in children if child.live)


def _count_live_in_top_k(siblings: list[ScoredChild]) -> int:
    return _count_live(sorted(siblings, key=lambda child: (-child.score, child.tie))[:TOP_K])


def compute_task_aurocs(scores: Records) -> dict[str, Fraction]:
    """Within each task and prefix length, so that knowing how hard a task or a length is earns nothing."""
    per_task = {}
    for task, strata in _group_children(scores, "length").items():
        areas = [
            stats.auroc([child.score for child in rows], [child.live for child in rows]) for rows in strata
        ]
        defined_areas = [area for area in areas if area is not None]
        if defined_areas:
            per_task[task] = mean(defined_areas)
    return per_task


def compute_aurocs_by_scorer(records: Records) -> dict[str, dict[str, Fraction]]:
    """Return the per-task values that `depthwall compare` pairs."""
    return {
        f"{scorer} AUROC": compute_task_aurocs(records.where(scorer)) for scorer in _list_scorers(records)
    }


def estimate_macro_auroc(scores: Records) -> Estimate:
    return stats.mean(f"{scores.label} macro AUROC", compute_task_aurocs(scores), bootstrap=True)


def estimate_recall_at_4(scores: Records) -> Estimate:
    per_task = {}
    for task, groups in _group_children(scores, "group").items():
        recalls = [
            Fraction(_count_live_in_top_k(siblings), _count_live(siblings))
            for siblings in groups
            if _count_live(siblings)
        ]
        if recalls:
            per_task[task] = mean(recalls)
    return stats.mean(f"{scores.label} recall@4", per_task, bootstrap=True)


def estimate_path_survival(scores: Records) -> Estimate:
    """The share of tasks on which a live child is kept at every length."""
    survival_by_task = {}
    for task, groups in _group_children(scores, "group").items():
        lengths = {siblings[0].length for siblings in groups}
        survival_by_task[task] = lengths == {
            siblings[0].length for siblings in groups if _count_live_in_top_k(siblings)
        }
    return stats.rate(f"{scores.label} live-path survival", survival_by_task)


def _sum_costs(name: str, scores: Records) -> Iterator[Estimate]:
    totals = {
        column: sum(filter(None, scores[column]))
        for column in ("requests", "prefill_tokens", "sampled_tokens")
    }
    if totals["requests"]:
        totals["total_model_tokens"] = totals["prefill_tokens"] + totals["sampled_tokens"]
        yield from (plain(f"{name}.{column}", total) for column, total in totals.items())


def _list_scorers(records: Records) -> list[str]:
    """Return the conditions that have scores."""
    return [name for name in records.levels("condition") if records.where(name).levels("score")]


def compute_scorer_figures(records: Records) -> Iterator[Estimate]:
    for scorer in _list_scorers(records):
        scores, name = records.where(scorer), f"calib.{scorer}"
        if scorer != "canary":
            yield estimate_macro_auroc(scores).named(f"{name}.auroc")
            yield estimate_recall_at_4(scores).named(f"{name}.recall4")
            yield estimate_path_survival(scores).named(f"{name}.path_survival")
            yield plain(f"{name}.pooled_auroc", stats.auroc(list(scores["score"]), list(scores["live"])))
        yield from _sum_costs("calib.task_shuffled" if scorer == "canary" else name, scores)


def compute_calibration_figures(records: Records) -> Iterator[Estimate]:
    thinking, nothink, canary = map(records.where, ("thinking", "nothink", "canary"))
    yield from compute_scorer_figures(records)
    if "thinking" not in _list_scorers(records):
        return
    yield (estimate_macro_auroc(thinking) - estimate_macro_auroc(nothink)).named(
        "calib.think_minus_nothink.auroc"
    )
    yield (estimate_recall_at_4(thinking) - estimate_recall_at_4(nothink)).named(
        "calib.think_minus_nothink.recall4"
    )
    yield thinking.share("forced").named("calib.thinking.forced_close")

    yield thinking.share("live").named("calib.live")
    live_shares = {
        task: [_count_live(siblings) / len(siblings) for siblings in groups]
        for task, groups in _group_children(thinking, "group").items()
    }
    yield ratio(
        "calib.mixed_groups",
        {task: (sum(0 < share < 1 for share in shares), len(shares)) for task, shares in live_shares.items()},
    )
    yield plain("calib.dead_groups", sum(shares.count(0) for shares in live_shares.values()))
    for length in thinking.levels("length"):
        yield thinking.where(length=length).share("live").named(f"calib.live.len{length}")
        for scorer in ("thinking", "nothink"):
            yield plain(
                f"calib.{scorer}.mean_score.len{length}", mean(records.where(scorer, length=length)["score"])
            )

    original_auroc = estimate_macro_auroc(thinking.where(task=canary.levels("task")))
    yield plain("canary.rows", len(canary))
    yield plain("canary.tasks", len(canary.levels("task")))
    yield original_auroc.named("canary.original.auroc")
    yield estimate_macro_auroc(canary).named("canary.shuffled.auroc")
    yield (original_auroc - estimate_macro_auroc(canary)).named("canary.difference")
