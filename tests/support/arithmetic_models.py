"""Scripted models that add two numbers. As a plugin, it supplies whichever `--model` or `lab.model` names."""

import re

from tests.support.scripted_backend import scripted_model

LARGEST_SUM = {"strong": 1000, "weak": 20, "rambling": 1000, "varied": 1000}


def _model(store, name):
    def respond(prompt, seed):
        total = sum(map(int, re.findall(r"\d+", prompt)))
        preamble = "Well. " * 400 if name == "rambling" and "briefly" not in prompt else ""
        preamble += "Hm. " * (seed % 8) if name == "varied" else ""
        return f"{preamble}It is {total if total <= LARGEST_SUM[name] else 0}."

    return scripted_model(store, respond, name=name)


def pytest_prereg_model(store, config):
    return _model(store, config.option.model or "weak")


def pytest_prereg_named_model(name, store):
    return _model(store, name)


def sums(first=1, count=20):
    """As CSV. The weak model gets those up to 10 + 10 right."""
    rows = [
        f"q{n},What is {n} + {n}?,{2 * n},{'easy' if n <= 10 else 'hard'}"
        for n in range(first, first + count)
    ]
    return "\n".join(["id,question,answer,level", *rows, ""])
