"""Scripted models with known abilities. As a plugin, it makes `--model NAME` choose one of SCRIPTS.

A script is shown only its prompt. It recognises the task by its outputs, among those that the store holds.
"""

import json
import random
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from model_arms.model import Model
from model_arms.prompts import LETTERS
from oracle import Budget, audit
from prereg.studies.gates.splits import count_completions
from substrates import as_python, load_substrate, skeleton_of
from substrates.files import parse_task
from substrates.loading import BUILT_IN_SUBSTRATES
from tests.support.scripted_backend import ScriptedBackend, ScriptedTokenizer
from tests.support.shared import ROOT

CLOCK = ROOT / "tests/data/clock.py"
IDENTITY = "def transform(xs):\n    return xs\n"


@dataclass
class ScriptContext:
    """One prompt, with the task that it was built from."""

    prompt: str
    task: object
    rng: random.Random
    thought_tokens: int
    live: object

    @property
    def substrate(self):
        return BUILT_IN_SUBSTRATES.get(self.task.substrate) or load_substrate(CLOCK)

    @property
    def destructive(self):
        return self.substrate.count_destructive(self.task.target)

    @property
    def task_random_value(self):
        """The same for every sample of a task."""
        return random.Random(self.task.task_id).random()

    @property
    def prefix(self):
        slots = re.search(r"every k is open:\n(.*)", self.prompt)[1].split(", ")
        return tuple(slot for slot in slots if slot != "?")


class Guesser:
    thought = "Hm.\n"

    def respond(self, context):
        prompt, types = context.prompt, context.substrate.type_names
        if "Write `def transform" in prompt:
            return f"```python\n{self.write_program(context)}```"
        if "Name the" in prompt:
            return ", ".join(self.name_steps(context))
        if "Answer A for yes" in prompt:
            chance = self.score_viability(context)
            return {"A": chance, "B": 1 - chance}
        if "Answer A or B" in prompt:
            return {self.choose_label(context): 0.9}
        weights = self.get_type_weights(context)
        return {
            letter: weights[name] / sum(weights.values())
            for letter, name in zip(LETTERS, types, strict=False)
        }

    def is_solved(self, context):
        return False

    def write_program(self, context):
        return as_python(context.substrate, context.task.target) if self.is_solved(context) else IDENTITY

    def name_steps(self, context):
        return context.rng.choices(context.substrate.type_names, k=context.task.depth)

    def score_viability(self, context):
        return context.rng.random()

    def choose_label(self, context):
        return "A"

    def get_type_weights(self, context):
        return {name: context.rng.random() for name in context.substrate.type_names}


class GroundTruthModel(Guesser):
    def is_solved(self, context):
        return True

    def name_steps(self, context):
        return context.task.target

    def choose_label(self, context):
        return "A" if f"\nA. {', '.join(context.task.target)}\n" in context.prompt else "B"

    def get_type_weights(self, context):
        target = context.task.target
        prompt_inputs = list(map(json.loads, re.findall(r"^(\[.*\]) -> ", context.prompt, re.MULTILINE)))
        states = [
            [context.substrate.run(target[:n], input_value) for input_value, _ in context.task.visible]
            for n in range(len(target))
        ]
        step = max((n for n, state in enumerate(states) if state == prompt_inputs), default=0)
        return super().get_type_weights(context) | {skeleton_of(target)[step]: 100}


class SkeletonOnly(Guesser):
    """Right operations, wrong parameters."""

    def write_program(self, context):
        other_fills = [
            fill
            for fill in context.substrate.fills(skeleton_of(context.task.target))
            if fill != context.task.target
        ]
        return as_python(context.substrate, other_fills[0]) if other_fills else IDENTITY


def write_lookup_table(context):
    table = {repr(input_value): expected for input_value, expected in context.task.visible}
    return f"def transform(xs):\n    return {table!r}.get(repr(xs), xs)\n"


class DestructionSensitiveModel(GroundTruthModel):
    """The model that the depth-wall study expected."""

    def is_solved(self, context):
        return (
            "after each step" in context.prompt or context.task_random_value < 0.9 * 0.25**context.destructive
        )

    def write_program(self, context):
        is_overfitted = (
            context.destructive and not self.is_solved(context) and context.task_random_value > 0.6
        )
        return write_lookup_table(context) if is_overfitted else super().write_program(context)

    def get_type_weights(self, context):
        return (Guesser if context.destructive else GroundTruthModel).get_type_weights(self, context)


