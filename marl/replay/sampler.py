"""Which batches a learner gets from the replay, and when."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from ..acting.collection import Chunk
from ..nn.policy import Policy
from ..rng import Rng
from ..schedules import value_at
from ..settings import LearnerSettings, ReplaySettings
from ..settings.learner import OffPolicySettings
from .batch import Batch
from .buffer import ReplayBuffer
from .table import Table


class Cohort(Protocol):
    """Members of one shape: a `Learner`, as far as a sampler needs to know it."""

    @property
    def acting(self) -> Policy: ...

    @property
    def members(self) -> Sequence[LearnerSettings]: ...


class Consumer(Protocol):
    """What a sampler may ask of the population that it serves."""

    @property
    def gamma(self) -> Tensor: ...

    @property
    def cohorts(self) -> Sequence[Cohort]: ...

    @property
    def order(self) -> Sequence[int]:
        """The members' numbers, as a batch lists them: cohort by cohort."""
        ...

    def errors(self, batch: Batch) -> Tensor: ...


class Sampler:
    """Samples by `replay.recency`, at `updates_per_step` from the end of the warm-up on."""

    # Whether batches must come from the policy as it is, so that its scaling may change only between them.
    on_policy = False

    def __init__(
        self,
        replay: ReplayBuffer,
        learner: Consumer,
        settings: LearnerSettings,
        plan: ReplaySettings,
        rng: Rng,
    ) -> None:
        self.replay = replay
        self.learner = learner
        self.settings = settings
        self.plan = plan
        replay.absences.one_value = settings.shares_reward and not replay.spec.turns
        self.rng = rng
        # Each member's own, in the batches' order, or None for the replay's. Empty if nobody may have one.
        self.n_steps: Sequence[int | None] = ()
        # The step and the count of updates from which `updates_per_step` holds. A fork may move them.
        self.origin = [plan.start, 0]

    @property
    def tables(self) -> dict[str, Table]:
        """The rows that a checkpoint stores in segments."""
        return self.replay.tables

    @property
    def pending(self) -> int:
        """Steps that the present policy has played and that an on-policy learner has yet to learn from."""
        return 0

    def add(self, chunk: Chunk) -> None:
        self.replay.add(chunk)

    def batches(self, steps: int, updates: int) -> Iterator[Any]:
        """Those now due, given the run's counts. Each is learned from before the next is asked for."""
        assert isinstance(self.settings, OffPolicySettings)
        for _ in range(self.due(steps, self.settings.updates_per_step, self.settings.update_every) - updates):
            yield self.sample(steps)

    def due(self, steps: int, rate: float, every: int = 1) -> int:
        """How many updates the run should have made by now."""
        first_step, first_update = self.origin
        return first_update + int(max(0, steps - first_step) // every * every * rate + 1e-6)

    def sample(self, steps: int) -> Batch:
        gamma = self.learner.gamma
        recency = value_at(self.plan.recency, steps)
        rows = self.replay.draw((len(gamma), self.settings.batch_size), self.rng, recency)
        return member_windows(self.replay, rows, gamma, self.n_steps)

    def reprioritize(self, errors: Tensor | None) -> None:
        """Takes the absolute errors [P, B] of the latest batch, if that had a `weight`."""

    def appraise(self, count: int) -> np.ndarray | None:
        """For an actor: `Chunk.error` for each of the newest `count` transitions, if priorities are kept."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """All but the rows of `tables`."""
        return {
            "replay": self.replay.state_dict(),
            "noise": self.rng.state_dict(),
            "origin": list(self.origin),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call once `tables` are filled."""
        self.replay.load_state_dict(state["replay"])
        self.rng.load_state_dict(state["noise"])
        self.origin = list(state.get("origin", self.origin))


def member_windows(replay: ReplayBuffer, rows: Tensor, gamma: Tensor, n_steps: Sequence[int | None]) -> Batch:
    """`ReplayBuffer.batch`, with windows of each member's own length."""
    if len(set(n_steps)) <= 1:
        return replay.batch(rows, gamma, n_steps[0] if n_steps else None)
    return Batch.joined([replay.batch(rows[i : i + 1], gamma[i : i + 1], n) for i, n in enumerate(n_steps)])
