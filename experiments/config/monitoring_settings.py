"""The keys by which a run is evaluated, logged and saved."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ...envs.errors import did_you_mean
from ...marl.settings import Mark, Section


def _listed(value: Any) -> Any:
    """A list of names may also be typed as `a`, `a,b` or `null`."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return [] if value is None else value


Names = Annotated[list[str], BeforeValidator(_listed)]
_TRACKERS = ("wandb", "mlflow")


class EvalSettings(Section):
    every: int = Field(default=10_000, ge=1)
    episodes: int = Field(default=10, ge=1)
    final_episodes: int = Field(default=100, ge=1)
    copies: int = Field(default=10, ge=1)
    max_length: int = Field(default=10_000, ge=1)
    deterministic: bool = True
    video: Annotated[bool, Mark.FREE] = False
    env_args: dict[str, Any] = {}
    objective: str = "return"
    minimize: bool = False
    keep: Literal["best", "last"] = "best"

    @field_validator("objective")
    @classmethod
    def _check_objective(cls, objective: str) -> str:
        kind, slash, name = objective.strip().removeprefix("eval/").partition("/")  # a column's name will do
        objective = kind.lower() + slash + name
        if not re.fullmatch(r"return|(role|info)/.+", objective):
            raise ValueError(
                f"eval.objective: {objective!r} is not an objective; give return, role/ROLE or info/KEY, "
                "and eval.minimize=true if less is better"
            )
        return objective


class InfoSettings(Section):
    """The keys of `info` whose value for an episode is not the last one."""

    sum: Names = []
    mean: Names = []

    @model_validator(mode="before")
    @classmethod
    def _check_form(cls, given: Any) -> Any:
        for key, rule in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields and rule in ("sum", "mean"):
                raise ValueError(f"log.info.{key}: the rule comes first; give log.info.{rule}=[{key}]")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if both := [key for key in self.sum if key in self.mean]:
            raise ValueError(f"log.info: {both[0]!r} is under both sum and mean; keep one")
        return self

    @property
    def rules(self) -> dict[str, Literal["sum", "mean"]]:
        return {key: rule for rule in ("sum", "mean") for key in getattr(self, rule)}


class LogSettings(Section):
    every: Annotated[int, Mark.RESUMABLE] = Field(default=1000, ge=1)
    info: InfoSettings = InfoSettings()
    trackers: Annotated[Names, Mark.FREE] = []

    @field_validator("trackers")
    @classmethod
    def _check_trackers(cls, given: list[str]) -> list[str]:
        names = list(dict.fromkeys(name.lower() for name in given))
        if unknown := [name for name in names if name not in _TRACKERS]:
            hint = did_you_mean(unknown[0], _TRACKERS) or "; give wandb or mlflow. TensorBoard is always on"
            raise ValueError(f"log.trackers: {unknown[0]!r} is not a tracker{hint}")
        return names


class CheckpointSettings(Section):
    every: int = Field(default=50_000, ge=1)
    seconds: float = Field(default=600, gt=0)
