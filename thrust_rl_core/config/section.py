"""The base class of every group of settings, and the scopes that a setting may have."""

from enum import Enum, auto
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator


class Scope(Enum):
    """What a setting belongs to. One that has no scope keeps the run's value unless it is given anew."""

    TRAINING = auto()  # a resume refuses another value, and `tune` may search it
    TASK = auto()  # it defines the task or its records, so the trials of a study share it
    STUDY = auto()  # it defines a search
    LIMIT = auto()  # it ends a run, and a resume does not keep it
    GROUP = auto()  # a group of learners takes it from its leader
    COMMAND = auto()  # it belongs to one command or one host
    STREAM = auto()  # it shapes the stream and the store of steps, which a population shares
    XQC = auto()  # classic SAC ignores it


T = TypeVar("T")
OfTraining = Annotated[T, Scope.TRAINING, Scope.GROUP]
OfTask = Annotated[T, Scope.TRAINING, Scope.GROUP, Scope.TASK]
OfStudy = Annotated[T, Scope.TRAINING, Scope.GROUP, Scope.STUDY]
Limit = Annotated[T, Scope.LIMIT, Scope.GROUP]
OfGroup = Annotated[T, Scope.GROUP]
OfCommand = Annotated[T, Scope.COMMAND]
OfStream = Annotated[T, Scope.STREAM]
OfXQC = Annotated[T, Scope.XQC]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def scoped(cls, *scopes: Scope) -> set[str]:
        """Return the names of the settings that have any of these scopes."""
        fields = cls.model_fields.items()
        return {name for name, field in fields if any(scope in field.metadata for scope in scopes)}

    @model_validator(mode="before")
    @classmethod
    def _null_unsets(cls, values: Any) -> Any:
        """Read the text `null` as no value, so that a flag can undo a setting that a resumed run has."""
        if not isinstance(values, dict):
            return values
        optional = {name for name, field in cls.model_fields.items() if field.default is None}
        return values | {name: None for name in optional if values.get(name) == "null"}
