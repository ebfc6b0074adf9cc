"""Rates each evaluated policy of a game by matches against random play and against the run's past selves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...marl.acting.matches import Match
from ...populations.league import most_redundant
from ...populations.ratings import rating_noise, ratings
from ..policies.stored import StoredPolicies

# The past selves that are kept: the best, the latest, and others spread over the run.
KEPT = 4


class Verdict(NamedTuple):
    rating: float  # random play has 0
    is_best: bool
    against_random: np.ndarray  # each side's mean return
    event: dict[str, Any]


class Ladder:
    """In `wins`, random play comes first, and then the `teams`."""

    def __init__(self) -> None:
        self.teams: list[StoredPolicies] = []
        self.wins = np.zeros((1, 1))
        self.best = 0  # among `teams`

    def challenge(self, team: StoredPolicies, meet: Callable[[StoredPolicies | None], Match]) -> Verdict:
        """`meet` plays `team` against a past one, or None for random play.

        It becomes the best unless another is rated higher beyond noise: of equals, the later has seen more.
        """
        matches = [meet(rival) for rival in (None, *self.teams)]
        games = len(matches[0].wins)
        won = np.array([match.wins.sum() for match in matches])
        self.wins = np.block([[self.wins, games - won[:, None]], [won, 0]])
        rated = ratings(self.wins)
        rated -= rated[0]
        is_best = bool(rated[-1] >= rated[1:].max() - rating_noise(games * len(matches)))
        event = {
            "event": "matches",
            "step": team["step"],
            "against": ["random", *(rival["step"] for rival in self.teams)],
            "games": games,
            "wins": won.tolist(),
            "margins": [float(match.margins.mean()) for match in matches],
        }
        self.teams.append(team)
        if is_best:
            self.best = len(self.teams) - 1
        if len(self.teams) > KEPT:
            self._drop(most_redundant([one["step"] for one in self.teams], [self.best]))
        return Verdict(float(rated[-1]), is_best, matches[0].first.mean(1), event)

    def _drop(self, index: int) -> None:
        del self.teams[index]
        self.wins = np.delete(np.delete(self.wins, 1 + index, 0), 1 + index, 1)
        self.best -= index < self.best

    def state_dict(self) -> dict[str, Any]:
        return {"teams": list(self.teams), "wins": self.wins.copy(), "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.teams = list(state["teams"])
        self.wins = state["wins"].copy()
        self.best = state["best"]
