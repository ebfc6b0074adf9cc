"""An actor, after Ape-X (Horgan et al., 2018): plays its copies, and finds first priorities."""

from contextlib import ExitStack

import numpy as np
import torch

from ...marl.acting.collection import LocalCollector
from ...marl.algorithms.learner import learner_type
from ...marl.replay.buffer import ReplayBuffer, least_capacity
from ...marl.rng import Rng, derive_seed
from ...populations.population import Population
from ..config.resolving import open_envs
from ..config.schema import Config
from ..training.learners import population_of
from ..training.metrics import Clock
from .assignment import Assignment
from .packets import Delivery, Orders, Tensors, Weights, kept, packed


def packet_length(config: Config, population: Population) -> int:
    """In steps of each copy. A packet's end cuts windows and sequences short, and its start stores a whole
    stack of frames, so by default it is long beside those."""
    sequence = config.learner.sequence if config.learner.takes_sequences else 0
    return config.ray.chunk or max(32, 4 * (config.replay.n_step + sequence), 16 * population.spec.frames)


def acting_tensors(config: Config, population: Population) -> Tensors:
    """A copy of what an actor needs: the policies, and for priorities the other networks too."""
    return [
        {
            name: tensor.cpu().numpy().copy()
            for name, tensor in cohort.state_dict().items()
            if ("adam." not in name if config.replay.prioritized else name.startswith("policy."))
        }
        for cohort in population.cohorts
    ]


class RayActor:
    def __init__(self, stack: ExitStack, assignment: Assignment, seed: int) -> None:
        config, factory = assignment.take_up(stack)
        self.clock = Clock(config.workers != 0)
        self.reported = 0.0
        self.sync = config.ray.sync
        envs = stack.enter_context(open_envs(config, factory, config.num_envs, derive_seed(seed, "training")))
        self.population = population_of(config, envs.spec, "cpu")
        self.rng = np.random.default_rng(derive_seed(seed, "selection"))
        self.chances = np.ones(1)
        rng = Rng(derive_seed(seed, "acting"))
        memory = self.population.memory_size
        self.collector = LocalCollector(envs, self._choose, rng, derive_seed(seed, "warm-up"), memory)
        self.length = packet_length(config, self.population)
        self.sampler = None
        if config.replay.prioritized:
            rows = 2 * self.length * config.num_envs + 2 * least_capacity(envs.spec, config.num_envs)
            replay = ReplayBuffer(envs.spec, rows, config.replay.n_step)
            kind = learner_type(config.learner).sampler_type(config.learner, config.replay)
            self.sampler = kind(replay, self.population, config.learner, config.replay, rng)
            self.sampler.n_steps = self.population.n_steps
        self.version = 0  # of the weights in use
        self.updates = -1  # that had gone into them
        self.played = 0  # steps since they were fetched

    def _choose(self, count: int) -> np.ndarray:
        return self.rng.choice(len(self.chances), count, p=self.chances)

    def play(self, orders: Orders) -> Delivery:
        self.chances = orders.chances
        self.collector.opening = True
        for member in np.flatnonzero(~orders.healthy).tolist():
            self.collector.hand_over(member)
        chunks = []
        updates = []
        fetches = 0
        for _ in range(self.length):
            if orders.weights and orders.weights.version > self.version and self._wants_weights():
                self._fetch(orders.weights)
                fetches += 1
            chunk = self.collector.collect(self.population if self.version else None, orders.rate)
            self.played += len(chunk.member)
            if self.sampler:
                self.sampler.add(chunk)
            chunks.append(kept(chunk, self.population.spec.byte_images))
            updates.append(self.updates)
        packet = packed(chunks, self._errors(orders, self.length * len(chunks[0].member)))
        before = self.reported
        self.reported = self.clock.state_dict()["cpu_seconds"]
        return Delivery(packet, orders.rate, np.array(updates), fetches, self.reported - before)

    def _wants_weights(self) -> bool:
        if not self.version:
            return True
        if isinstance(self.sync, int):
            return self.played >= self.sync
        return bool((self.collector.length == 0).any())  # an episode is about to start

    def _fetch(self, weights: Weights) -> None:
        for cohort, tensors in zip(self.population.cohorts, weights.tensors.open(), strict=True):
            own = cohort.state_dict()
            for name, array in tensors.items():
                own[name].copy_(torch.tensor(array))
        self.version = weights.version
        self.updates = weights.updates
        self.played = 0

    def _errors(self, orders: Orders, count: int) -> np.ndarray | None:
        # An actor cannot know the bonus, so with one its rows enter at the largest priority.
        if not (self.sampler and self.version) or getattr(self.sampler.settings, "bonus", 0):
            return None
        self.sampler.replay.reward_scaling[:], self.sampler.replay.state_scaling[:] = orders.scalings
        return self.sampler.appraise(count)
