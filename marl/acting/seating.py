"""Where a trained team sits in an environment whose agents come in another order or number."""

from collections.abc import Sequence

import numpy as np

NOBODY = -1  # in a seat that stays empty


class Seating:
    """The agent i of a team of `size` plays the environment's agent `seats[i]`.

    A larger team fills the seats several `turns` over, each time as a further copy of the environment.
    """

    def __init__(self, seats: Sequence[int], size: int) -> None:
        self.seats = np.array(seats)
        self.size = size
        self.turns = len(seats) // size
        self.seat_of = np.argsort(self.seats)[np.count_nonzero(self.seats == NOBODY) :]  # by agent

    def seated(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray) -> list[np.ndarray]:
        """From [E, agents, ...] to [E x turns, size, ...]."""
        obs, mask, alive = (x.take(self.seats, 1) for x in (obs, mask, alive))
        alive = alive & (self.seats != NOBODY)
        return [x.reshape(len(x) * self.turns, self.size, *x.shape[2:]) for x in (obs, mask, alive)]

    def unseated(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(-1, len(self.seats), actions.shape[-1]).take(self.seat_of, 1)

    def players_of(self, agents: Sequence[int]) -> list[int]:
        """The environment's agents that these of the team play."""
        return np.flatnonzero(np.isin(self.seat_of % self.size, agents)).tolist()
