"""A pytest plugin that replays what SmolLM2-360M-Instruct answered in the tutorial's run."""

import json
from dataclasses import replace

from model_arms.providers.message_provider import MessageProvider
from tests.support.shared import ROOT

RECORDING = json.loads((ROOT / "tests/data/tutorial_replies.json").read_text())


class RecordedProvider(MessageProvider):
    def generate(self, question):
        return RECORDING["replies"][question.prompt]["answer"]

    def generate_replies(self, plans, on_token):
        for reply in super().generate_replies(plans, on_token):
            yield replace(reply, ended=RECORDING["replies"][reply.prompt]["ended"])


def pytest_prereg_model():
    return RecordedProvider(RECORDING["model"], version="recorded")
