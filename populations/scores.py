"""How good each member is thought to be."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..envs.errors import InputError, did_you_mean
from ..envs.spaces.spec import Spec
from ..envs.vector.info import Info
from ..marl.acting.objective import Objective
from .settings import ScoreSettings


def agents_of(role: str | None, spec: Spec, key: str) -> Sequence[int]:
    """None is everybody. `key` is the setting that names the role."""
    if role is None:
        return range(spec.num_agents)
    if role not in spec.roles:
        raise InputError(
            f"{key}: there is no role {role!r}; the roles are {', '.join(spec.roles)}"
            + did_you_mean(role, spec.roles)
        )
    return spec.roles[role]


class Scores:
    """A member's score is the mean of its recent training episodes', or its latest evaluation; else NaN."""

    def __init__(
        self, size: int, settings: ScoreSettings, spec: Spec, objective: Objective | None = None
    ) -> None:
        self.settings = settings
        self.objective = objective or Objective(agents_of(settings.role, spec, "population.score.role"))
        self.recent: list[list[float]] = [[] for _ in range(size)]
        self.evaluated = np.full(size, np.nan)
        self.valid_from = np.zeros(size, np.int64)  # an episode that began before this step does not count

    def record(self, members: np.ndarray, returns: np.ndarray, infos: Sequence[Info] = ()) -> None:
        """Episodes by their members [n], returns [n, A] and info."""
        scores = self.objective.scores(returns, infos)
        known = ~np.isnan(scores)
        members, scores = members[known], scores[known]
        for member in set(members.tolist()):
            recent = self.recent[member] + scores[members == member].tolist()
            self.recent[member] = recent[-self.settings.window :]

    def values(self) -> np.ndarray:
        if self.settings.source == "evaluation":
            return self.evaluated.copy()
        return np.array([sum(recent) / len(recent) if recent else np.nan for recent in self.recent])

    def inherit(self, teacher: int, students: Sequence[int]) -> None:
        for student in students:
            self.recent[student] = list(self.recent[teacher])
            self.evaluated[student] = self.evaluated[teacher]

    def new_round(self) -> None:
        """At a transfer. From now on, everybody's training episodes come from the same stretch of the run."""
        if self.settings.reset:
            self.recent = [[] for _ in self.recent]

    def outdate(self, members: Sequence[int], step: int) -> None:
        """Their weights have been replaced."""
        for member in members if self.settings.reset else ():
            self.forget(member)
            self.valid_from[member] = step

    def demote(self, members: Sequence[int], scores: np.ndarray) -> None:
        """They know nothing now. Without a score they would count as the best, and get to play most."""
        known = scores[~np.isnan(scores)]
        for member in members if len(known) else ():
            self.recent[member] = [float(known.min())]
            self.evaluated[member] = known.min()

    def forget(self, member: int) -> None:
        self.recent[member] = []
        self.evaluated[member] = np.nan

    def state_dict(self) -> dict[str, Any]:
        arrays = {"evaluated": self.evaluated.copy(), "valid_from": self.valid_from.copy()}
        return {"recent": [list(recent) for recent in self.recent], **arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent = [list(recent) for recent in state["recent"]]
        self.evaluated = state["evaluated"].copy()
        self.valid_from[:] = state.get("valid_from", 0)
