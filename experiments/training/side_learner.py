"""A side that learns by settings of its own, in a training loop that is fed the run's steps."""

from typing import Any

import numpy as np

from ...envs.errors import RunError
from ...envs.spaces.seating import for_side
from ...envs.spaces.spec import Spec
from ...envs.vector.arrays import Step
from ...marl.acting.collection import Actor, Chunk
from ...marl.rng import Rng, derive_seed
from ..config.games import side_config
from ..config.schema import Config
from .learners import loop_of, population_of, sampler_of


class Feed:
    """A `Collector` that plays nothing, and hands out the step that it was given."""

    chunk: Chunk

    def collect(self, actor: Actor | None, rate: float = 0.0) -> Chunk:
        return self.chunk

    def hand_over(self, member: int) -> None:
        """A side has one member."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        return True


class SideLearner:
    """For each step of the run: `act`, `observe`, and then `learn`."""

    def __init__(self, run: Config, spec: Spec, name: str) -> None:
        config = side_config(run, name)
        self.name = name
        self.spec = for_side(spec, name)
        self.agents = np.isin(range(spec.num_agents), self.spec.played_by("learner"))
        self.population = population = population_of(config, self.spec, config.device)
        self.feed = Feed()
        self.loop = loop_of(config, self.feed, sampler_of(config, population), population)
        self.rng = Rng(derive_seed(config.seed, "acting"), config.device)
        self.warm_up_rng = np.random.default_rng(derive_seed(config.seed, "warm-up"))
        self.member = np.zeros(config.num_envs, np.int64)
        self.memory = np.zeros((config.num_envs, spec.num_agents, population.memory_size), np.float32)
        self.earlier: np.ndarray | None = None  # the memory before the latest action

    def act(self, now: Step) -> np.ndarray:
        loop = self.loop
        self.earlier = self.memory.copy() if self.memory.size else None
        if not (loop.warm or loop.pretrained):
            return self.spec.random_actions(now.mask, self.warm_up_rng)
        rate = loop.settings.exploration_at(loop.steps)
        return self.population.act(now.obs, now.mask, self.member, self.rng, self.memory, rate)

    def observe(self, chunk: Chunk, learned: np.ndarray) -> None:
        """`learned` [E, A] are the seats that no opponent had."""
        self.memory[~chunk.acted | chunk.step.done[:, None]] = 0
        self.feed.chunk = chunk._replace(member=self.member, memory=self.earlier).played_as(
            learned & self.agents
        )

    def learn(self) -> None:
        self.loop.advance()
        if self.population.diverged():
            raise RunError(
                f"the loss of the side {self.name} stopped being finite at step {self.loop.steps}; "
                f"try a smaller sides.{self.name}.learner.lr"
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "population": self.population.state_dict(),
            "loop": self.loop.state_dict(),
            "noise": self.rng.state_dict(),
            "rng": self.warm_up_rng.bit_generator.state,
            "memory": self.memory.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.population.load_state_dict(state["population"])
        self.loop.load_state_dict(state["loop"])
        self.rng.load_state_dict(state["noise"])
        self.warm_up_rng.bit_generator.state = state["rng"]
        self.memory[:] = state["memory"]
