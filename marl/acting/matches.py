"""Two contestants against each other, on common seeds and from every seat."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...envs.spaces.spec import Spec
from .players import Contestant, lineup

# From whoever plays all agents to their returns [episodes, A], on the same seeds at every call.
Play = Callable[[Contestant], np.ndarray]


class Match(NamedTuple):
    """Each one's return on each side, [sides, episodes], while the other plays the rest."""

    first: np.ndarray
    second: np.ndarray

    @property
    def margins(self) -> np.ndarray:
        """By how much the first leads on each seed. Both have had every seat, so no side's edge counts."""
        return (self.first - self.second).mean(0)

    @property
    def wins(self) -> np.ndarray:
        """Of the first, on each seed: 1, 0, or a half for a draw."""
        return (1 + np.sign(self.margins)) / 2


def play_match(
    play: Play, spec: Spec, sides: Sequence[Sequence[int]], first: Contestant, second: Contestant
) -> Match:
    everybody = range(spec.num_agents)
    as_first = [play(lineup(spec, (everybody, second), (side, first))) for side in sides]
    if len(sides) == 2:  # the same games, seen from the other seat
        as_second = as_first[::-1]
    else:
        as_second = [play(lineup(spec, (everybody, first), (side, second))) for side in sides]
    return Match(*(_own_returns(games, sides) for games in (as_first, as_second)))


def _own_returns(games: Sequence[np.ndarray], sides: Sequence[Sequence[int]]) -> np.ndarray:
    return np.stack([returns[:, list(side)].mean(1) for returns, side in zip(games, sides, strict=True)])
