"""Synthetic runs, built without pytest or a model: a report, its store and its study."""

import json

from model_arms.questions import Reply
from model_arms.store import Store
from prereg.document import RunReport, make_reason_key
from prereg.presentation import Presentation

SPECIAL_TEXT = "=cmd <script>alert(1)</script></pre></noscript> a|b \\input{x} $x$ [l](u)"
SPECIAL_TEXT += " http://a.b \x1b[2J\ud800 `\nnext"
RULE = 'from prereg import prediction\n\n@prediction("H1", "Steps help.")\ndef test_steps(sums): ...\n'


def make_figure(success_count, total):
    share = success_count / total
    return {"value": share, "counts": [success_count, total], "interval": [share / 2, (1 + share) / 2]}


def make_run(
    project_root,
    name="run",
    *,
    model="small",
    success_counts=(4, 8),
    task_count=12,
    id="H1",
    text=None,
    page=None,
    **provenance_overrides,
):
    """`success_counts` is for `direct` and `stepwise`. `text` replaces every free-text field."""
    conditions = {text or "direct": success_counts[0], "stepwise": success_counts[1]}
    rows, texts = [], {"reply": {}, "reason": {}, "task": {}}
    for condition, success_count in conditions.items():
        for number in range(task_count):
            task, key, success = (
                f"{text or 't'}{number}",
                f"{model} {len(rows)} {success_count}",
                number < success_count,
            )
            answer = text or f"{model} says {number * 2 + (not success)}"
            prompt = f"{condition}: {number} + {number}?"
            texts["reply"][key] = Reply(key, prompt, "", answer, "stop", False, 0, 1, 1, {}, 0.0).to_json()
            texts["task"][f"item {number}"] = json.dumps(
                {"id": task, "cells": {"key": text or f"hidden {number}"}}
            )
            if not success:
                texts["reason"][make_reason_key("sums", task, condition, key)] = (
                    text or f"expected {number * 2}"
                )
            outcome = "right" if success else "wrong"
            cells = {"success": success, "outcome": outcome, "level": "hard" if number % 2 else "easy"}
            rows.append({"task": task, "condition": condition, "sample": 0, "reply": key, **cells})
    with Store(project_root / ".depthwall") as store:
        for kind, kind_texts in texts.items():
            store.put_many(kind, kind_texts)

    figures = {
        f"sums.{condition}": make_figure(success_count, task_count)
        for condition, success_count in conditions.items()
    }
    is_confirmed = success_counts[1] / task_count >= 0.5
    check = {
        "figure": "sums.stepwise",
        "relation": ">=",
        "threshold": 0.5,
        "holds": is_confirmed,
        "fragile": False,
    }
    prediction = {"statement": text or "Steps help.", "verdict": "confirmed" if is_confirmed else "refuted"}
    prediction |= {"registration": "post hoc", "checks": [check], "figures": figures, "evidence": ["sums"]}
    prediction |= {
        "study": "mine",
        "notes": [text] if text else [],
        "rule": [text or "assert sums.share() >= 0.5"],
    }
    evidence = {"figures": figures, "records": {column: [row[column] for row in rows] for column in rows[0]}}
    evidence |= {"tasks": {row["task"]: f"item {number}" for number, row in enumerate(rows[:task_count])}}
    provenance = {"model": model, "revision": None, "backend": "scripted", "details": {}, "lock_hash": None}
    provenance |= {"versions": {"depthwall": "0"}, "seeds": {"run": 1}, "smoke": False, "published": False}
    provenance |= {"store": ".depthwall", "started": "2027", "seconds": 1, "model_calls": 0, "model_loads": 0}
    report = RunReport(
        format=3,
        provenance=provenance | {"tokens": {}, "options": ["--seed=1"]} | provenance_overrides,
        predictions={id: prediction},
        evidence={"sums": evidence | {"tokens": {}, "first_gathered": None}},
        amendments=[{"id": id, "time": "2027-01-02", "reason": text or "Half matters.", "changed": ["rule"]}],
        reference={},
        studies={
            "mine": {
                "folder": "mine",
                "lock_hash": "c0ffee",
                "seed": 1,
                "page": (page or Presentation()).build_page({}),
            }
        },
    )
    (project_root / "mine").mkdir(exist_ok=True)
    (project_root / "mine/test_study.py").write_text(RULE)
    (project_root / "reports").mkdir(exist_ok=True)
    path = project_root / "reports" / f"{name}.json"
    path.write_text(json.dumps({"root": str(project_root), "prereg": report.model_dump(mode="json")}))
    return path


def edit_report(path, change):
    report = json.loads(path.read_text())
    change(report["prereg"])
    path.write_text(json.dumps(report))
    return path
