"""What a compiled task offers to the vector and PettingZoo environments built on it."""

from abc import ABC, abstractmethod

import numpy as np

from ..spaces.spec import Spec

GOES_ON, TERMINATED, TRUNCATED = range(3)


class Task(ABC):
    """E copies of a world in which all agents act until the episode ends, at once or in turns.

    The arguments of its constructor, after `num_envs`, are its `env_args`, and are checked by their types.
    """

    spec: Spec
    num_envs: int
    episode_length: int
    state: dict[str, np.ndarray]  # all of it, each [E, ...]; "random" is each copy's generator, int64 [E]
    ending: np.ndarray | None = None  # int8 [E], set by `step`, if episodes can end before `episode_length`
    state_size: int = 0  # of `global_state`; 0 where the agents' observations together show as much

    @abstractmethod
    def reset(self, which: np.ndarray, obs: np.ndarray) -> None:
        """Lays out the copies in `which` (bool [E]) from their generators, and fills `obs` [E, A, D]."""

    @abstractmethod
    def step(self, which: np.ndarray, actions: np.ndarray, obs: np.ndarray, reward: np.ndarray) -> None:
        """Moves those copies by `actions` (float32 [E, A, W]), and fills their `obs` and `reward` [E, A]."""

    def show_turn(self, obs: np.ndarray, alive: np.ndarray, mask: np.ndarray) -> None:
        """Where the spec has `turns`: fills in who moves next [E, A], and the legal moves [E, A, K]."""
        raise NotImplementedError

    def global_state(self, which: np.ndarray, out: np.ndarray) -> None:
        """Fills those copies' rows of `out` [E, state_size]."""
        raise NotImplementedError

    @abstractmethod
    def draw(self, copy: int) -> np.ndarray:
        """uint8 [H, W, 3]."""
