"""Collects experience from environment copies, each played by one member for a whole episode."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...envs.vector.arrays import Step
from ...envs.vector.info import Info
from ...envs.vector.vec_env import VecEnv
from ..rng import Rng


class Actor(Protocol):
    def act(
        self,
        obs: np.ndarray,
        mask: np.ndarray,
        members: np.ndarray,
        rng: Rng,
        memory: np.ndarray,
        rate: float,
    ) -> np.ndarray:
        """obs [E, A, D], mask [E, A, K] and each copy's member [E] to actions [E, A, W].

        `memory` [E, A, M] moves on in place, and `rate` is that of exploration.
        """
        ...


class Episodes(NamedTuple):
    member: np.ndarray  # [n]
    returns: np.ndarray  # [n, A], of the true reward
    length: np.ndarray  # [n]
    info: Sequence[Info] = ()
    learned: np.ndarray | None = None  # [n, A]: in a league, the agents that no past policy or peer played


class Chunk(NamedTuple):
    """One step of every copy. Its arrays are good until the next is collected."""

    opening: tuple[np.ndarray, ...] | None  # obs, mask and state before it, unless the last chunk ended there
    acted: np.ndarray  # [E, A]
    action: np.ndarray  # [E, A, W]
    member: np.ndarray  # [E]
    step: Step
    episodes: Episodes | None  # those that ended
    memory: np.ndarray | None = None  # [E, A, M]: the policy's before the step, if it has any
    error: np.ndarray | None = None  # [E]: from an actor, what the transitions' first priorities come from
    watched: tuple[np.ndarray, np.ndarray] | None = None  # [E, A]: the opponents that acted, and that go on

    def played_as(self, own: np.ndarray) -> "Chunk":
        """For a learner that had the seats `own` [E, A]. To it the others are absent, and only watched."""
        step = self.step
        goes_on = step.truncated | (step.alive & ~step.done[:, None])
        flags = {name: getattr(step, name) & own for name in ("alive", "terminated", "truncated", "paused")}
        return self._replace(
            acted=self.acted & own,
            step=step._replace(reward=step.reward * own, **flags),
            watched=(self.acted & ~own, goes_on & ~own),
        )


class Opposition(Protocol):
    """Plays the agents that the learner does not."""

    def act(
        self, now: Step, member: np.ndarray, action: np.ndarray, actor: Actor | None, rate: float
    ) -> None:
        """Writes their actions into `action`."""
        ...

    def observe(self, chunk: Chunk) -> Chunk:
        """From a step of all agents to the learner's part in it."""
        ...


class Collector(Protocol):
    def collect(self, actor: Actor | None, rate: float = 0.0) -> Chunk: ...

    def hand_over(self, member: int) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> bool: ...


class LocalCollector:
    """`choose(n)` gives the members for n episodes that are about to start."""

    opposition: Opposition | None = None

    def __init__(
        self, envs: VecEnv, choose: Callable[[int], np.ndarray], rng: Rng, seed: int, memory_size: int = 0
    ) -> None:
        self.envs = envs
        self.choose = choose
        self.rng = rng
        self.memory_size = memory_size
        self.warm_up_rng = np.random.default_rng(seed)
        self._restart()

    def _restart(self) -> None:
        copies = self.envs.num_envs
        self.member = np.full(copies, -1)  # -1 until chosen
        self.returns = np.zeros((copies, self.envs.spec.num_agents))
        self.length = np.zeros(copies, np.int64)
        self.memory = np.zeros((*self.returns.shape, self.memory_size), np.float32)
        self.opening = True

    def collect(self, actor: Actor | None, rate: float = 0.0) -> Chunk:
        """Without an actor, legal actions are drawn uniformly."""
        now = self.envs.current
        if len(starting := (self.member < 0).nonzero()[0]):
            self.member[starting] = self.choose(len(starting))
        opening = (now.obs.copy(), now.mask.copy(), now.state.copy()) if self.opening else None
        acted = now.alive.copy()
        member = self.member.copy()
        self.opening = False
        memory = self.memory.copy() if self.memory_size else None
        if actor:
            action = actor.act(now.obs, now.mask, member, self.rng, self.memory, rate)
        else:
            action = self.envs.spec.random_actions(now.mask, self.warm_up_rng)
        if self.opposition:
            self.opposition.act(now, member, action, actor, rate)
        step = self.envs.step(action)
        episodes = None
        if self.memory_size:
            self.memory[~acted | step.done[:, None]] = 0
        self.returns += step.true_reward
        self.length += acted.any(1) if self.envs.batched else 1  # such a one can spend a step on a reset
        if len(ended := step.done.nonzero()[0]):
            info = [self.envs.final_info.get(copy, {}) for copy in ended.tolist()]
            episodes = Episodes(member[ended], self.returns[ended], self.length[ended], info)
            self.member[ended] = -1
            self.returns[ended] = 0
            self.length[ended] = 0
        chunk = Chunk(opening, acted, action, member, step, episodes, memory)
        return self.opposition.observe(chunk) if self.opposition else chunk

    def hand_over(self, member: int) -> None:
        """Let others finish the episodes that `member` is playing."""
        self.member[self.member == member] = -1

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self.envs.state_dict(),
            "noise": self.rng.state_dict(),
            "rng": self.warm_up_rng.bit_generator.state,
            "member": self.member.copy(),
            "returns": self.returns.copy(),
            "length": self.length.copy(),
            "memory": self.memory.copy(),
            "opening": self.opening,
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the environment could not be replayed, so that all copies start new episodes."""
        self.rng.load_state_dict(state["noise"])
        self.warm_up_rng.bit_generator.state = state["rng"]
        if not self.envs.load_state_dict(state["envs"]):
            self._restart()
            return False
        self.member = state["member"].copy()
        self.returns = state["returns"].copy()
        self.length = state["length"].copy()
        self.memory = state["memory"].copy()
        self.opening = state["opening"]
        return True