class DepthSensitiveModel(Guesser):
    """The model that it found: it follows a plan, and otherwise fails with depth."""

    def is_solved(self, context):
        return "does these steps" in context.prompt or context.task_random_value < 1 / (
            1 + 5 ** (context.task.depth - 2.2)
        )

    def write_program(self, context):
        return super().write_program(context) if self.is_solved(context) else write_lookup_table(context)


class SolvesOnlyCollapsed(Guesser):
    def is_solved(self, context):
        return audit(context.substrate, context.task).witness is not None


class SteepOnStrings(Guesser):
    def is_solved(self, context):
        per_step = 8 if context.task.substrate == "string" else 1.2
        return context.task_random_value < 1 / (1 + per_step ** (context.task.depth - 2.5))


class LongThoughtModel(Guesser):
    thought = "Hm. " * 600

    def is_solved(self, context):
        return context.thought_tokens > 590


class ReadsLiveness(Guesser):
    """With some noise, and only after thinking."""

    thought = "Hm. " * 8

    def reads_liveness(self, context):
        return context.thought_tokens > 7

    def score_viability(self, context):
        live = self.reads_liveness(context) and context.prefix in context.live(context.task.task_id)
        return 0.45 * live + 0.55 * context.rng.random()


class ReadsResiduals(ReadsLiveness):
    def reads_liveness(self, context):
        return "are feasible so far" in context.prompt


class ReadsOnlyDepthFour(ReadsLiveness):
    def reads_liveness(self, context):
        return super().reads_liveness(context) and context.task.depth == 4


class TracksDifficulty(Guesser):
    """Knows how many children of this length are live, and nothing about which."""

    def score_viability(self, context):
        length, lengths = len(context.prefix), list(map(len, context.live(context.task.task_id)))
        visible_parents = min(2, lengths.count(length - 1))
        live_children = lengths.count(length) / lengths.count(length - 1) * visible_parents
        return live_children / (16 * (visible_parents + (length > 1)))


SCRIPTS = {
    script.__name__: script
    for script in (
        Guesser,
        GroundTruthModel,
        SkeletonOnly,
        DestructionSensitiveModel,
        DepthSensitiveModel,
        SolvesOnlyCollapsed,
        SteepOnStrings,
        LongThoughtModel,
        ReadsLiveness,
        ReadsResiduals,
        ReadsOnlyDepthFour,
        TracksDifficulty,
    )
}


class ScriptBackend(ScriptedBackend):
    def __init__(self, tokenizer, script, store_directory):
        super().__init__(tokenizer, self.answer, lambda prompt, seed: script.thought)
        self.script, self.store_directory, self.tasks, self.by_id = script, store_directory, {}, {}
        self.last_rowid = 0
        self.live = cache(lambda task_id: count_completions(self.by_id[task_id], Budget()))

    def complete(self, request):
        self.request = request
        return super().complete(request)

    def identify_task(self, prompt):
        lines = re.search(r"Examples:\n(.*?)\n\n", prompt, re.DOTALL)[1].splitlines()
        outputs = tuple(line.partition(" -> ")[2] for line in lines)
        if outputs not in self.tasks:
            with closing(sqlite3.connect(self.store_directory / "store.sqlite")) as database:
                query = "SELECT rowid, text FROM items WHERE rowid > ? AND +kind = 'drawn' ORDER BY rowid"
                for rowid, text in database.execute(query, [self.last_rowid]):
                    self.last_rowid = rowid
                    task = parse_task(json.loads(text))
                    self.by_id[task.task_id] = task
                    self.tasks[tuple(json.dumps(expected) for _, expected in task.visible)] = task
        return self.tasks[outputs]

    def answer(self, prompt, seed):
        thought_tokens = self.tokenizer.decode(self.request.tokens).count("Hm.")
        return self.script.respond(
            ScriptContext(prompt, self.identify_task(prompt), random.Random(seed), thought_tokens, self.live)
        )


def make_responder(script, store_directory):
    """The script as a server's `respond`."""
    backend = ScriptBackend(ScriptedTokenizer(), script, store_directory)

    def respond(prompt, seed):
        return script.respond(
            ScriptContext(prompt, backend.identify_task(prompt), random.Random(seed), 0, backend.live)
        )

    return respond


def pytest_prereg_model(store, config):
    name, tokenizer = config.option.model, ScriptedTokenizer(thinking_mode=True)
    provenance = {"model": f"scripted {name}", "revision": None, "backend": "scripted", "versions": {}}
    return Model(
        store,
        tokenizer,
        lambda: ScriptBackend(tokenizer, SCRIPTS[name](), store.directory),
        {"script": name},
        provenance,
    )


def pytest_prereg_named_model(store, config):
    return pytest_prereg_model(store, config)
