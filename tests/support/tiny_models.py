"""Tiny random models with a byte-level tokenizer, made offline."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

from model_arms.backends.transformers.backend import TransformersSettings, load_weights
from model_arms.generation.model_source import ModelSource

PLAIN = "<|user|>{{ messages[0].content }}<|end|><|assistant|>"
# Like Qwen3.5's, it ends inside an open thought or after an empty one.
THINKING = PLAIN + r"{{ '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}"

HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]},
}
# A window far shorter than the tests' prompts, and caps low enough to change the scores.
SLIDING = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = {
    "pad_token_id": 0,
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "sliding_window": 24,
    "layer_types": SLIDING["layer_types"] * 2,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 320,
    "final_logit_softcapping": 5.0,
}
LLAMA4_SCALING = {"llama_4_scaling_beta": 0.5, "original_max_position_embeddings": 64, "factor": 16.0}
CONFIG_OVERRIDES = {
    "qwen3_5_text": HYBRID,
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"head_dim": 8},
    "qwen2": {**SLIDING, "use_sliding_window": True},
    "smollm3": {"no_rope_layer_interval": 2},
    "phi3": {"sliding_window": 24},
    "mistral": {"sliding_window": 24},
    "ministral": SLIDING,
    "ministral3": {"rope_parameters": {"rope_type": "yarn", **LLAMA4_SCALING}},
    "gemma2": {**SLIDING, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 5.0},
    "gemma3_text": SLIDING,
    "gemma4_text": GEMMA4,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
# Models that also read images: the type of their language model, and of their vision tower.
MULTIMODAL_PARTS = {"mistral3": ("mistral", "pixtral"), "gemma3": ("gemma3_text", "siglip_vision_model")}
MULTIMODAL_PARTS["gemma4"] = ("gemma4_text", "gemma4_vision")
MULTIMODAL_PARTS["qwen3_5"] = ("qwen3_5_text", "qwen3_5_vision")


def save_tokenizer(
    directory, template=THINKING, adds_bos=False, markers=("<think>", "</think>"), eos="<|end|>"
):
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["Ġ" + c for c in string.ascii_uppercase]
    merges = [("Ġ", c) for c in string.ascii_uppercase]
    backend_tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend_tokenizer.decoder = decoders.ByteLevel()
    backend_tokenizer.add_special_tokens(["<s>", "<|user|>", "<|assistant|>", "<|end|>"])
    backend_tokenizer.add_tokens(list(markers))
    if adds_bos:
        bos = [("<s>", backend_tokenizer.token_to_id("<s>"))]
        backend_tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend_tokenizer, bos_token="<s>", eos_token=eos, chat_template=template
    )
    tokenizer.save_pretrained(directory)
    return tokenizer


def save_model(directory, architecture="llama", seed=0, tokenizer=None, **overrides):
    tokenizer = tokenizer or save_tokenizer(directory)
    text_type, vision_type = MULTIMODAL_PARTS.get(architecture, (architecture, None))
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "initializer_range": 0.3,  # large enough that every earlier token affects the next
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(text_type, **settings | CONFIG_OVERRIDES.get(text_type, {}) | overrides)
    if vision_type:
        vision_config = AutoConfig.for_model(vision_type, **VISION)
        config = AutoConfig.for_model(
            architecture, text_config=config, vision_config=vision_config, initializer_range=0.3
        )
    torch.manual_seed(seed)
    (AutoModelForImageTextToText if vision_type else AutoModelForCausalLM).from_config(
        config
    ).save_pretrained(directory)


def load_model(directory, dtype="float32"):
    return load_weights(
        ModelSource(str(directory), None, "tiny", ""), TransformersSettings(device="cpu", dtype=dtype)
    )
