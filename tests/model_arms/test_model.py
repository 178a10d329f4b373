"""Thinking, readouts, accounting and reuse: the logic above the backends, on scripted replies."""

import io
import random
from dataclasses import replace

import pytest

from model_arms import model as model_module
from model_arms import questions as protocol
from model_arms.errors import ModelError
from model_arms.generation.backend import Completion
from model_arms.model import Cost, Model
from model_arms.questions import DIRECT_SAMPLING, GREEDY_SAMPLING, THINKING_SAMPLING, Question, Sampling
from model_arms.store import Store
from tests.support.scripted_backend import THOUGHT, ScriptedBackend, ScriptedTokenizer, scripted_model

CODE_REPLY = "```python\ndef transform(xs):\n    return xs\n```"
QUESTION = Question("Sort it.", seed=7, thinking="native")


def echo_prompt(prompt, seed):
    return f"{prompt} {seed}"


class SpyBackend(ScriptedBackend):
    """Records its requests, and returns `completion` for all of them if it is given."""

    def __init__(self, thinking_mode=False, respond=echo_prompt, completion=None, **options):
        super().__init__(ScriptedTokenizer(thinking_mode), respond, **options)
        self.requests, self.completion = [], completion

    def complete(self, request):
        self.requests.append(request)
        return self.completion or super().complete(request)

    def model(self, store, **options):
        return Model(store, self.tokenizer, lambda: self, {}, {}, **options)

    def decode_requests(self):
        return [self.tokenizer.decode(request.tokens) for request in self.requests]


def test_returns_replies_in_order_and_deduplicates_questions(store):
    model = scripted_model(store, lambda prompt, seed: prompt.upper())
    replies = model.ask([Question(prompt, seed=0) for prompt in "bab"])
    assert [reply.answer for reply in replies] == ["B", "A", "B"]
    assert model.calls == 2


def test_stored_replies_do_not_load_the_backend(store):
    first = scripted_model(store, echo_prompt, thinking_mode=True).ask([QUESTION])
    model = scripted_model(store, echo_prompt, thinking_mode=True)
    assert model.ask([QUESTION]) == first
    assert (model.calls, model.loads, model.cost([QUESTION])) == (0, 0, Cost(0, 1, 0, 0))


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": "Sort it!"},
        {"seed": 8},
        {"sample": 1},
        {"greedy": True},
        {"thinking": "off"},
        {"thinking_budget": 511},
        {"answer_budget": 511},
        {"labels": ("A", "B")},
        {"code": True},
    ],
    ids=str,
)
def test_each_question_field_changes_the_key(store, change):
    model = scripted_model(store, echo_prompt, thinking_mode=True)
    model.ask([QUESTION])
    assert model.cost([replace(QUESTION, **change)]).stored == 0


def test_identity_template_and_sampling_change_the_key(store, monkeypatch):
    questions = [Question("Sort it.", seed=7)]
    scripted_model(store, echo_prompt).ask(questions)
    assert scripted_model(store, echo_prompt).cost(questions).stored == 1
    assert scripted_model(store, echo_prompt, name="other").cost(questions).stored == 0
    assert scripted_model(store, echo_prompt, thinking_mode=True).cost(questions).stored == 0
    monkeypatch.setattr(protocol, "DIRECT_SAMPLING", Sampling(0.7, 0.9, 20))
    assert scripted_model(store, echo_prompt).cost(questions).stored == 0


def test_adjacent_seeds_have_independent_samples(tmp_path):
    questions = [Question("", seed, sample) for seed in (1, 2) for sample in range(8)]
    runs = []
    for name in "ab":
        with Store(tmp_path / name) as store:
            model = scripted_model(store, lambda prompt, seed: str(random.Random(seed).random()))
            runs.append([reply.answer for reply in model.ask(questions)])
    assert len(set(runs[0])) == 16
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("thinking_mode", "change", "expected"),
    [
        (True, {}, [(THINKING_SAMPLING, 512), (THINKING_SAMPLING, 512)]),
        (True, {"thinking": "off"}, [(DIRECT_SAMPLING, 256)]),
        (True, {"greedy": True, "answer_budget": 96}, [(GREEDY_SAMPLING, 512), (GREEDY_SAMPLING, 96)]),
        (False, {}, [(DIRECT_SAMPLING, 256)]),
        (False, {"thinking": "always"}, [(THINKING_SAMPLING, 512), (THINKING_SAMPLING, 512)]),
    ],
)
def test_uses_default_sampling_and_budgets(store, thinking_mode, change, expected):
    spy_backend = SpyBackend(thinking_mode)
    spy_backend.model(store).ask([replace(QUESTION, **change)])
    assert [(request.sampling, request.max_tokens) for request in spy_backend.requests] == expected
    assert (Sampling(0.6, 0.95, 20), Sampling(0.7, 0.8, 20)) == (THINKING_SAMPLING, DIRECT_SAMPLING)


