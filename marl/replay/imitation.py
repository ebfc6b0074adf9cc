"""Batches for a policy that only imitates its teachers, and so needs nothing but observations."""

from collections.abc import Iterator, Sequence

from ..schedules import value_at
from ..settings.learner import OffPolicySettings
from .batch import Batch
from .buffer import ReplayBuffer
from .sampler import Sampler


class ImitationSampler(Sampler):
    """Samples of the student's own episodes, as in DAgger, or of each of `others` in turn."""

    others: Sequence[ReplayBuffer] = ()

    def batches(self, steps: int, updates: int) -> Iterator[Batch]:
        settings = self.settings
        rate = settings.update_rate
        if not isinstance(settings, OffPolicySettings):  # each step is still learned from `epochs` times
            rate /= settings.batch_size
        replays = self.others or [self.replay]
        recency = value_at(self.plan.recency, steps)
        for update in range(updates, self.due(steps, rate)):
            replay = replays[update % len(replays)]
            yield replay.sample(self.learner.gamma, settings.batch_size, self.rng, recency)
