"""Engine arguments, validated against a backend's settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from model_arms.errors import ModelError


class EngineSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def parse(cls, engine_args: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(engine_args)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise ModelError(
                f"Invalid engine argument {first_error['loc'][0]}={first_error['input']!r:.60}: "
                f"{first_error['msg'].lower()} (this backend takes {', '.join(cls.model_fields)})"
            ) from None
