"""The one training loop: collect, store, update. Its caller scores, transfers, evaluates, logs and saves."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from ..envs.spaces.spec import Spec
from .acting.collection import Actor, Chunk, Collector
from .encoders import by_channel
from .nn.team import Team
from .replay.sampler import Sampler
from .reward_scaling import REWARD_SCALINGS
from .rnd import RND
from .schedules import Scales
from .statistics import Moments

# The scaling is refreshed once the run has grown by this many steps and by this share.
RESCALE_STEPS = 1000
RESCALE_GROWTH = 0.05
# States looked at each time. More would barely move the result.
RESCALE_SAMPLE = 1000


class Trainable(Actor, Protocol):
    @property
    def spec(self) -> Spec: ...

    def update(self, batch: Any) -> Tensor | None:
        """Returns the rows' errors, if the batch has a `weight`."""
        ...

    def rescale(self, mean: np.ndarray, scale: np.ndarray) -> None: ...

    def follow(self, scales: Scales) -> None:
        """Called whenever they change, from the 1 that they are at first."""


class TrainingLoop:
    """Updates begin after `start` steps, in which actions are random unless `pretrained`."""

    _COUNTS = ("steps", "updates", "rescaled_at", "pretrained")

    def __init__(
        self, collector: Collector, sampler: Sampler, learner: Trainable, rnd: RND | None = None
    ) -> None:
        self.collector = collector
        self.sampler = sampler
        self.learner = learner
        self.rnd = rnd
        self.replay = sampler.replay
        self.settings = sampler.settings
        self.start = sampler.plan.start
        self.steps = self.updates = self.rescaled_at = 0
        self.pretrained = False
        self.scales = Scales()
        spec = learner.spec
        groups = Team(spec, self.settings.share_weights).groups
        self.observations = Moments(groups, spec.obs_size)
        scaling = REWARD_SCALINGS[self.settings.reward_scaling]
        self.rewards = scaling(self.replay, self.settings, on_policy=sampler.on_policy)

    @property
    def warm(self) -> bool:
        return self.steps >= self.start

    def advance(self) -> Chunk:
        """One step of every copy, and the updates that it has earned."""
        sampler = self.sampler
        actor = self.learner if self.warm or self.pretrained else None
        chunk = self.collector.collect(actor, self.settings.exploration_at(self.steps))
        sampler.add(chunk)
        self.steps += len(chunk.member)
        self._follow_schedules()
        self.rewards.watch(chunk)
        if not sampler.on_policy:
            self._rescale_if_due(chunk)
        elif self.rescaled_at and self.rewards.outgrown(chunk):
            # Unlike the observations' scale, this one may change within a rollout.
            self.rewards.stretch(chunk)
        for batch in sampler.batches(self.steps, self.updates):
            sampler.reprioritize(self.learner.update(self.rnd(batch) if self.rnd else batch))
            self.updates += 1
        if sampler.on_policy and not sampler.pending:
            self._rescale_if_due(chunk)
        return chunk

    def _follow_schedules(self) -> None:
        if (scales := self.settings.scales_at(self.steps)) != self.scales:
            self.scales = scales
            self.learner.follow(scales)

    def _rescale_if_due(self, chunk: Chunk) -> None:
        wait = max(RESCALE_STEPS, RESCALE_GROWTH * self.rescaled_at) if self.rescaled_at else 0
        if self.warm and (self.steps - self.rescaled_at >= wait or self.rewards.outgrown(chunk)):
            self._rescale()

    def _rescale(self) -> None:
        self.replay.rescale_state(self.rescaled_at, RESCALE_SAMPLE)
        obs, seen, rewards, acted = self.replay.since(self.rescaled_at, RESCALE_SAMPLE)
        fresh = self.steps - self.rescaled_at
        self.rescaled_at = self.steps
        if self.settings.tracks_observations or self.rnd:
            self.observations.add(obs, seen, weight=fresh / len(obs), robust=True)
        if self.settings.observation_scaling == "channels":
            self.learner.rescale(*by_channel(self.learner.spec, self.observations))
        elif self.settings.tracks_observations:
            self.learner.rescale(*self.observations.standardising())
        if self.rnd:
            self.rnd.rescale(*self.observations.standardising())
        self.rewards.refresh(rewards, acted, fresh / len(rewards))

    def state_dict(self) -> dict[str, Any]:
        """All but the learner's state and the replay's rows."""
        return {
            **{name: getattr(self, name) for name in self._COUNTS},
            "source": self.collector.state_dict(),
            "buffer": self.sampler.state_dict(),
            "observations": self.observations.state_dict(),
            "rewards": self.rewards.state_dict(),
            "novelty": self.rnd and self.rnd.saved(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the environment could not be replayed."""
        for name in self._COUNTS:
            setattr(self, name, state[name])
        self._follow_schedules()
        self.sampler.load_state_dict(state["buffer"])
        self.observations.load_state_dict(state["observations"])
        self.rewards.load_state_dict(state["rewards"])
        if self.rnd:
            self.rnd.restore(state["novelty"])
        return self.collector.load_state_dict(state["source"])
