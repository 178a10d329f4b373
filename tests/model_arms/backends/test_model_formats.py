"""Checkpoint formats: adapters, Mistral's tokenizer files, custom code, and models spread over devices."""

import base64
import json
import shutil
from collections import deque

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from model_arms.backends import engines, prepared, vllm
from model_arms.backends.adapters import load_adapter_config
from model_arms.backends.transformers.padded import PaddedEngine
from model_arms.errors import ModelError
from model_arms.generation.backend import Request
from model_arms.generation.model_source import resolve_model_source
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question
from tests.support.tiny_models import PLAIN, load_model, save_model, save_tokenizer

READOUT = [Question("Which?", seed=0, labels=("A", "B"))]


def open_local_model(directory, store, trust_remote_code=False, **engine_args):
    settings = {"device": "cpu", "dtype": "float32", **engine_args}
    spec = ModelSpec(
        str(directory), "transformers", engine_args=settings, trust_remote_code=trust_remote_code
    )
    return open_model(spec, store)


def read_labels(directory, store, **options):
    return open_local_model(directory, store, **options).ask(READOUT)[0].labels


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def base(tiny_model_directory, tmp_path):
    return shutil.copytree(tiny_model_directory(), tmp_path / "base")


@pytest.fixture
def adapter(base, tmp_path):
    """An adapter with no tokenizer. The sibling directory `merged` holds it merged by peft."""
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    tuned_model = get_peft_model(load_model(base), config)
    tuned_model.save_pretrained(tmp_path / "adapter")
    tuned_model.merge_and_unload().save_pretrained(tmp_path / "merged")
    save_tokenizer(tmp_path / "merged")
    return tmp_path / "adapter"


def test_adapter_is_applied_and_store_key_includes_base(adapter, base, store):
    tuned_model = read_labels(adapter, store)
    assert tuned_model == pytest.approx(read_labels(adapter.with_name("merged"), store), rel=1e-3)
    assert tuned_model != pytest.approx(read_labels(base, store), rel=0.05)
    assert open_local_model(adapter, store).provenance()["base_model"] == "base"

    save_tokenizer(adapter)  # so that the base enters the key only as the base
    read_labels(adapter, store)
    assert open_local_model(adapter, store).cost(READOUT).stored == 1
    save_model(base, seed=1)
    assert open_local_model(adapter, store).cost(READOUT).stored == 0


def test_adapter_in_base_directory_is_applied_once(adapter, base, store):
    expected = read_labels(adapter, store)
    shutil.copytree(adapter, base, dirs_exist_ok=True)
    assert read_labels(base, store) == pytest.approx(expected)


def test_rejects_adapter_with_mismatched_weight_names(adapter, store):
    path = adapter / "adapter_model.safetensors"
    save_file({name.replace("layers", "blocks"): w.clone() for name, w in load_file(path).items()}, path)
    with pytest.raises(ModelError, match="adapter lacks 8 weights"):
        read_labels(adapter, store)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "PROMPT_TUNING"}, "not a plain LoRA adapter"),
        ({"base_model_name_or_path": None}, "has no base_model"),
        ({"base_model_name_or_path": "/no/such/path"}, "Cannot resolve the base model.*/no/such/path"),
    ],
)
def test_rejects_invalid_adapter_config(adapter, store, change, message):
    update_json(adapter / "adapter_config.json", **change)
    with pytest.raises(ModelError, match=message):
        open_local_model(adapter, store)


def test_label_logits_are_float32_with_adapter_on_output_layer(base):
    model = load_model(base, "bfloat16")
    model.add_adapter(LoraConfig(r=2, target_modules=["lm_head"], init_lora_weights=False))
    head, head_inputs = model.lm_head, []
    head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0]))
    ((_, result),) = PaddedEngine(model, 1).run(deque([Request([5, 6], label_ids=(0, 1))]))
    logits = head.float()(head_inputs[0].float())[0, -1]
    ratio = (logits[1] - logits[0]).exp().item()
    assert result.probabilities[1] / result.probabilities[0] == pytest.approx(ratio, rel=1e-4)


def test_custom_code_requires_trust_remote_code_without_prompting(base, store, tmp_path, monkeypatch):
    marker_path = tmp_path / "ran"
    (base / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(marker_path)!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    expected = read_labels(base, store)
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    update_json(base / "config.json", model_type="own", auto_map=classes)
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("it asked on the terminal"))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    with pytest.raises(ModelError, match="--trust-remote-code"):
        read_labels(base, store)
    assert not marker_path.exists()
    assert read_labels(base, store, trust_remote_code=True) == pytest.approx(expected, rel=1e-3)
    assert marker_path.exists()


def test_device_map_offloads_weights_to_disk(base, store, tmp_path):
    offload_options = {
        "device_map": {"model": "cpu", "lm_head": "disk"},
        "offload_folder": str(tmp_path / "spill"),
    }
    result = read_labels(base, store, dtype="bfloat16", **offload_options)
    assert open_local_model(base, store, dtype="bfloat16").cost(READOUT).stored == 1
    assert result == pytest.approx(read_labels(base, store), rel=0.2)
    greedy = [Question("Hi", seed=0, greedy=True, answer_budget=4)]
    offloaded_model = open_local_model(
        base, store, **{**offload_options, "device_map": "auto", "max_memory": {"cpu": 30_000}}
    )
    assert offloaded_model.ask(greedy)[0].sampled_tokens == 4


