import os
from contextlib import ExitStack

import pytest

from model_arms.model import ModelSpec, open_model
from tests.support.chat_server import ChatServer


def respond(prompt, seed):
    return {" B": 0.5, "B": 0.125, "A": 0.25, "The": 0.125} if prompt == "Which?" else "Done."


@pytest.fixture(autouse=True)
def clear_openai_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def enter_context():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def serve(enter_context):
    return lambda script=respond, **options: enter_context(ChatServer(script, **options))


@pytest.fixture
def connect(enter_context, store):
    """Each call opens the model as a new run does."""

    def open_served_model(server, name="scripted", url=None, concurrency=None, cost_limit=None, **options):
        engine_args = {"attempts": 3, "first_wait": 0.001, "concurrency": concurrency}
        spec = ModelSpec(name, server=url or server.url, engine_args=engine_args, **options)
        return enter_context(open_model(spec, store, cost_limit=cost_limit))

    return open_served_model
