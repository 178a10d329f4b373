"""Stored replies are reused only for the model that gave them."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from model_arms.backends.openai.reproduction import Reproduction
from model_arms.errors import ModelError, Unavailable
from model_arms.questions import Question, Reply

QUESTIONS = [Question(f"Item {index}", seed=index) for index in range(40)]
READOUT = Question("Which?", seed=0, labels=("A", "B"))


def create_responder(accuracy):
    return lambda prompt, seed: "right" if random.Random(prompt).random() < accuracy else "wrong"


def create_noisy_responder():
    generator = random.Random(0)
    return lambda prompt, seed: f"{prompt} is {generator.randrange(10**6)}"


def join_notes(model):
    return " ".join(model.provenance()["notes"])


def test_reuses_replies_of_unchanged_model_after_a_bounded_check(serve, connect):
    server = serve(create_responder(0.9))
    replies = connect(server).ask(QUESTIONS)
    server.requests.clear()
    model = connect(server)
    assert (model.ask(QUESTIONS), model.ask(QUESTIONS[:1]), model.calls) == (replies, replies[:1], 0)
    assert len(server.requests) <= 22
    assert "reproduced 20 of 20" in join_notes(model)
    assert "over 14% of replies, but not a smaller change" in join_notes(model)


def test_swapped_weights_get_new_replies_and_old_ones_are_reused_after_swapping_back(serve, connect):
    server = serve(create_responder(0.9))
    original_replies = connect(server).ask(QUESTIONS)
    server.respond = create_responder(0.6)
    model = connect(server)
    swapped_replies = model.ask(QUESTIONS)
    assert [reply.answer for reply in swapped_replies] == [
        server.respond(question.prompt, 0) for question in QUESTIONS
    ]
    assert "treated as a new model" in join_notes(model)
    assert connect(server).ask(QUESTIONS) == connect(server, offline=True).ask(QUESTIONS) == swapped_replies
    server.respond = create_responder(0.9)
    assert connect(server).ask(QUESTIONS) == original_replies


def test_detects_swap_in_a_run_with_only_new_questions(serve, connect):
    server = serve(lambda *_: "old")
    connect(server).ask(QUESTIONS[:5])
    server.respond = lambda *_: "new"
    model = connect(server)
    assert {reply.answer for reply in model.ask(QUESTIONS[5:9]) + model.ask(QUESTIONS[:5])} == {"new"}


def test_detects_swap_from_label_probabilities_and_from_stored_thoughts(serve, connect):
    server = serve(thinking="on request")
    thinking_question = replace(QUESTIONS[0], thinking="native")
    connect(server).ask([READOUT])
    server.respond = lambda prompt, seed: {"A": 0.4, "B": 0.5} if prompt == "Which?" else "Done."
    assert connect(server).ask([READOUT, thinking_question])[0].labels["A"] == pytest.approx(0.4)
    server.think = lambda *_: "Another thought."
    assert connect(server).ask([thinking_question])[0].thought == "Another thought."


def test_nondeterministic_server_keeps_its_replies_and_reports_the_limit(serve, connect):
    server = serve(create_noisy_responder())
    replies = connect(server).ask(QUESTIONS)
    server.requests.clear()
    model = connect(server)
    assert model.ask(QUESTIONS) == replies
    assert len(server.study_requests) == 40
    assert "a change of weights is not ruled out" in join_notes(model)


def test_detects_changed_conclusions_under_random_wording(serve, connect):
    generator = random.Random(0)

    def create_wordy_responder(accuracy):
        return lambda prompt, seed: " ".join(
            [*generator.choices("abcdef", k=8), create_responder(accuracy)(prompt, seed)]
        )

    server = serve(create_wordy_responder(0.9))
    assert connect(server).ask(QUESTIONS) == connect(server).ask(QUESTIONS)
    server.respond = create_wordy_responder(0.6)
    model = connect(server)
    model.ask(QUESTIONS)
    assert model.calls == len(QUESTIONS)


def test_batch_dependent_rounding_is_not_a_change_of_weights(serve, connect):
    server, request_counts = serve(), Counter()

    def respond(prompt, seed):
        request_counts[prompt] += 1
        return "flipped" if prompt in ("Item 0", "Item 1") and request_counts[prompt] in (2, 3) else "usual"

    server.respond = respond
    assert connect(server).ask(QUESTIONS) == connect(server).ask(QUESTIONS)


def test_reference_questions_accept_numpy_scalars_and_label_lists(serve, connect):
    server = serve()
    questions = [Question("Which?", np.int64(1), temperature=np.float32(0.5), labels=["A", "B"])]
    assert connect(server).ask(questions) == connect(server).ask(questions)


def test_does_not_reuse_readouts_after_server_drops_support(serve, connect):
    server = serve()
    connect(server).ask([READOUT])
    server.logprobs = False
    with pytest.raises(Unavailable):
        connect(server).ask([READOUT])


def test_server_error_during_identity_check_keeps_stored_replies(serve, connect):
    server = serve()
    replies = connect(server).ask(QUESTIONS[:3])
    error_response = (200, {"error": {"code": 502}})
    server.intercept = lambda body, _: body["messages"][0]["content"].startswith("Item") and error_response
    with pytest.raises(ModelError, match="Cannot check"):
        connect(server).ask(QUESTIONS[:3])
    server.intercept = lambda *_: None
    assert connect(server).ask(QUESTIONS[:3]) == replies


def test_unchanged_content_hash_needs_no_repeats(serve, connect):
    server = serve(owner="library")
    server.ollama_tags = (200, {"models": [{"name": "scripted", "digest": "abc"}]})
    assert connect(server).ask(QUESTIONS) == connect(server).ask(QUESTIONS)
    assert len(server.study_requests) == len(QUESTIONS)


def test_second_server_inherits_replies_only_if_it_reproduces_them(serve, connect):
    first = serve(create_responder(0.9))
    replies = connect(first).ask(QUESTIONS)
    replica_model = connect(serve(create_responder(0.9)))
    assert replica_model.ask(QUESTIONS) == replies
    assert first.url in join_notes(replica_model)
    for responder in (create_responder(0.6), create_noisy_responder(), create_noisy_responder()):
        model = connect(serve(responder))
        model.ask(QUESTIONS)
        assert model.calls == len(QUESTIONS)
    assert connect(first).ask(QUESTIONS) == replies


def test_model_version_is_in_the_key_and_identifies_a_moved_server(serve, connect):
    respond = create_noisy_responder()
    replies = connect(serve(respond), version="v1").ask(QUESTIONS[:12])
    moved_server = serve(respond)
    assert connect(moved_server, version="v1").ask(QUESTIONS[:12]) == replies
    assert connect(moved_server, version="v2").cost(QUESTIONS).stored == 0


@pytest.mark.parametrize("field", ["model", "system_fingerprint", "root", "digest"])
def test_reported_version_change_invalidates_replies_of_nondeterministic_server(serve, connect, field):
    server = serve(create_noisy_responder(), owner="library")
    for value in ("first", "second"):
        if field == "digest":
            server.ollama_tags = (200, {"models": [{"name": "scripted", "digest": value}]})
        else:
            (server.models[1]["data"][0] if field == "root" else server.served_by)[field] = value
        model = connect(server)
        model.ask(QUESTIONS[:12])
        assert model.calls == 12


def test_records_served_model_and_raises_if_it_changes_within_a_run(serve, connect):
    server = serve()
    server.served_by = {"model": "m-2026-01", "system_fingerprint": "fp_1", "provider": "Acme"}
    model = connect(server)
    assert model.ask(QUESTIONS[:1])[0].served_by == server.served_by
    server.served_by |= {"system_fingerprint": "fp_2", "provider": "Other"}
    model.ask(QUESTIONS[:2])
    expected = {
        "served_model": "m-2026-01",
        "system_fingerprints": ["fp_1", "fp_2"],
        "providers": ["Acme", "Other"],
    }
    assert model.provenance().items() >= expected.items()
    server.served_by["model"] = "m-2026-06"
    with pytest.raises(ModelError, match="from 'm-2026-01' to 'm-2026-06'"):
        model.ask(QUESTIONS)
    assert model.cost(QUESTIONS).stored == 2


def test_unreachable_server_raises_unless_offline(serve, connect):
    server = serve(logprobs=False, ignored_fields=["top_k"])
    online_model = connect(server)
    replies = online_model.ask(QUESTIONS[:2])
    with pytest.raises(Unavailable):
        online_model.ask([READOUT])
    server.stop()
    with pytest.raises(ModelError, match="pass --offline"):
        connect(server).ask(QUESTIONS[:2])
    offline = connect(server, offline=True, api_key_env="UNSET_VARIABLE")
    assert offline.ask(QUESTIONS[:2]) == replies
    assert "offline" in join_notes(offline)
    assert offline.provenance()["unhonoured"] == ["The server takes top_k and ignores it."]
    with pytest.raises(Unavailable, match="top_logprobs"):
        offline.ask([READOUT])
    with pytest.raises(ModelError, match="--offline is set"):
        offline.ask(QUESTIONS)


@pytest.mark.parametrize(
    ("noise_rate", "changed_fraction", "min_rate", "max_rate"),
    [(0.02, 0, 0, 0.06), (0.1, 0, 0, 0.03), (0.5, 0, 0, 0.01), (0, 0.3, 0.98, 1), (0.1, 1, 0.99, 1)],
)
def test_change_detection_meets_power_and_false_positive_bounds(
    noise_rate, changed_fraction, min_rate, max_rate
):
    generator = random.Random(1)
    replies = [Reply("", "", "", answer, "stop", False, 0, 1, 1, {}, 0) for answer in ("old", "new", "noise")]

    def simulate_check():
        indices = [[0, *[generator.random() < changed_fraction] * 2] for _ in range(20)]
        samples = [
            [replies[2 if generator.random() < noise_rate else index] for index in row] for row in indices
        ]
        return Reproduction(samples).shows_change

    assert min_rate <= sum(simulate_check() for _ in range(300)) / 300 <= max_rate