def test_out_of_memory_on_load_suggests_device_map(base, store, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("transformers.PreTrainedModel.to", raise_out_of_memory)
    with pytest.raises(ModelError, match="device_map=auto"):
        read_labels(base, store)


def test_loads_mistral3_tokenizer_from_tekken_json(tiny_model_directory, tmp_path, store):
    directory = shutil.copytree(
        tiny_model_directory("mistral3"),
        tmp_path / "model",
        ignore=shutil.ignore_patterns("tokenizer*", "*.jinja"),
    )
    special_tokens = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<pad>"]
    tekken = {
        "config": {"pattern": r"\s?\S+|\s+", "default_vocab_size": 262, "default_num_special_tokens": 6},
        "special_tokens": [{"rank": rank, "token_str": text} for rank, text in enumerate(special_tokens)],
        "vocab": [{"rank": b, "token_bytes": base64.b64encode(bytes([b])).decode()} for b in range(256)],
    }
    (directory / "tekken.json").write_text(json.dumps(tekken))
    template = "<s>[INST]{{ messages[0].content }}[/INST]"
    (directory / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = PretrainedTokenizer(resolve_model_source(str(directory), store))
    assert tokenizer.encode(tokenizer.render("A", False)) == [1, 3, 6 + ord("A"), 4]
    assert 2 in tokenizer.stop_ids
    assert 0 < open_local_model(directory, store).ask(READOUT)[0].mass < 1


def test_loads_template_from_chat_template_json(tmp_path, store):
    save_tokenizer(tmp_path / "words", None)
    (tmp_path / "words/chat_template.json").write_text(json.dumps({"chat_template": PLAIN}))
    tokenizer = PretrainedTokenizer(resolve_model_source(str(tmp_path / "words"), store))
    assert tokenizer.render("Hi", False) == "<|user|>Hi<|end|><|assistant|>"


class TestVllmArguments:
    @pytest.fixture
    def prepare_model(self, store, monkeypatch):
        monkeypatch.setattr(prepared, "version", lambda name: "0")
        return lambda directory, **engine_args: engines.prepare_engine(
            ModelSpec(str(directory), engine_args=engine_args), "vllm", store
        )

    @pytest.mark.parametrize(
        ("config", "has_bfloat16", "dtype"),
        [
            ({"dtype": "float32"}, True, "bfloat16"),
            ({"dtype": "float16"}, True, "float16"),
            ({"dtype": "bfloat16"}, False, "float16"),
            ({"dtype": "bfloat16", "model_type": "gemma2"}, False, "float32"),
        ],
    )
    def test_identity_and_engine_use_same_resolved_dtype(
        self, prepare_model, base, monkeypatch, config, has_bfloat16, dtype
    ):
        update_json(base / "config.json", **config)
        monkeypatch.setattr(engines, "has_gpu", lambda: True)
        monkeypatch.setattr(vllm, "_gpu_has_bfloat16", lambda: has_bfloat16)
        prepared_model = prepare_model(base)
        assert prepared_model.identity["engine_args"] == {"dtype": dtype}
        assert prepared_model.provenance["dtype"] == prepared_model.load.args[-1]["dtype"] == dtype

    @pytest.mark.parametrize(("has_bfloat16", "dtype"), [(True, "bfloat16"), (False, "float32")])
    def test_cpu_default_dtype_avoids_emulated_bfloat16(
        self, prepare_model, base, monkeypatch, has_bfloat16, dtype
    ):
        monkeypatch.setattr(engines, "has_gpu", lambda: False)
        monkeypatch.setattr(vllm, "cpu_has_bfloat16", lambda: has_bfloat16)
        assert prepare_model(base).identity["engine_args"] == {"dtype": dtype}

    def test_explicit_auto_dtype_stays_in_identity(self, prepare_model, base):
        prepared_model = prepare_model(base, dtype="auto")
        assert (prepared_model.identity["engine_args"], prepared_model.provenance["dtype"]) == (
            {"dtype": "auto"},
            "bfloat16",
        )

    def test_max_model_len_changes_identity_only_with_longrope(self, prepare_model, base):
        is_identity_unchanged = prepare_model(base, max_model_len=32).identity == prepare_model(base).identity
        scaling = {"rope_type": "longrope", "original_max_position_embeddings": 32}
        update_json(
            base / "config.json", rope_parameters=scaling | {"short_factor": [1] * 8, "long_factor": [2] * 8}
        )
        short_identity, long_identity, longest_identity = (
            prepare_model(base, max_model_len=n).identity for n in (32, 33, -1)
        )
        assert is_identity_unchanged
        assert short_identity != long_identity == longest_identity

    def test_implied_arguments_follow_from_model_files(self, adapter, base, tiny_model_directory, store):
        lora = load_adapter_config(resolve_model_source(str(adapter), store), store)
        assert vllm.add_implied_arguments({"hf_overrides": {"a": 1}}, lora.base, lora) == {
            "enable_lora": True,
            "max_lora_rank": 8,
            "hf_overrides": {"head_dtype": "float32", "a": 1},
        }
        assert vllm.add_implied_arguments(
            {}, resolve_model_source(str(tiny_model_directory("mistral3")), store), None
        )["language_model_only"]
        update_json(base / "config.json", quantization_config={"quant_method": "gptq", "lm_head": True})
        assert vllm.add_implied_arguments({}, resolve_model_source(str(base), store), None) == {
            "hf_overrides": {}
        }
