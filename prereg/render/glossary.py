"""Find the terms in a text that a newcomer would not know, so that they can be explained beside it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from prereg.presentation import FIELD_PATTERN

BUILT_IN_TERMS = {
    "pass@{k}": "the share of tasks on which at least one of {k} samples is right",
    "success rate": "the share of samples that are right",
    "solve rate": "the share of tasks on which at least one sample is right",
    "confirmed": "the rule held",
    "refuted": "the rule did not hold",
    "inconclusive": "the data does not decide the rule, or a control failed",
    "undecided": "the interval, widened for any missing samples or other comparisons, includes the threshold",
    "stopped": "an earlier prediction that it depends on was not confirmed, so it was not tested",
    "exploratory": "figures with no rule",
    "smoke": "a small run that tests the software, and gives no verdict",
    "fragile": "an interval includes a threshold, so other tasks could well give the other verdict",
    "registered": "the rule was locked before the evidence was collected",
    "post hoc": "the author could have seen the results before locking the rule, and fitted it to them",
    "replication": "a later run of the same lock and model, on new replies",
    "unlocked": "the rule is in no lock",
    "off design": "the run's settings differ from those that were locked",
    "any model": "the lock names no model",
    "cut off": "the reply reached its token limit before it ended",
    "missing": "the sample has no grade, for example because the provider blocked it or the reply was empty",
    "control": "a comparison that must hold for the rule to give any verdict",
    "gate": "a prediction that must be confirmed before the next one is tested",
    "lower bound": "the low end of a figure's confidence interval",
    "upper bound": "the high end of a figure's confidence interval",
    "look": "a planned point at which a sequential design checks whether the verdict is decided",
    "cluster": "a group of related tasks, such as questions on one passage, which an interval counts as one",
}
OUTCOME_TERMS = {
    "condition": "one way of prompting the model",
    "cell": "a group of tasks",
    "scored": "the reply has a numeric score, and is neither right nor wrong",
    "not graded": "the study recorded neither success nor a score",
}


class Term(NamedTuple):
    text: str
    """Its first occurrence in the searched text."""
    description: str


class Glossary:
    def __init__(self, declared_terms: Mapping[str, str]) -> None:
        terms = {
            term: description
            for term, description in (BUILT_IN_TERMS | dict(declared_terms)).items()
            if term.strip()
        }
        self._entries = [(_compile_pattern(term), term, description) for term, description in terms.items()]

    def find_terms(self, *texts: str) -> list[Term]:
        """Return each term once, in order of first occurrence."""
        text = "\n".join(texts)
        matches: list[tuple[int, Term]] = []
        for pattern, term, description in self._entries:
            if match := pattern.search(text):
                for (name, _), value in zip(FIELD_PATTERN.findall(term), match.groups(), strict=True):
                    description = description.replace(f"{{{name}}}", value)
                matches.append((match.start(), Term(match[0].replace("_", " "), description)))
        return [term for _, term in sorted(matches)]


def _compile_pattern(term: str) -> re.Pattern[str]:
    """Match a whole word or its plural, ignoring case, with an underscore allowed for a space."""
    literals = [re.escape(text).replace(r"\ ", "[ _]") for text in FIELD_PATTERN.split(term)[::3]]
    return re.compile(r"(?<![^\W_])" + r"(\d+)".join(literals) + r"(?=s?(?![^\W_]))", re.IGNORECASE)
