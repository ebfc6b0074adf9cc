"""Whoever can play a game: a trained policy, chance, a script, and teams and mixtures of these."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...envs.spaces.spec import Spec
from ..nn.policy import Policy
from ..rng import Rng, derive_seed
from .seating import Seating

# The widest SIMD vector. It is the same on every machine, since it decides how many numbers are drawn.
COPIES_AT_A_TIME = 16


class Competitor:
    """Plays in E copies of an environment, and remembers their episodes."""

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> np.ndarray:
        """Actions [E, A, W], which count where `alive` [E, A]."""
        raise NotImplementedError

    def forget(self, ended: np.ndarray) -> None:
        """The episodes of the copies where `ended` [E] are over."""

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


# Makes a competitor for a number of copies, from a seed.
Contestant = Callable[[int, int], Competitor]


class Trained(Competitor):
    """`deterministic`, if given, holds whatever a call asks for."""

    def __init__(self, policy: Policy, copies: int, seed: int, deterministic: bool | None = None) -> None:
        self.policy = policy
        self.memory = np.zeros((copies, policy.team.size, policy.memory_size), np.float32)
        self.rng = Rng(seed, policy.scaling.mean.device)
        self.deterministic = deterministic

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> np.ndarray:
        """It computes only the copies in which it has a move, and enough others to fill a vector."""
        deterministic = deterministic if self.deterministic is None else self.deterministic
        idle = ~alive.any(1)
        count = COPIES_AT_A_TIME * max(1, math.ceil(np.count_nonzero(~idle) / COPIES_AT_A_TIME))
        copies = np.sort(idle.argsort(stable=True)[:count])
        memory = self.memory[copies]
        chosen = self.policy.act(obs[copies], mask[copies], None if deterministic else self.rng, memory)[0]
        self.memory[copies] = memory
        self.memory[~alive] = 0
        actions = np.zeros((len(obs), *chosen.shape[1:]), np.float32)
        actions[copies] = chosen
        return actions

    def forget(self, ended: np.ndarray) -> None:
        self.memory[ended] = 0

    def state_dict(self) -> dict[str, Any]:
        return {"memory": self.memory.copy(), "noise": self.rng.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.memory[:] = state["memory"]
        self.rng.load_state_dict(state["noise"])


class AtRandom(Competitor):
    """Takes any legal action."""

    def __init__(self, spec: Spec, copies: int, seed: int) -> None:
        self.spec = spec
        self.rng = np.random.default_rng(seed)

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> np.ndarray:
        return self.spec.random_actions(mask, self.rng)

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]


class Reseated(Competitor):
    """Plays in an environment whose agents are not those that it knows."""

    def __init__(self, contestant: Contestant, seating: Seating, copies: int, seed: int) -> None:
        self.inner = contestant(copies * seating.turns, seed)
        self.seating = seating

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> np.ndarray:
        obs, mask, alive = self.seating.seated(obs, mask, alive)
        return self.seating.unseated(self.inner.act(obs, mask, alive, deterministic))

    def forget(self, ended: np.ndarray) -> None:
        self.inner.forget(ended.repeat(self.seating.turns))

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state)


class Lineup(Competitor):
    """Each of `parts` plays its agents. Of two that name an agent, the later has it."""

    def __init__(
        self, spec: Spec, parts: Sequence[tuple[Sequence[int], Contestant]], copies: int, seed: int
    ) -> None:
        self.action_size = spec.action_size
        self.parts = [make(copies, derive_seed(seed, "part", n)) for n, (_, make) in enumerate(parts)]
        self.part_of = np.full((copies, spec.num_agents), -1)
        for index, (agents, _) in enumerate(parts):
            self.part_of[:, list(agents)] = index

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> np.ndarray:
        actions = np.zeros((*alive.shape, self.action_size), np.float32)
        for index in self._parts_in(alive):
            own = alive & (self.part_of == index)
            np.copyto(actions, self.parts[index].act(obs, mask, own, deterministic), where=own[..., None])
        return actions

    def forget(self, ended: np.ndarray) -> None:
        for index in self._parts_in(ended):
            self.parts[index].forget(ended)

    def _parts_in(self, where: np.ndarray) -> set[int]:
        return set(self.part_of[where].ravel().tolist()) - {-1}

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(saved)


class Mixture(Lineup):
    """Each episode is played by one of `contestants`, drawn uniformly."""

    def __init__(self, spec: Spec, contestants: Sequence[Contestant], copies: int, seed: int) -> None:
        super().__init__(spec, [((), contestant) for contestant in contestants], copies, seed)
        self.rng = np.random.default_rng(seed)
        self.forget(np.ones(copies, bool))

    def forget(self, ended: np.ndarray) -> None:
        super().forget(ended)
        self.part_of[ended] = self.rng.integers(len(self.parts), size=(np.count_nonzero(ended), 1))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"part_of": self.part_of.copy(), "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.part_of[:] = state["part_of"]
        self.rng.bit_generator.state = state["rng"]


def lineup(spec: Spec, *parts: tuple[Sequence[int], Contestant]) -> Contestant:
    return partial(Lineup, spec, parts)
