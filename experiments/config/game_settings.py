"""The keys `sides` and `opponents`, in the forms that people type. `docs/games.md` explains them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from ...marl.settings import Section


def _names(value: Any) -> list[str]:
    """A list of roles or agents may also be typed as `a` or `a,b`."""
    names = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(name).strip() for name in names]


class SideSettings(Section):
    """`agents` are roles or agents; by default, the one that the side is named after."""

    agents: Annotated[list[str], BeforeValidator(_names)] = []
    algo: str | None = None
    learner: dict[str, Any] = {}
    replay: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_agents_alone(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Section) else {"agents": given}

    @property
    def learns_apart(self) -> bool:
        return bool(self.algo or self.learner or self.replay)


def _by_name(sides: Any) -> Any:
    if sides is None or isinstance(sides, Mapping):
        return sides or {}
    listed = sides if isinstance(sides, list | tuple) else _names(sides)
    return {"+".join(_names(side)): {"agents": _names(side)} for side in listed}


def _by_agent(opponents: Any) -> Any:
    if opponents is not None and not isinstance(opponents, Mapping):
        raise ValueError(f"opponents: say whom it plays, as in opponents.ROLE={opponents!s:.200}")
    return opponents or {}


Sides = Annotated[dict[str, SideSettings] | None, BeforeValidator(_by_name)]
Opponents = Annotated[dict[str, str] | None, BeforeValidator(_by_agent)]
