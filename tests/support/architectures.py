"""A tiny random model of any architecture that transformers lists, and a comparison with `generate()`."""

import copy
import random
from collections import deque
from dataclasses import fields

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, GenerationConfig, PreTrainedConfig

from model_arms.backends.transformers.engine_selection import create_engine
from model_arms.generation.backend import Request

VOCABULARY_SIZE = 160
MAX_PARAMETER_COUNT = 30_000_000
# Windows and chunks are shorter than the prompts, so that the comparison crosses their boundaries.
SIZES = {
    VOCABULARY_SIZE: "vocab_size vocab_size_per_layer_input encoder_hash_byte_group_vocab",
    256: "max_position_embeddings n_positions max_seq_len",
    64: "mamba_d_ssm",
    32: """hidden_size d_model n_embd emb_dim embed_dim dim intermediate_size ffn_dim ffn_hidden_size d_inner
        decoder_ffn_dim encoder_ffn_dim n_inner dff dim_ff d_ff moe_intermediate_size lru_width embedding_size
        shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size embedding_dim
        intermediate_size_mlp word_embed_proj_dim input_embedding_size output_embedding_size feed_forward_size
        dense_intermediate_size moe_shared_expert_intermediate_size hidden_size_global""",
    16: """kv_lora_rank q_lora_rank sliding_window attention_window_size window_size attention_chunk_size
        sliding_window_size index_topk index_head_dim mamba_d_head mamba_head_dim""",
    8: """head_dim d_head dim_head kv_channels qk_rope_head_dim qk_nope_head_dim v_head_dim global_head_dim
        linear_key_head_dim linear_value_head_dim linear_head_dim state_size mamba_d_state ssm_state_size
        chunk_size mamba_chunk_size hidden_size_per_layer_input attention_head_size swa_head_dim""",
    4: """num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads
        num_key_value_heads num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth
        num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num rotary_dim
        index_n_heads linear_num_key_heads linear_num_value_heads linear_num_heads mamba_n_heads
        mamba_num_heads num_decoder_layers num_encoder_layers num_decoder_attention_heads
        num_encoder_attention_heads swa_num_attention_heads swa_num_key_value_heads""",
    2: "num_experts_per_tok moe_k moe_topk",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
}
SIZE_BY_FIELD = {name: size for size, names in SIZES.items() for name in names.split()}
HYBRID_LAYERS = {"layer_types": ["linear_attention", "full_attention"] * 2}
SPARSE_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 8, "indexer_budget": 16}
DEFAULT_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
# Fields whose defaults are None, or are inconsistent with the sizes above.
OVERRIDES = {
    "bailing_hybrid": {"layer_group_size": 2},
    "bamba": {"attn_layer_indices": [1, 3]},
    "cohere_compass_text": {
        "rope_parameters": dict.fromkeys(["full_attention"], DEFAULT_ROPE | {"mrope_section": [1, 1, 2]})
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dory": {"n_input_layers": 1, "n_output_layers": 1},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": 4, "num_experts_per_tok": 2},
    "dots3_note_text": {"per_layer_config": None, "shared_experts_intermediate_size": 32},
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": HYBRID_LAYERS,
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "inkling2_loop_text": {"unpadded_vocab_size": VOCABULARY_SIZE},
    "inkling2_text": {"unpadded_vocab_size": VOCABULARY_SIZE},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": HYBRID_LAYERS,
    "kolibri1_1": {"head_dim": 16, "index_head_dim": 16, "num_hidden_layers": 6},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"head_dim": 16},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "ministral": {"head_dim": 8},
    "nemotron": {"num_key_value_heads": 4},
    "qwen4_exp_text": SPARSE_INDEXER | {"indexer_compress_ratio": 4, "head_dim": 8},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_blocks": 4},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 6, "attn_layer_period": 2, "attn_layer_offset": 1},
    "zamba2": {"layers_block_type": ["linear_attention", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
}


def get_tiny_settings(config_class):
    """Return constructor arguments that shrink each size field of `config_class` and of its sub-configs."""
    defaults = config_class()
    settings, overrides = {}, OVERRIDES.get(config_class.model_type, {})
    for name in (field.name for field in fields(config_class)):
        default = vars(defaults).get(name)
        if name in overrides:
            continue
        if isinstance(default, PreTrainedConfig):
            settings[name] = type(default)(**get_tiny_settings(type(default)))
        elif name in SIZE_BY_FIELD and type(default) is int and default > 0:
            settings[name] = SIZE_BY_FIELD[name]
        elif name.endswith("token_id") and isinstance(default, int) and default >= VOCABULARY_SIZE:
            settings[name] = 1 if name in ("pad_token_id", "bos_token_id", "eos_token_id") else default
        elif name == "is_decoder":
            settings[name] = True
    return settings | overrides


def build_tiny_model(model_type):
    config_class = CONFIG_MAPPING[model_type]
    config = config_class(**get_tiny_settings(config_class))
    with torch.device("meta"):
        parameter_count = AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters()
    if parameter_count > MAX_PARAMETER_COUNT:
        raise ValueError(f"{model_type} has {parameter_count} parameters after shrinking")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1:  # large enough that every earlier token affects the logits
            parameter.data.normal_(std=0.2)
    return model


def run_generate(model, prompt, token_count):
    """Return the greedy tokens of `generate()`, and their log-probabilities."""
    model.generation_config = GenerationConfig()
    tokens = torch.tensor([prompt])
    output = model.generate(
        input_ids=tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=token_count,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logprobs, tokens = torch.cat(output.logits).log_softmax(-1).max(-1)
    return tokens.tolist(), logprobs.tolist()


def build_references(model):
    """Return (prompt, tokens, logprobs) for prompts of different lengths, two of them identical."""
    generator = random.Random(0)
    prompts = [[generator.randrange(4, VOCABULARY_SIZE) for _ in range(length)] for length in (41, 3, 14, 5)]
    cases = zip([*prompts, prompts[2]], (5, 20, 6, 2, 3), strict=True)
    return [(prompt, *run_generate(model, prompt, token_count)) for prompt, token_count in cases]


def compare_with_references(model, references):
    """Return the selected engine's class name, and whether its tokens and likelihoods match `references`."""
    engine = create_engine(model)
    generations = [Request(prompt, len(tokens)) for prompt, tokens, _ in references]
    likelihoods = [Request(prompt, continuation=tokens) for prompt, tokens, _ in references]
    completions = dict(engine.run(deque(generations + likelihoods)))
    is_equal = all(
        completions[generation].tokens == tokens
        and torch.allclose(torch.tensor(completions[likelihood].logprobs), torch.tensor(logprobs), atol=2e-3)
        for generation, likelihood, (_, tokens, logprobs) in zip(
            generations, likelihoods, references, strict=True
        )
    )
    return type(engine).__name__, is_equal
