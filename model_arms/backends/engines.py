"""Preparing a model whose weights load in this process, on transformers or vLLM."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from model_arms.backends import vllm as vllm_backend
from model_arms.backends.adapters import load_adapter_config
from model_arms.backends.prepared import PreparedModel, get_package_versions, redact_private_values
from model_arms.backends.transformers.backend import TransformersBackend, TransformersSettings
from model_arms.generation.backend import Backend
from model_arms.generation.model_source import resolve_model_source
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.spec import ModelSpec
from model_arms.store import Store

# Earlier releases ran these in padded batches that differ from generate(), so those replies are not reused.
_REKEYED_MODEL_TYPES = (
    *("axk2", "bart", "bigbird_pegasus", "blenderbot", "blenderbot-small", "camembert", "cpmant"),
    *("data2vec-text", "deepseek_v32", "deepseek_v4", "dots3_note", "dots3_note_text", "falcon_mamba"),
    *("git", "glm_moe_dsa", "hy_v4", "kolibri1_1", "mamba", "marian", "mbart", "minimax"),
    *("minimax_m3_vl_text", "mvp", "openai-gpt", "pegasus", "plbart", "prophetnet", "qwen4"),
    *("qwen4_exp", "qwen4_exp_text", "qwen4_moe", "qwen4_moe_text", "qwen4_text", "recurrent_gemma"),
    *("reformer", "roberta", "roberta-prelayernorm", "roformer", "rwkv", "trocr", "xlm", "xlm-roberta"),
    *("xlm-roberta-xl", "xlnet", "xlstm", "xmod"),
)


def prepare_engine(spec: ModelSpec, backend: str, store: Store) -> PreparedModel:
    model_source = resolve_model_source(spec.name, store)
    adapter = load_adapter_config(model_source, store)
    weights = adapter.base if adapter else model_source
    tokenizer_source = resolve_model_source(spec.tokenizer, store) if spec.tokenizer else model_source
    if adapter and tokenizer_source is model_source and not model_source.fetch_file("tokenizer_config.json"):
        tokenizer_source = weights
    identity: dict[str, Any] = {
        "backend": backend,
        "revision": model_source.revision,
        "tokenizer_revision": tokenizer_source.revision,
    }
    provenance = {"model": model_source.name, "tokenizer": tokenizer_source.name, **identity}
    if adapter:
        identity["base_revision"] = weights.revision
        provenance |= {"base_model": weights.name, "base_revision": weights.revision}

    trust_remote_code = spec.trust_remote_code
    # A checkpoint's custom code can give other results than the library's implementation.
    uses_custom_code = trust_remote_code and "auto_map" in weights.read_json("config.json")
    load: Callable[[], Backend]
    if backend == "vllm":
        user_arguments = {**spec.engine_args, **({"trust_remote_code": True} if uses_custom_code else {})}
        arguments = vllm_backend.build_engine_arguments(user_arguments, weights, has_gpu())
        identity["engine_args"] = vllm_backend.get_identity_arguments(arguments, weights)
        if user_arguments.get("dtype") == "auto":  # reuses the replies that were stored under "auto"
            identity["engine_args"]["dtype"] = "auto"
        trust_remote_code = trust_remote_code or bool(user_arguments.get("trust_remote_code"))
        arguments["trust_remote_code"] = trust_remote_code
        load = partial(vllm_backend.VllmBackend, weights, tokenizer_source, arguments, adapter=adapter)
        provenance |= {
            "device": "cuda" if has_gpu() else "cpu",
            "dtype": arguments["dtype"],
            "engine_args": redact_private_values(arguments),
            "versions": get_package_versions("vllm", "transformers", "torch"),
        }
    else:
        settings = TransformersSettings.parse(spec.engine_args)
        load = partial(TransformersBackend, weights, settings, adapter, trust_remote_code)
        identity["dtype"] = settings.dtype
        if weights.read_text_config().get("model_type") in _REKEYED_MODEL_TYPES:
            identity["engine_version"] = 2
        if uses_custom_code:
            identity["trust_remote_code"] = True
        provenance |= {
            "device": settings.device,
            "dtype": settings.dtype,
            "versions": get_package_versions("transformers", "torch"),
        }
    tokenizer = PretrainedTokenizer(tokenizer_source, trust_remote_code, weights if adapter else None)
    return PreparedModel(tokenizer, load, identity, provenance)


def has_gpu() -> bool:
    # Not is_available(), which starts the CUDA driver and so breaks the workers that vLLM forks.
    return torch.cuda.device_count() > 0