def test_counts_tokens_of_thought_closed_by_the_model(store):
    spy_backend = SpyBackend(thinking_mode=True, respond=lambda prompt, seed: "8 bytes.")
    (reply,) = spy_backend.model(store).ask([QUESTION])
    assert spy_backend.decode_requests()[1] == spy_backend.decode_requests()[0] + THOUGHT + "</think>\n\n"
    assert (reply.thought, reply.answer, reply.forced, reply.ended) == (THOUGHT, "8 bytes.", False, "stop")
    assert (reply.thinking_tokens, reply.sampled_tokens) == (8, 8 + 1 + 2 + 1)
    assert reply.prefill_tokens == sum(len(request.tokens) for request in spy_backend.requests)


@pytest.mark.parametrize(("thinking_mode", "closing_text"), [(True, "\n</think>\n\n"), (False, "\n\n")])
def test_force_closes_thought_at_budget_before_readout(store, thinking_mode, closing_text):
    spy_backend = SpyBackend(
        thinking_mode, lambda prompt, seed: {"B": 0.5}, think=lambda prompt, seed: "hmm " * 99
    )
    model = spy_backend.model(store)
    questions = [replace(QUESTION, thinking="always", thinking_budget=3, labels=("A", "B"))]
    cost = model.cost(questions)
    (reply,) = model.ask(questions)
    assert (
        spy_backend.decode_requests()[1]
        == spy_backend.decode_requests()[0] + "hmm " * 3 + closing_text + "Answer:"
    )
    assert ("step by step" in spy_backend.decode_requests()[0]) != thinking_mode
    assert (reply.forced, reply.thinking_tokens, reply.sampled_tokens, reply.answer) == (True, 3, 4, "B")
    assert cost == Cost(1, 0, reply.prefill_tokens, reply.sampled_tokens)


def test_code_block_stops_the_answer_but_not_the_thought(store):
    model = scripted_model(
        store, lambda *_: CODE_REPLY + "\nIt works. " * 50, True, think=lambda *_: CODE_REPLY + " No."
    )
    (reply,) = model.ask([replace(QUESTION, code=True)])
    assert (reply.thought, reply.answer, reply.ended) == (CODE_REPLY + " No.", CODE_REPLY, "stop")
    assert reply.sampled_tokens == reply.thinking_tokens + 1 + 12


def test_answer_at_budget_ends_with_length(store):
    (reply,) = scripted_model(store, lambda *_: CODE_REPLY).ask([Question("", 0, answer_budget=5, code=True)])
    assert (reply.answer, reply.ended, reply.sampled_tokens) == (CODE_REPLY[:20], "length", 5)


@pytest.mark.parametrize(
    ("reported_probabilities", "labels", "answer"),
    [
        ({" B": 0.9, "A": 0.001}, {"A": 0.001, "B": 0.9}, "B"),
        ({" A": 0.25, "A": 0.25, "B": 0.375}, {"A": 0.5, "B": 0.375}, "A"),
        ({" B": 0.01, "C": 0.9}, {"A": None, "B": 0.01}, "B"),
        ({"C": 0.9}, {"A": None, "B": None}, ""),
        ({"A": 0.25, "B": 0.25}, {"A": 0.25, "B": 0.25}, ""),
    ],
)
def test_readout_sums_spellings_and_has_no_default_label(store, reported_probabilities, labels, answer):
    probabilities = {ScriptedTokenizer().encode(text)[0]: p for text, p in reported_probabilities.items()}
    model = SpyBackend(completion=Completion(probabilities=probabilities)).model(store)
    (reply,) = model.ask([Question("?", seed=0, labels=("A", "B"))])
    assert (reply.labels, reply.answer) == (labels, answer)
    assert reply.mass == sum(filter(None, labels.values()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "long" * 100}, r"prompt of 108 tokens and a budget of 1027 need 1135 .* length is 1100"),
        ({"labels": ("A", "several tokens")}, "'several tokens' is not a single token"),
    ],
)
def test_validates_all_questions_before_sending_any(store, change, message):
    spy_backend = SpyBackend(thinking_mode=True, context=1100)
    with pytest.raises(ModelError, match=message):
        spy_backend.model(store).ask([QUESTION, replace(QUESTION, **change)])
    assert spy_backend.requests == []


