"""The transformers backend: a model in this process, on a CPU, CUDA or MPS."""

import gc
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, Literal

import torch
from pydantic import Field, PositiveInt
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from model_arms.backends.adapters import Adapter
from model_arms.backends.engine_args import EngineSettings
from model_arms.backends.transformers.engine_selection import create_engine
from model_arms.errors import ModelError
from model_arms.generation.backend import Completion, Request
from model_arms.generation.model_source import ModelSource, create_load_error

Dtype = Literal["bfloat16", "float16", "float32"]


def _get_default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def _get_default_dtype(settings: dict[str, Any]) -> Dtype:
    """Return bfloat16 if the hardware supports it. Emulated bfloat16 is slower than float32."""
    device = settings.get("device", "cpu")
    if device == "cpu":
        is_native = cpu_has_bfloat16()
    elif device.startswith("cuda"):
        is_native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.backends.mps.is_available() and torch.backends.mps.is_macos_or_newer(14, 0)
    return "bfloat16" if is_native else "float32"


class TransformersSettings(EngineSettings):
    device: str = Field(default_factory=_get_default_device)
    dtype: Dtype = Field(default_factory=_get_default_dtype)
    max_rows: PositiveInt | None = None
    """The most sequences in a batch. The default depends on the engine and the device."""
    cache_bytes: PositiveInt | None = None
    """The packed engine's memory budget for keys, values and recurrent states."""
    device_map: str | dict[str, int | str] | None = None
    """This and the next two fields go to transformers, to spread a model over several devices."""
    max_memory: dict[str, int | str] | None = None
    offload_folder: str | None = None


class TransformersBackend:
    likelihood_margin = 0

    def __init__(
        self,
        source: ModelSource,
        settings: TransformersSettings,
        adapter: Adapter | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        model = load_weights(source, settings, adapter, trust_remote_code)
        self.context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._engine = create_engine(model, settings.max_rows, settings.cache_bytes)

    def run(self, queue: deque[Request]) -> Iterator[tuple[Request, Completion]]:
        return self._engine.run(queue)

    def require_readouts(self) -> None:
        """The logits are always available."""

    def require_likelihoods(self) -> None:
        """Every engine can score a continuation."""

    def close(self) -> None:
        del self._engine
        gc.collect()  # hooks create reference cycles, and the next model may need the memory
        torch.cuda.empty_cache()


def load_weights(
    source: ModelSource,
    settings: TransformersSettings,
    adapter: Adapter | None = None,
    trust_remote_code: bool = False,
) -> Any:
    hub_options: dict[str, Any] = {"revision": source.commit, "trust_remote_code": trust_remote_code}
    try:
        config = AutoConfig.from_pretrained(source.location, **hub_options)
        result: Any = _get_auto_class(config).from_pretrained(
            source.location,
            dtype=settings.dtype,
            output_loading_info=True,
            **hub_options,
            **_get_placement_options(settings),
        )
        model, loading_info = result
        _reject_missing_weights(source, loading_info["missing_keys"])
        if adapter and adapter.source != source:  # the library applies an adapter in the base's directory
            _reject_missing_weights(
                adapter.source, model.load_adapter(str(adapter.fetch_directory())).missing_keys
            )
        if settings.device_map is None:
            model.to(settings.device)
    except ModelError:
        raise
    except torch.OutOfMemoryError as error:
        raise ModelError(
            f"Model {source.name} does not fit on device={settings.device!r}; "
            "set the engine argument device_map=auto to spread it over several devices"
        ) from error
    except Exception as error:  # each weight format and device fails in its own way
        raise create_load_error((adapter.source if adapter else source).name, error) from error
    return model.eval()


def _get_auto_class(config: Any) -> Any:
    """Some models that also read images, such as mistral3, are not listed as language models."""
    config_class = type(config)
    if (
        config_class not in MODEL_FOR_CAUSAL_LM_MAPPING
        and config_class in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    ):
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _get_placement_options(settings: TransformersSettings) -> dict[str, Any]:
    if settings.device_map is None:
        return {}
    # JSON has no integer keys, but transformers identifies a GPU by an integer.
    max_memory = {
        int(name) if name.isdecimal() else name: size for name, size in (settings.max_memory or {}).items()
    }
    return {
        "device_map": settings.device_map,
        "max_memory": max_memory or None,
        "offload_folder": settings.offload_folder,
    }


def _reject_missing_weights(source: ModelSource, missing_keys: Collection[str]) -> None:
    """transformers would only warn, and initialise them randomly."""
    if missing_keys:
        raise ModelError(
            f"Checkpoint {source.name} lacks {len(missing_keys)} weights, including {min(missing_keys)}"
            "; expected every weight of its architecture"
        )
