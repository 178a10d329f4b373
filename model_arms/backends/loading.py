"""Choosing the provider for a ModelSpec. No weights are loaded, and no server is contacted."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from model_arms.backends.openai.provider import ServerProvider
from model_arms.backends.prepared import PreparedModel
from model_arms.errors import ModelError
from model_arms.generation.model_source import resolve_model_source
from model_arms.pricing import CostLimit
from model_arms.providers.provider import Provider
from model_arms.providers.token_provider import TokenProvider
from model_arms.spec import BACKENDS, SERVER_BACKENDS, ModelSpec
from model_arms.store import Store


def choose_backend(spec: ModelSpec) -> str:
    if spec.backend not in (None, *BACKENDS):
        raise ModelError(f"Invalid backend={spec.backend!r}; expected one of {', '.join(BACKENDS)}")
    if spec.backend in SERVER_BACKENDS:
        raise ModelError(f"backend={spec.backend!r} needs --server URL")
    has_vllm = find_spec("vllm") is not None
    if spec.backend == "vllm" and not has_vllm:
        raise ModelError("backend='vllm' needs vLLM: pip install 'depthwall[vllm]'")
    return spec.backend or ("vllm" if has_vllm and _has_gpu() else "transformers")


def open_provider(spec: ModelSpec, store: Store, cost_limit: CostLimit | None = None) -> Provider[Any]:
    if not spec.server:
        if names := [
            name for name in ("api_key_env", "version", "extra_body", "price") if getattr(spec, name)
        ]:
            raise ModelError(
                f"{names[0]} is set for {spec.name!r}, which has no server; expected --server URL"
            )
        provider = TokenProvider(store, *prepare_model(spec, store))
        provider.retries_missing = False  # the same weights and seed would give the same empty reply
        provider.fits_in_free_memory = partial(_fits_in_free_memory, spec, provider.get_provenance(), store)
        return provider
    if spec.backend not in (None, *SERVER_BACKENDS):
        raise ModelError(f"Invalid backend={spec.backend!r} with --server; expected one of {SERVER_BACKENDS}")
    return ServerProvider(spec, store, cost_limit)


def prepare_model(spec: ModelSpec, store: Store) -> PreparedModel:
    """Prepare a model whose weights load in this process."""
    backend = choose_backend(spec)
    from model_arms.backends.engines import prepare_engine  # imports torch

    return prepare_engine(spec, backend, store)


def _fits_in_free_memory(spec: ModelSpec, provenance: dict[str, Any], store: Store) -> bool:
    from model_arms.backends.memory import fits_in_free_memory  # imports torch

    if provenance["backend"] != "transformers" or "device_map" in spec.engine_args:
        return False  # vLLM and a device map take all the memory that they find
    return fits_in_free_memory(resolve_model_source(spec.name, store), provenance["device"])


def _has_gpu() -> bool:
    from model_arms.backends.engines import has_gpu  # imports torch

    return has_gpu()
