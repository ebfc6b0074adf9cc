"""Who meets whom in a league: the learner takes one side, and a past or present policy takes the others.

Drawn uniformly, the past policies make it fictitious self-play (Heinrich et al., 2015). Drawn by how hard
they are to beat, it is AlphaStar's prioritised form (Vinyals et al., 2019).
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..marl.acting.collection import Episodes
from .league_settings import LeagueSettings

PRESENT = -1  # in place of a past policy's slot
# Each policy in play costs a forward pass a step, so episodes take theirs from a short list for each side.
SHORTLIST = 2
# A past policy's hardness follows about this many of the latest episodes against it.
MEMORY = 100
# The easiest policy is drawn this share as often as the hardest, so that it is not forgotten.
LEAST_WEIGHT = 0.05


def most_redundant(steps: Sequence[int], kept: Collection[int] = ()) -> int:
    """The index of the one whose loss leaves the smallest gap in time; never the latest or one `kept`."""
    order = np.argsort(steps, kind="stable")
    times = np.r_[0, np.asarray(steps)[order]]
    gaps = {int(index): gap for index, gap in zip(order, times[2:] - times[:-2], strict=False)}
    return min((index for index in gaps if index not in kept), key=gaps.__getitem__)


class League:
    """It knows the pool by its slots, and holds no weights. `sides` are the agents of each."""

    _ARRAYS = ("side", "slot", "peer", "counts", "returns", "met", "shortlist")

    def __init__(
        self, settings: LeagueSettings, sides: Sequence[Sequence[int]], copies: int, seed: int
    ) -> None:
        self.settings = settings
        self.sides = [list(side) for side in sides]
        self.rng = np.random.default_rng(seed)
        self.steps: list[int] = []  # at which each slot's policy was taken
        self.taken = 0  # policies so far
        # Of each copy's episode: the learner's side, and who has the others: a slot, or else a member.
        self.side = np.zeros(copies, np.int64)
        self.slot = np.full(copies, PRESENT)
        self.peer = np.zeros(copies, np.int64)
        self.counts = np.zeros(copies, bool)  # False if its past policy has been replaced meanwhile
        # The learner's mean return on each side against each slot, and how many episodes that is of.
        self.returns = np.zeros((len(sides), settings.size))
        self.met = np.zeros((len(sides), settings.size), np.int64)
        self.shortlist = np.zeros((len(sides), SHORTLIST), np.int64)
        self.draws_left = 0  # until the next shortlist

    def due(self, step: int) -> bool:
        """Whether a policy is to join the pool."""
        return step // self.settings.every > max(self.steps, default=0) // self.settings.every

    def admit(self, step: int) -> int:
        """The slot for it. A full pool stays spread evenly over the run so far."""
        slot = len(self.steps)
        if slot == self.settings.size:
            slot = most_redundant([*self.steps, step])
            self.steps[slot] = step
        else:
            self.steps.append(step)
        self.taken += 1
        self.met[:, slot] = 0
        self.counts[self.slot == slot] = False
        return slot

    def chances(self, side: int) -> np.ndarray:
        """Of each past policy, against the learner on `side`. One not yet met counts as the hardest."""
        size = len(self.steps)
        weights = np.ones(size)
        known = self.met[side, :size] > 0
        returns = self.returns[side, :size][known]
        if self.settings.draw == "hard" and len(returns) and (span := np.ptp(returns)) > 0:
            weights[known] = np.maximum(((returns.max() - returns) / span) ** 2, LEAST_WEIGHT)
        return weights / weights.sum()

    def draw(self, copies: np.ndarray, healthy: np.ndarray) -> None:
        """Sides and rivals for the episodes that start in these copies."""
        rng = self.rng
        count = len(copies)
        self.side[copies] = side = rng.integers(len(self.sides), size=count)
        self.peer[copies] = np.flatnonzero(healthy)[rng.integers(healthy.sum(), size=count)]
        self.slot[copies] = PRESENT
        if not self.steps:
            return
        if self.draws_left <= 0:
            self.draws_left = len(self.side)
            for index, listed in enumerate(self.shortlist):
                listed[:] = rng.choice(len(self.steps), SHORTLIST, p=self.chances(index))
        self.draws_left -= count
        past = self.shortlist[side, rng.integers(SHORTLIST, size=count)]
        self.slot[copies] = np.where(rng.random(count) < self.settings.present, PRESENT, past)
        self.counts[copies] = self.slot[copies] != PRESENT

    def record(self, copies: np.ndarray, episodes: Episodes) -> None:
        for copy, returns in zip(copies.tolist(), episodes.returns, strict=True):
            if self.counts[copy]:
                pair = self.side[copy], self.slot[copy]
                self.met[pair] = min(self.met[pair] + 1, MEMORY)
                own = returns[self.sides[pair[0]]].mean()
                self.returns[pair] += (own - self.returns[pair]) / self.met[pair]

    def state_dict(self) -> dict[str, Any]:
        counts = {"steps": list(self.steps), "taken": self.taken, "draws_left": self.draws_left}
        arrays = {name: getattr(self, name).copy() for name in self._ARRAYS}
        return counts | arrays | {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = list(state["steps"])
        self.taken = state["taken"]
        self.draws_left = state["draws_left"]
        for name in self._ARRAYS:
            getattr(self, name)[:] = state[name]
        self.rng.bit_generator.state = state["rng"]
