"""Thinking in each dialect, on a tiny random model with a matching template.

Such a model closes no thought and opens none, so the tests override its sampled tokens.
"""

from dataclasses import dataclass, replace

import pytest

from model_arms.backends.transformers import sampling
from model_arms.errors import ModelError
from model_arms.generation.backend import Request
from model_arms.generation.model_source import resolve_model_source
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question
from tests.support.tiny_models import PLAIN, THINKING, save_model, save_tokenizer

QUESTION = Question("Sum?", seed=0, thinking="native", thinking_budget=24, answer_budget=16)
TURNS_TEMPLATE = "{% for m in messages %}<|user|>{{ m.content }}END{% endfor %}"
TURNS_TEMPLATE += "{% if add_generation_prompt %}<|assistant|>{% endif %}"


@dataclass(frozen=True)
class DialectCase:
    template: str
    markers: tuple[str, ...]
    """The markers that are single tokens."""
    opening: str
    closer: str
    closing: str
    direct_suffix: str
    """The suffix of the prompt with thinking off."""
    eos: str = "<|end|>"


THINK_TAGS_CASE = DialectCase(
    THINKING, ("<think>", "</think>"), "<think>\n", "</think>", "</think>\n\n", "<think>\n\n</think>\n\n"
)
FINAL_CHANNEL_MARKER = "<|end|><|start|>assistant<|channel|>final<|message|>"
ANALYSIS_CHANNEL_MARKER = "<|channel|>analysis<|message|>"
DIALECT_CASES = {
    "tags-opened-by-the-template": THINK_TAGS_CASE,
    "tags-left-to-the-model": replace(
        THINK_TAGS_CASE, template=PLAIN + r"{{ '' if enable_thinking else '<think>\n\n</think>\n\n' }}"
    ),
    "tags-in-several-tokens": replace(
        THINK_TAGS_CASE, template="Reason in <think> and </think>." + PLAIN, markers=()
    ),
    "brackets": DialectCase(
        "Draft in [THINK] and [/THINK]." + PLAIN,
        ("[THINK]", "[/THINK]"),
        opening="[THINK]",
        closer="[/THINK]",
        closing="[/THINK]",
        direct_suffix="[THINK][/THINK]",
    ),
    "analysis-channel": DialectCase(
        "<|start|>user<|message|>{{ messages[0].content }}<|end|><|start|>assistant",
        ("<|start|>", "<|channel|>", "<|message|>", "<|return|>"),
        opening=ANALYSIS_CHANNEL_MARKER,
        closer="<|end|>",
        closing=FINAL_CHANNEL_MARKER,
        direct_suffix=ANALYSIS_CHANNEL_MARKER + FINAL_CHANNEL_MARKER,
        eos="<|return|>",
    ),
    "thought-channel": DialectCase(
        "{{ '<|think|>' if enable_thinking }}" + PLAIN,
        ("<|think|>", "<|channel>", "<channel|>"),
        opening="<|channel>thought\n",
        closer="<channel|>",
        closing="<channel|>",
        direct_suffix="<|assistant|>",
    ),
}
parametrize_dialects = pytest.mark.parametrize("dialect", DIALECT_CASES.values(), ids=DIALECT_CASES)


class OverriddenModel:
    """`outputs` maps a prompt suffix to the model's output. Other prompts are sampled normally."""

    def __init__(self, model, tokenizer, sample):
        self.wrapped_model, self.tokenizer, self._sample = model, tokenizer, sample
        self.outputs, self.prompts = {}, []

    def ask(self, question=QUESTION, **changes):
        return self.wrapped_model.ask([replace(question, **changes)])[0]

    def create_request(self, tokens, *arguments, **options):
        self.prompts.append(self.tokenizer.decode(tokens))
        return Request(tokens, *arguments, **options)

    def sample_next_tokens(self, sequences, logits):
        tokens = self._sample(sequences, logits)
        for index, sequence in enumerate(sequences):
            prompt = self.tokenizer.decode(sequence.request.tokens)
            output = next((output for end, output in self.outputs.items() if prompt.endswith(end)), "")
            if remaining_tokens := self.tokenizer.encode(output)[len(sequence.output_tokens) :]:
                tokens[index] = remaining_tokens[0]
        return tokens


@pytest.fixture
def create_model(tmp_path, store, monkeypatch):
    def create_dialect_model(dialect):
        directory = tmp_path / "model"
        save_model(
            directory,
            tokenizer=save_tokenizer(directory, dialect.template, markers=dialect.markers, eos=dialect.eos),
        )
        spec = ModelSpec(str(directory), "transformers", engine_args={"device": "cpu", "dtype": "float32"})
        model = OverriddenModel(
            open_model(spec, store),
            PretrainedTokenizer(resolve_model_source(str(directory), store)),
            sampling.sample_next_tokens,
        )
        monkeypatch.setattr(sampling, "sample_next_tokens", model.sample_next_tokens)
        monkeypatch.setattr("model_arms.generation.plan.Request", model.create_request)
        return model

    return create_dialect_model


@parametrize_dialects
def test_opens_closes_and_skips_thoughts_in_each_dialect(create_model, dialect):
    model = create_model(dialect)
    assert model.wrapped_model.provenance()["thinking_mode"]

    forced = model.ask(thinking_budget=3, labels=("A", "B"))
    thinking, answer_prompt = model.prompts
    assert thinking.endswith(dialect.opening)
    assert answer_prompt.startswith(thinking + forced.thought)
    assert answer_prompt.endswith(dialect.closing + "Answer:")
    assert (forced.forced, forced.thinking_tokens) == (True, 3)

    model.outputs = {dialect.opening: "2 and 2." + dialect.closer, dialect.closing: "4" + dialect.eos}
    closed = model.ask()
    assert (closed.thought, closed.answer, closed.ended, closed.forced) == ("2 and 2.", "4", "stop", False)
    assert model.prompts[-1] == thinking + "2 and 2." + dialect.closing
    assert closed.sampled_tokens == sum(
        len(model.tokenizer.encode(output)) for output in model.outputs.values()
    )

    assert model.ask(thinking="off", answer_budget=2).thinking_tokens == 0
    assert model.prompts[-1].endswith(dialect.direct_suffix)


