"""Decides which model a name means, from the command line, the lock and the study."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from model_arms.spec import DEFAULT_MODEL, ModelSpec
from prereg.evaluation.options import RunOptions
from prereg.evaluation.queries import ModelChoice

_MODEL_OPTIONS = (
    "server",
    "backend",
    "tokenizer",
    "engine_args",
    "api_key_env",
    "version",
    "extra_body",
    "price",
)


@dataclass(frozen=True)
class ModelResolver:
    directory: Path
    options: RunOptions
    default_model: str | None = None
    """The model in the lock, or else the one that the study declares."""
    revisions: Mapping[str, str] = field(default_factory=dict)
    """The commit that the lock holds for each Hub name."""

    def resolve_model(self, name: str | None, model_options: Mapping[str, Any]) -> ModelChoice:
        """Resolve the arguments of `lab.model`. If `name` is None, resolve the run's default model."""
        if unknown_keys := sorted(model_options.keys() - _MODEL_OPTIONS):
            raise DepthwallError(
                f"Unknown arguments {unknown_keys} for lab.model; expected any of {_MODEL_OPTIONS}"
            )
        spec = self.options.model_spec
        if "server" in model_options:
            spec = ModelSpec(trust_remote_code=spec.trust_remote_code, offline=spec.offline)
        elif name is not None:
            spec = replace(spec, tokenizer=None, version=None, price=None)
        spec = replace(spec, **model_options)
        if name is None and self.options.model:
            location = self.options.model
        else:
            location = self.resolve_model_path(name or self.default_model or DEFAULT_MODEL)
        if location in self.revisions and not spec.server:
            location += f"@{self.revisions[location]}"
        return ModelChoice(name, replace(spec, name=location))

    def resolve_model_path(self, name: str) -> str:
        """A model's directory is relative to the study's directory."""
        return str(self.directory / name) if (self.directory / name).is_dir() else name
