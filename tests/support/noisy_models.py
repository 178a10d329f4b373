"""A plugin with scripted adders of different accuracy. Some of their replies are empty or too long."""

import re

from depthwall.seeds import derive_seed
from tests.support.scripted_backend import scripted_model

ACCURACY_PERCENT = {"org/Adder-360M-Instruct": 90, "org/Adder-135M-Instruct": 40}


def pytest_prereg_named_model(name, store):
    def respond(prompt, seed):
        first, second = map(int, re.findall(r"\d+", prompt)[-2:])
        if "135M" in name and "Think" in prompt and first in (13, 14):
            return "" if first == 13 else "Well. " * 400
        is_right = derive_seed(name, prompt) % 100 < ACCURACY_PERCENT[name]
        return f"I add {first} and {second}. The answer is {first + second + (not is_right)}."

    return scripted_model(store, respond, name=name) if name in ACCURACY_PERCENT else None
