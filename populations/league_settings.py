"""The `league` section of a config. `docs/games.md` explains each key. Does not import torch."""

from typing import Literal

from pydantic import Field

from ..marl.settings import Section


class LeagueSettings(Section):
    size: int = Field(default=16, ge=1, le=1000)
    every: int = Field(default=10_000, ge=1)
    draw: Literal["hard", "uniform"] = "hard"
    present: float = Field(default=0.5, ge=0, le=1)
    mixture: bool = False