def test_stores_thought_when_answer_request_fails(store):
    def raise_error(prompt, seed):
        raise ModelError("gone")

    with pytest.raises(ModelError, match="gone"):
        scripted_model(store, raise_error, True, think=lambda *_: "first").ask([QUESTION])
    (reply,) = scripted_model(store, echo_prompt, True, think=lambda *_: "second").ask([QUESTION])
    assert reply.thought == "first"


def test_raises_if_backend_drops_a_request(store):
    spy_backend = SpyBackend()
    spy_backend.run = lambda queue: iter(())
    with pytest.raises(ModelError, match="1 requests unanswered"):
        spy_backend.model(store).ask([QUESTION])


def test_progress_counts_stored_replies_as_done(store, monkeypatch):
    tqdm = model_module.tqdm
    monkeypatch.setattr(model_module, "tqdm", lambda **options: tqdm(**{**options, "delay": 0}))
    questions = [replace(QUESTION, sample=sample) for sample in range(5)]
    SpyBackend().model(store).ask(questions[:2])
    SpyBackend().model(store, progress=(output := io.StringIO())).ask(questions, label="grid")
    assert all(part in output.getvalue() for part in ("grid", "2/5", "5/5"))


@pytest.mark.parametrize(
    "change",
    [
        {"thinking": True},
        {"thinking_budget": 0},
        {"answer_budget": 0},
        {"labels": ("A", "A")},
        {"labels": ("A",), "code": True},
    ],
    ids=str,
)
def test_rejects_invalid_question(change):
    with pytest.raises(ValueError, match=r"thinking|budget|labels"):
        replace(QUESTION, **change)


def test_answer_and_readout_share_one_thought(store):
    spy_backend = SpyBackend(thinking_mode=True, completion=Completion([100, 2]))
    answer, readout = spy_backend.model(store).ask([QUESTION, replace(QUESTION, labels=("A", "B"))])
    assert (len(spy_backend.requests), answer.thought, readout.thought) == (3, "d", "d")


@pytest.mark.parametrize(
    ("answer", "cut_off"), [("Done.", False), ("long" * 99, True), ("[THINK]Hmm", True), ("", False)]
)
def test_cut_off_reflects_budget_and_unclosed_thought(store, answer, cut_off):
    model = scripted_model(store, lambda *_: answer, think=lambda *_: "hmm " * 99)
    (reply,) = model.ask([Question("?", seed=0, thinking="always", thinking_budget=3, answer_budget=20)])
    assert (reply.forced, reply.cut_off) == (True, cut_off)


def test_handles_lone_surrogates_in_prompts_and_replies(store):
    spy_backend = SpyBackend(completion=Completion([100, 1]))
    spy_backend.tokenizer.decode = lambda tokens: "half \ud83d"
    questions = [Question("broken \udc80 whole \ud83d\ude00", seed=0)]
    (reply,) = spy_backend.model(store).ask(questions)
    assert (reply.prompt, reply.answer) == ("broken \ufffd whole \U0001f600", "half \ud83d")
    assert spy_backend.model(store).ask(questions) == [reply]


def test_follow_up_replies_are_stored_and_reused(store):
    class OpensThought(SpyBackend):
        def complete(self, request):
            self.requests.append(request)
            output = ["[THINK]Hm, hm.", "Hm.[/THINK]", "Done."][self.decode_requests()[-1].count("THINK]")]
            return Completion([*self.tokenizer.encode(output), 1])

    (reply,) = OpensThought().model(store).ask([QUESTION])
    assert (reply.thought, reply.answer, reply.cut_off) == ("Hm.", "Done.", False)
    rerun_model = OpensThought().model(store)
    assert (rerun_model.ask([QUESTION]), rerun_model.loads, rerun_model.cost([QUESTION])) == (
        [reply],
        0,
        Cost(0, 1, 0, 0),
    )
