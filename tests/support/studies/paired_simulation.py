"""One sequential comparison for each (gap, discordance, seed) in cases.json. A record stands for a call."""

import json
from pathlib import Path

import pytest

from prereg import evidence, prediction, row
from tests.support.paired_outcomes import draw_paired_outcomes

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


@evidence(sequential=True)
def outcomes(lab, case):
    items = lab.items("items.jsonl")
    return [
        row(item, condition, success=successes[int(item.id)])
        for condition, successes in zip(("baseline", "treatment"), draw_paired_outcomes(*case), strict=True)
        for item in items
    ]


@pytest.mark.parametrize("case", CASES)
@prediction("H", "The treatment beats the baseline.")
def test_treatment_is_better(outcomes):
    assert outcomes.where("treatment").rate() > outcomes.where("baseline").rate()
