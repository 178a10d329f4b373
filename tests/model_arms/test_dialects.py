"""Splitting a reply into thought and answer."""

import pytest

from model_arms.dialects import DIALECTS, split_thought, strip_thought


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_splits_each_dialect_with_or_without_opener(dialect):
    closed_thought = "Perhaps 5." + dialect.closer + dialect.answer_prefix + "It is 4."
    assert split_thought(dialect.opener + closed_thought) == ("Perhaps 5.", "It is 4.")
    assert split_thought(closed_thought) == ("Perhaps 5.", "It is 4.")
    assert split_thought(dialect.opener + "Perhaps 5.") == ("Perhaps 5.", None)
    assert strip_thought(closed_thought + dialect.opener + "Or not") is None


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("", ""),
        ("\n    x = 1\n", "\n    x = 1\n"),
        ("4<|im_end|>\n<|im_start|>user", "4"),
        ("4<|end|>", "4"),
        ("4</s></s>", "4"),
        ("<s>5</s> 4", "<s>5</s> 4"),
        ("<|channel|>final<|message|>4<|return|>", "4"),
        ("<|channel|>analysis<|message|>4<|end|>", None),
        ("<think>5</think>6</think>4", "4"),
        ("Write `<think>` first.", "Write `<think>` first."),
        ('return ["</think>", "<|end|>"]', 'return ["</think>", "<|end|>"]'),
        ('[THINK]Say "5"[/THINK]"4"', '"4"'),
        ("```\n5\n```</think>```\n4\n```", "```\n4\n```"),
    ],
)
def test_answer_is_the_text_after_the_last_thought(text, answer):
    assert strip_thought(text) == answer
