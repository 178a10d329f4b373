"""Engine selection against `generate()`. `tests/benchmarks/architectures.py` covers every architecture."""

import pytest

from model_arms.backends.transformers.engine_selection import create_engine
from model_arms.errors import ModelError
from tests.support.architectures import build_references, build_tiny_model, compare_with_references


@pytest.mark.parametrize(
    ("model_type", "engine_name"),
    [
        ("gpt2", "PackedEngine"),
        ("mamba", "PaddedEngine"),
        ("falcon_mamba", "PaddedEngine"),
        ("mixtral", "PaddedEngine"),
        ("rwkv", "UnbatchedEngine"),  # no standard cache
        ("recurrent_gemma", "UnbatchedEngine"),
        ("bart", "UnbatchedEngine"),  # ignores position_ids
        ("glm_moe_dsa", "UnbatchedEngine"),  # sparse attention
    ],
)
def test_selected_engine_matches_generate(model_type, engine_name):
    model = build_tiny_model(model_type)
    assert compare_with_references(model, build_references(model)) == (engine_name, True)


def test_probe_detects_custom_model_that_ignores_attention_mask(caplog):
    model = build_tiny_model("mixtral")
    model.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True
    )
    assert compare_with_references(model, build_references(model)) == ("UnbatchedEngine", True)
    assert "padded batches change log-probabilities" in caplog.text


def test_rejects_model_that_generate_cannot_run():
    model = build_tiny_model("xmod")
    model.config.default_language = None
    with pytest.raises(ModelError, match=r"Unsupported model_type='xmod': generate\(\) fails .* ValueError"):
        create_engine(model)
