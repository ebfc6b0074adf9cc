"""The one training loop: collect, store, update. Its caller scores, transfers, evaluates, logs and saves."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from ..envs.spec import Spec
from .collection import Actor, Chunk, Source
from .nn.team import Team
from .novelty import Novelty
from .replay.buffer import Buffer
from .statistics import LARGEST_SCALED_REWARD, Moments

# The scaling is refreshed once the run has grown by this many steps and by this share.
RESCALE_STEPS, RESCALE_GROWTH = 1000, 0.05
# States looked at each time. More would barely move the result.
RESCALE_SAMPLE = 1000


class Learner(Actor, Protocol):
    @property
    def spec(self) -> Spec: ...

    def update(self, batch: Any) -> Tensor | None:
        """Returns the rows' errors, if the batch has a `weight`."""
        ...

    def rescale(self, mean: np.ndarray, scale: np.ndarray) -> None: ...


class TrainingLoop:
    """Updates begin after `start` steps, in which actions are random unless `pretrained`."""

    def __init__(
        self, source: Source, buffer: Buffer, learner: Learner, novelty: Novelty | None = None
    ) -> None:
        self.source, self.buffer, self.learner, self.novelty = source, buffer, learner, novelty
        self.replay, self.settings, self.start = buffer.replay, buffer.settings, buffer.plan.start
        self.steps = self.updates = self.rescaled_at = 0
        self.pretrained = False
        spec = learner.spec
        groups = Team(spec, self.settings.share_weights).groups
        self.observations = Moments(groups, spec.obs_size)
        self.rewards = Moments([range(spec.num_agents)] if self.settings.shares_reward else groups, 1)

    @property
    def warm(self) -> bool:
        return self.steps >= self.start

    def advance(self) -> Chunk:
        """One step of every copy, and the updates that it has earned."""
        actor, buffer = self.learner if self.warm or self.pretrained else None, self.buffer
        chunk = self.source.collect(actor, self.settings.exploration_at(self.steps))
        buffer.add(chunk)
        self.steps += len(chunk.member)
        if not buffer.on_policy:
            self._rescale_if_due(chunk)
        elif self.rescaled_at and self._outgrown(chunk):
            # Unlike the observations' scale, this one may change within a rollout.
            self.rewards.reach(chunk.step.reward[..., None])
            self._scale_rewards()
        for batch in buffer.batches(self.steps, self.updates):
            buffer.reprioritize(self.learner.update(self.novelty(batch) if self.novelty else batch))
            self.updates += 1
        if buffer.on_policy and not buffer.pending:
            self._rescale_if_due(chunk)
        return chunk

    def _rescale_if_due(self, chunk: Chunk) -> None:
        wait = max(RESCALE_STEPS, RESCALE_GROWTH * self.rescaled_at) if self.rescaled_at else 0
        if self.warm and (self.steps - self.rescaled_at >= wait or self._outgrown(chunk)):
            self._rescale()

    def _outgrown(self, chunk: Chunk) -> bool:
        """Whether a reward, such as a first goal's, is far larger than any that the scale was made for."""
        if self.settings.reward_scaling != "scale":
            return False
        return np.abs(chunk.step.reward * self.replay.reward_scaling[1]).max() > 2 * LARGEST_SCALED_REWARD

    def _rescale(self) -> None:
        self.replay.rescale_state(self.rescaled_at, RESCALE_SAMPLE)
        obs, seen, rewards, acted = self.replay.since(self.rescaled_at, RESCALE_SAMPLE)
        fresh, self.rescaled_at = self.steps - self.rescaled_at, self.steps
        running = self.settings.observation_scaling == "running"
        if scaled := [self.learner] * running + ([self.novelty] if self.novelty else []):
            self.observations.add(obs, seen, weight=fresh / len(obs), robust=True)
            for part in scaled:
                part.rescale(*self.observations.standardising())
        if self.settings.reward_scaling != "none":
            self.rewards.add(rewards[..., None], acted, weight=fresh / len(rewards))
            self._scale_rewards()

    def _scale_rewards(self) -> None:
        only_scale = self.settings.reward_scaling == "scale"
        scaling = self.rewards.scaling() if only_scale else self.rewards.standardising()
        self.replay.reward_scaling[:] = np.stack(scaling)[..., 0]

    def state_dict(self) -> dict[str, Any]:
        """All but the learner's state and the replay's rows."""
        counts = {name: getattr(self, name) for name in ("steps", "updates", "rescaled_at", "pretrained")}
        parts = {
            name: getattr(self, name).state_dict() for name in ("source", "buffer", "observations", "rewards")
        }
        return counts | parts | {"novelty": self.novelty and self.novelty.saved()}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the environment could not be replayed."""
        for name in ("steps", "updates", "rescaled_at", "pretrained"):
            setattr(self, name, state[name])
        for name in ("buffer", "observations", "rewards"):
            getattr(self, name).load_state_dict(state[name])
        if self.novelty:
            self.novelty.restore(state["novelty"])
        return self.source.load_state_dict(state["source"])
