"""LoRA adapters. An adapter's replies depend on its own weights and on those of the model that it names."""

from dataclasses import dataclass
from pathlib import Path

from model_arms.errors import ModelError
from model_arms.generation.model_source import ModelSource, resolve_model_source
from model_arms.store import Store

_CONFIG_FILE = "adapter_config.json"


@dataclass(frozen=True)
class Adapter:
    source: ModelSource
    base: ModelSource
    rank: int

    def fetch_directory(self) -> Path:
        """Download the weights if necessary, and return the directory that holds them and the config."""
        weights = self.source.fetch_file("adapter_model.safetensors") or self.source.fetch_file(
            "adapter_model.bin"
        )
        if weights is None:
            raise ModelError(
                f"Adapter {self.source.name} has no adapter_model.safetensors"
                "; expected LoRA weights in that file"
            )
        return weights.parent


def load_adapter_config(source: ModelSource, store: Store) -> Adapter | None:
    """Return the adapter that `source` holds, or None if it has no adapter config."""
    config = source.read_json(_CONFIG_FILE)
    if not config:
        return None
    # Other adapter types change the prompt or apply to part of it, which the engines would ignore.
    if config.get("peft_type") != "LORA" or config.get("alora_invocation_tokens"):
        raise ModelError(
            f"Adapter {source.name}, with peft_type={config.get('peft_type')!r}, is not a plain LoRA "
            "adapter; merge it into its base model first"
        )
    rank = max([config.get("r", 8), *(config.get("rank_pattern") or {}).values()])
    if (
        source.commit is None
        and source.fetch_file("config.json")
        and _has_model_weights(Path(source.location))
    ):
        return Adapter(source, source, rank)

    name = config.get("base_model_name_or_path")
    if not name:
        raise ModelError(
            f"Adapter {source.name} has no base_model_name_or_path in its {_CONFIG_FILE}"
            "; expected the name of its base model"
        )
    if config.get("revision") and not Path(name).expanduser().is_dir():
        name += f"@{config['revision']}"
    try:
        base = resolve_model_source(name, store)
    except ModelError as error:
        raise ModelError(f"Cannot resolve the base model of adapter {source.name}: {error}") from error
    if base.fetch_file(_CONFIG_FILE):
        raise ModelError(f"The base model {name!r} of adapter {source.name} is an adapter; merge it first")
    return Adapter(source, base, rank)


def _has_model_weights(directory: Path) -> bool:
    return any(directory.glob("model*.safetensors")) or any(directory.glob("pytorch_model*.bin"))