@pytest.mark.parametrize("name", list(DIALECT_CASES)[1:])
def test_follows_up_when_model_opens_undeclared_thought(create_model, name):
    dialect = DIALECT_CASES[name]
    model = create_model(replace(dialect, template=PLAIN))
    unclosed_thought = dialect.opening + "hmm. " * 9
    model.outputs = {
        "<|assistant|>": unclosed_thought,
        dialect.opening: "hmm. " * 9,
        dialect.closing: "4" + dialect.eos,
    }
    questions = [
        replace(QUESTION, thinking_budget=5),
        replace(QUESTION, thinking_budget=10),
        replace(QUESTION, thinking="off"),
    ]
    replies = model.wrapped_model.ask(questions)
    assert [reply.thought for reply in replies] == ["hmm. ", "hmm. hmm. ", ""]
    assert {(reply.answer, reply.ended) for reply in replies} == {("4", "stop")}
    assert model.wrapped_model.cost(questions).calls == 0


def test_allows_thought_when_model_reopens_an_empty_one(create_model):
    model = create_model(THINK_TAGS_CASE)
    model.outputs = {
        THINK_TAGS_CASE.direct_suffix: "\n<think>",
        "<think>\n": "So.</think>",
        "So.</think>\n\n": "4<|end|>",
    }
    reply = model.ask(thinking="off")
    assert (reply.thought, reply.answer, reply.ended) == ("So.", "4", "stop")


def test_follow_ups_terminate_when_model_only_emits_openers(create_model):
    model = create_model(replace(THINK_TAGS_CASE, template=PLAIN))
    model.outputs = {"": "<think>" * 30}
    reply = model.ask(thinking="off")
    assert (reply.answer, reply.ended, len(model.prompts)) == ("", "length", 4)


def test_detects_closer_that_shares_tokens_with_adjacent_text(create_model):
    model = create_model(replace(DIALECT_CASES["tags-in-several-tokens"], markers=(".</", ">\n\n")))
    model.outputs = {"<think>\n": "So.</think>\n\nLost", "So.</think>\n\n": "4<|end|>"}
    reply = model.ask()
    assert (reply.thought, reply.answer, reply.sampled_tokens) == ("So.", "4", 9 + 2)


@pytest.mark.parametrize(
    ("output", "thought", "answer"),
    [("Well <think>5</think>4", "Well 5", "4"), ("5</think>4", "5", "4"), ("Well <think>5", "Well 5", "")],
)
def test_strips_inline_thought_from_answer(create_model, output, thought, answer):
    model = create_model(replace(THINK_TAGS_CASE, template=PLAIN))
    model.outputs = {"<|assistant|>": output + "<|end|>"}
    reply = model.ask()
    assert (reply.thought, reply.answer) == (thought, answer)


@pytest.mark.parametrize(
    ("template", "markers", "end"),
    [
        pytest.param(TURNS_TEMPLATE.replace("END", "<|eot|>\n"), ("<|eot|>",), "<|eot|>", id="one-token"),
        pytest.param(TURNS_TEMPLATE.replace("END", "<|eot|>\n"), (), "<|eot|>", id="several-tokens"),
        pytest.param(TURNS_TEMPLATE.replace("END", ""), (), "<|user|>", id="the-next-turn"),
    ],
)
def test_stops_at_template_end_of_turn_missing_from_config(create_model, template, markers, end):
    model = create_model(replace(THINK_TAGS_CASE, template=template, markers=markers))
    model.outputs = {"<|assistant|>": f"4{end}5", "step by step.": f"So.{end}5", "answer:\n": f"4{end}5"}
    direct, thinking_reply = model.ask(), model.ask(thinking="always")
    assert (direct.answer, direct.ended) == ("4", "stop")
    assert (thinking_reply.thought, thinking_reply.forced, thinking_reply.answer) == ("So.", False, "4")


def test_template_with_fixed_empty_thought_has_no_thinking_mode(create_model):
    model = create_model(replace(THINK_TAGS_CASE, template=PLAIN + r"{{ '<think>\n\n</think>\n\n' }}"))
    assert not model.wrapped_model.provenance()["thinking_mode"]


def test_system_message_is_rendered_and_in_the_key(create_model):
    model = create_model(
        replace(THINK_TAGS_CASE, template=TURNS_TEMPLATE.replace("END", "({{ m.role }})<|end|>"))
    )
    ids = {model.ask(system=system, answer_budget=1).id for system in (None, "", "Be \ud800brief.")}
    assert len(ids) == 3
    assert model.prompts[-1].startswith("<|user|>Be \ufffdbrief.(system)<|end|><|user|>Sum?(user)")


@pytest.mark.parametrize(
    "template",
    [
        PLAIN,
        PLAIN.replace("[0]", "[-1]"),
        "{{ raise_exception('No') if messages[0].role == 'system' }}" + PLAIN,
    ],
    ids=["drops-the-user", "drops-the-system", "refuses"],
)
def test_rejects_template_that_drops_system_message(create_model, template):
    with pytest.raises(ModelError, match="rejects or drops a message"):
        create_model(replace(THINK_TAGS_CASE, template=template)).ask(system="Be brief.")
