"""The default device, in float32 and bfloat16, against float32 on the CPU."""

import pytest
import torch

from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question
from model_arms.store import Store

PROMPTS = ("Sort it.", "Reverse the list, and then sort it.", "Hi")
DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def ask_model(directory, store_directory, questions, **engine_args):
    spec = ModelSpec(str(directory), backend="transformers", engine_args=engine_args)
    with Store(store_directory) as store, open_model(spec, store) as model:
        assert model.provenance()["device"] == engine_args.get("device", DEVICE)
        return model.ask(questions)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_default_device_matches_cpu(tiny_model_directory, tmp_path, architecture):
    directory = tiny_model_directory(architecture)
    readouts = [Question(prompt, seed=0, labels=("A", "B")) for prompt in PROMPTS]
    thinking = {"thinking": "native", "thinking_budget": 6, "answer_budget": 4}
    questions = readouts + [
        Question(prompt, 0, sample, **thinking) for prompt in PROMPTS for sample in (0, 1)
    ]
    expected = ask_model(directory, tmp_path / "cpu", questions, device="cpu", dtype="float32")

    float32_replies = ask_model(
        directory, tmp_path / "float32_replies", questions, dtype="float32", max_rows=4
    )
    assert [(r.thought, r.answer) for r in float32_replies] == [(r.thought, r.answer) for r in expected]
    bfloat16_replies = ask_model(directory, tmp_path / "bfloat16_replies", readouts, dtype="bfloat16")
    for reference, float32_reply, bfloat16_reply in zip(
        expected, float32_replies, bfloat16_replies, strict=False
    ):
        assert float32_reply.labels == pytest.approx(reference.labels, rel=1e-2)
        assert bfloat16_reply.labels == pytest.approx(reference.labels, rel=0.3)
