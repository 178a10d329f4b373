"""The vLLM backend: an offline engine, stepped here so that each reply can be stored as it finishes."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import torch

from model_arms.backends.adapters import Adapter
from model_arms.backends.transformers.backend import cpu_has_bfloat16
from model_arms.backends.transformers.longrope import get_short_context_length
from model_arms.errors import ModelError, get_first_line
from model_arms.generation.backend import Completion, Request
from model_arms.generation.model_source import ModelSource, create_load_error

_DEFAULTS = {
    "dtype": "auto",
    "enable_prefix_caching": True,
    "max_model_len": -1,  # the longest that fits in memory; a model's full context often does not
}
# On a CPU, seeded sampling crashes with chunked prefill.
_CPU_DEFAULTS = {"enable_chunked_prefill": False, "enforce_eager": True, "kv_cache_memory_bytes": 1 << 30}
_RESERVED_ARGUMENTS = {
    "model",
    "revision",
    "tokenizer",
    "tokenizer_revision",
    "logprobs_mode",
    "generation_config",
}
# These decide where and how fast replies are computed, so a run may resume with other values.
_PLACEMENT_ARGUMENTS = {
    *_CPU_DEFAULTS,
    "cpu_offload_gb",
    "disable_custom_all_reduce",
    "disable_log_stats",
    "distributed_executor_backend",
    "download_dir",
    "enable_prefix_caching",
    "gpu_memory_utilization",
    "hf_token",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "pipeline_parallel_size",
    "tensor_parallel_size",
}
_UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def build_engine_arguments(
    user_arguments: Mapping[str, Any], weights: ModelSource, has_gpu: bool
) -> dict[str, Any]:
    if reserved_names := sorted(_RESERVED_ARGUMENTS & user_arguments.keys()):
        raise ModelError(f"Engine arguments {reserved_names} are reserved; depthwall sets them itself")
    if user_arguments.get("data_parallel_size", 1) != 1:
        raise ModelError(
            f"Engine argument data_parallel_size={user_arguments['data_parallel_size']} needs a server; "
            "start `vllm serve` with it, and pass --server"
        )
    arguments = {**_DEFAULTS, **({} if has_gpu else _CPU_DEFAULTS), **user_arguments}
    if arguments["dtype"] == "auto":
        # Emulated half precision is many times slower, so only an explicit "auto" gets it.
        is_emulated = not has_gpu and "dtype" not in user_arguments and not cpu_has_bfloat16()
        arguments["dtype"] = "float32" if is_emulated else _resolve_auto_dtype(weights, has_gpu)
    return arguments


def get_identity_arguments(arguments: Mapping[str, Any], weights: ModelSource) -> dict[str, Any]:
    """Return the arguments that can change a reply."""
    identity_arguments = {
        name: value for name, value in arguments.items() if name not in _PLACEMENT_ARGUMENTS
    }
    # With longrope, vLLM chooses one set of frequencies for all requests, based on max_model_len.
    short_length, max_length = (
        get_short_context_length(weights.read_text_config()),
        arguments["max_model_len"],
    )
    if short_length and isinstance(max_length, int) and 0 < max_length <= short_length:
        identity_arguments["longrope"] = "short"
    return identity_arguments


def _resolve_auto_dtype(weights: ModelSource, has_gpu: bool) -> str:
    """Return the dtype that vLLM would choose. Passing it explicitly keeps the store key accurate."""
    config = weights.read_text_config()
    if (config.get("dtype") or config.get("torch_dtype")) == "float16":
        return "float16"
    if not has_gpu or _gpu_has_bfloat16():
        return "bfloat16"
    return "float32" if config.get("model_type") in _UNSTABLE_IN_FLOAT16 else "float16"


def _gpu_has_bfloat16() -> bool:
    from vllm.platforms import current_platform  # unlike torch, it does not initialise CUDA

    return torch.bfloat16 in current_platform.supported_dtypes


def add_implied_arguments(
    arguments: Mapping[str, Any], weights: ModelSource, adapter: Adapter | None
) -> dict[str, Any]:
    """Add the arguments that follow from the model's files, and so are not part of the store key."""
    config = weights.read_text_config()
    implied_arguments: dict[str, Any] = {}
    if "vision_config" in config:
        implied_arguments["language_model_only"] = True
    if adapter:
        rank = min((rank for rank in _LORA_RANKS if rank >= adapter.rank), default=adapter.rank)
        implied_arguments |= {"enable_lora": True, "max_lora_rank": rank}
    # Half precision would tie labels that the model distinguishes. Quantised layers have no float32.
    head_overrides = {} if _head_may_be_quantised(weights) else {"head_dtype": "float32"}
    return {
        **implied_arguments,
        **arguments,
        "hf_overrides": {**head_overrides, **(arguments.get("hf_overrides") or {})},
    }


