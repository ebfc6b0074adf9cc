"""Prioritised replay (Schaul et al., 2016), on a compiled sum tree."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acting.collection import Chunk
from ..rng import Rng
from ..schedules import value_at
from ..settings import LearnerSettings, ReplaySettings
from . import sum_tree
from .batch import Batch
from .buffer import ReplayBuffer
from .sampler import Consumer, Sampler, member_windows

# The largest error so far is remembered as at most this many times the latest ones. A diverging member's
# would otherwise stay for good, and every batch would hold nothing but the newest rows.
LARGEST_RATIO = 100.0


class Priorities:
    """A priority (error + ε)^α for each slot of a ring, or 0 for one that cannot be drawn."""

    def __init__(self, capacity: int, plan: ReplaySettings) -> None:
        self.capacity = capacity
        self.plan = plan
        self.tree = np.zeros(2 * capacity)
        self.largest = 1.0  # of all errors so far; a row that has none yet counts as that surprising

    def set(self, rows: np.ndarray, errors: np.ndarray | None = None) -> None:
        errors = np.full(len(rows), np.nan) if errors is None else errors.astype(np.float64)
        known = np.isfinite(errors)
        if known.any():
            latest = float(errors[known].max())
            self.largest = min(max(self.largest, latest), LARGEST_RATIO * latest)
        priorities = (np.where(known, errors, self.largest) + self.plan.epsilon) ** self.plan.alpha
        # Single precision is what a checkpoint stores.
        sum_tree.assign(self.tree, rows % self.capacity, priorities.astype(np.float32).astype(np.float64))

    def drop(self, rows: np.ndarray) -> None:
        sum_tree.assign(self.tree, rows % self.capacity, np.zeros(len(rows)))

    def draw(self, size: int, rng: Rng, step: int) -> tuple[np.ndarray, Tensor]:
        """One slot from each of `size` equal shares of the total, and importance weights of at most 1."""
        points = (np.arange(size) + rng.uniform((size,)).cpu().numpy()) / size
        slots = sum_tree.find(self.tree, points)
        priorities = self.tree[self.capacity + slots]
        weights = (priorities.min() / priorities) ** value_at(self.plan.beta, step)
        return slots, torch.from_numpy(weights.astype(np.float32)).to(rng.device)

    def state_dict(self) -> dict[str, Any]:
        used = np.trim_zeros(self.tree[self.capacity :], "b")
        return {"priorities": used.astype(np.float32), "largest": self.largest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.largest = state["largest"]
        self.tree[:] = 0
        saved = state["priorities"]
        sum_tree.assign(self.tree, np.arange(len(saved)), saved.astype(np.float64))


def mean_over_members(errors: Tensor) -> np.ndarray:
    """[P, ...] to [...], leaving out a member that has diverged; NaN if all have."""
    values = errors.cpu().numpy()
    sound = np.isfinite(values)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(sound, values, 0).sum(0) / sound.sum(0)


class PrioritisedSampler(Sampler):
    """All members learn from the same rows, and a row's error is their mean."""

    def __init__(
        self,
        replay: ReplayBuffer,
        learner: Consumer,
        settings: LearnerSettings,
        plan: ReplaySettings,
        rng: Rng,
    ) -> None:
        super().__init__(replay, learner, settings, plan, rng)
        self.priorities = Priorities(replay.capacity, plan)
        self.drawn = np.zeros(0, np.int64)  # the slots of the latest batch

    def add(self, chunk: Chunk) -> None:
        oldest = self.replay.oldest
        first = self.replay.transitions.stop
        self.replay.add(chunk)
        if self.replay.oldest > oldest:
            self.priorities.drop(np.arange(oldest, self.replay.oldest))
        self.priorities.set(np.arange(first, self.replay.transitions.stop), chunk.error)

    def sample(self, steps: int) -> Batch:
        self.drawn, weight = self.priorities.draw(self.settings.batch_size, self.rng, steps)
        oldest = self.replay.oldest
        batch = self._batch(oldest + (self.drawn - oldest) % self.replay.capacity)
        return batch._replace(weight=weight.expand(len(self.learner.gamma), 1, -1))

    def reprioritize(self, errors: Tensor | None) -> None:
        assert errors is not None
        self.priorities.set(self.drawn, mean_over_members(errors))

    def appraise(self, count: int) -> np.ndarray:
        stop = self.replay.transitions.stop
        return mean_over_members(self.learner.errors(self._batch(np.arange(stop - count, stop))))

    def _batch(self, rows: np.ndarray) -> Batch:
        gamma = self.learner.gamma
        each = torch.from_numpy(np.tile(rows, (len(gamma), 1))).to(gamma.device)
        return member_windows(self.replay, each, gamma, self.n_steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.priorities.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.priorities.load_state_dict(state)
