"""The base class of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_unsets(cls, values: Any) -> Any:
        """Read the text `null` as no value, so that a flag can undo a setting that a resumed run has."""
        if not isinstance(values, dict):
            return values
        optional = {name for name, field in cls.model_fields.items() if field.default is None}
        return values | {name: None for name in optional if values.get(name) == "null"}