def _head_may_be_quantised(weights: ModelSource) -> bool:
    quantization = weights.read_text_config().get("quantization_config") or {}
    return bool(
        quantization.get("lm_head")
        or quantization.get("quant_method") in ("modelopt", "auto-round")
        or "lm_head" in str(quantization.get("config_groups"))
        or weights.fetch_file("hf_quant_config.json")
    )


def start_engine(weights: ModelSource, tokenizer_source: ModelSource, arguments: Mapping[str, Any]) -> Any:
    try:
        from vllm import LLM

        return LLM(
            weights.location,
            revision=weights.commit,
            tokenizer=tokenizer_source.location,
            tokenizer_revision=tokenizer_source.commit,
            **arguments,
        )
    except Exception as error:
        raise create_load_error(f"{weights.name} in vLLM", error) from error


def _build_lora_request(adapter: Adapter) -> Any:
    from vllm.lora.request import LoRARequest

    return LoRARequest(lora_name=adapter.source.name, lora_int_id=1, lora_path=str(adapter.fetch_directory()))


def build_sampling_params(request: Request) -> Any:
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    is_streamed = request.stop_condition or request.on_token
    return SamplingParams(
        **vars(request.sampling),
        max_tokens=request.max_tokens,
        seed=request.seed,
        stop_token_ids=sorted(request.stop_ids),
        logprob_token_ids=list(request.label_ids) or None,
        prompt_logprobs=0 if request.continuation else None,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA if is_streamed else RequestOutputKind.FINAL_ONLY,
    )


class VllmBackend:
    likelihood_margin = 2  # the last continuation token is in the prompt, and one token is generated

    def __init__(
        self,
        weights: ModelSource,
        tokenizer_source: ModelSource,
        arguments: Mapping[str, Any],
        adapter: Adapter | None = None,
    ) -> None:
        self._lora = _build_lora_request(adapter) if adapter else None
        self.llm = start_engine(weights, tokenizer_source, add_implied_arguments(arguments, weights, adapter))
        config = self.llm.llm_engine.vllm_config
        self.context: int | None = config.model_config.max_model_len
        # Enough to keep the engine full, and few enough that an answer soon follows its thought.
        self._max_in_flight = 2 * config.scheduler_config.max_num_seqs
        self._request_ids = (f"depthwall-{number}" for number in count())

    def run(self, queue: deque[Request]) -> Iterator[tuple[Request, Completion]]:
        engine = self.llm.llm_engine
        in_flight: dict[str, tuple[Request, list[int]]] = {}
        try:
            while queue or in_flight:
                while queue and len(in_flight) < self._max_in_flight:
                    request_id, request = next(self._request_ids), queue.popleft()
                    token_ids = [*request.tokens, *request.continuation]
                    (prompt,) = engine.renderer.render_cmpl([{"prompt_token_ids": token_ids}])
                    engine.add_request(
                        request_id, prompt, build_sampling_params(request), lora_request=self._lora
                    )
                    in_flight[request_id] = request, []
                for output in engine.step():
                    if output.request_id not in in_flight:  # left over from an interrupted run
                        continue
                    request, tokens = in_flight[output.request_id]
                    if completion := _consume_output(request, tokens, output):
                        del in_flight[output.request_id]
                        if not output.finished:
                            engine.abort_request([output.request_id])
                        yield request, completion
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"vLLM failed: {get_first_line(error)}") from error

    def require_readouts(self) -> None:
        """Every supported release has `logprob_token_ids`."""

    def require_likelihoods(self) -> None:
        """Every supported release has `prompt_logprobs`."""

    def close(self) -> None:
        self.llm.llm_engine.engine_core.shutdown()


def _consume_output(request: Request, tokens: list[int], request_output: Any) -> Completion | None:
    """Append a step's tokens to `tokens`, and return the completion if the request has finished."""
    output = request_output.outputs[0]
    if output.finish_reason not in (None, "stop", "length"):
        raise ModelError(f"vLLM returned finish_reason={output.finish_reason!r}; expected 'stop' or 'length'")
    if request.continuation:
        entries = zip(
            request_output.prompt_logprobs[len(request.tokens) :], request.continuation, strict=True
        )
        logprobs = [entry[token].logprob for entry, token in entries]
        if not all(map(math.isfinite, logprobs)):
            raise ModelError("vLLM returned a log-probability that is not finite; expected a finite value")
        return Completion(logprobs=logprobs)
    if request.label_ids:
        reported_logprobs = output.logprobs[0]
        if any(math.isnan(entry.logprob) for entry in reported_logprobs.values()):
            raise ModelError("vLLM returned a NaN log-probability for a label; expected a number")
        return Completion(
            probabilities={token: math.exp(entry.logprob) for token, entry in reported_logprobs.items()}
        )
    for token in output.token_ids:
        tokens.append(token)
        if request.on_token:
            request.on_token()
        if request.stops_after(tokens):
            return Completion(tokens)
    if output.finish_reason == "stop":  # on an end token that is not in stop_ids
        tokens[-1] = min(request.stop_ids)
    return Completion(tokens) if output.finish_reason else None
