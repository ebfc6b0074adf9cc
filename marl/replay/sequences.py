"""Overlapping sequences with a stored recurrent state, for R2D2 (Kapturowski et al., 2019).

A batch of B sequences has T x B rows, step by step. T is `burn_in` + `sequence` + `n_step`: the last steps
are there for the windows of those before them. Without an LSTM, T is `sequence`. Nobody is present in a row
before an episode's start or past a sequence's end, and the rows past the end hold the observation at which it
ended.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...envs.compiling import compile_cached
from ..acting.collection import Chunk
from ..kernels.windows import TRUNCATED
from ..rng import Rng
from ..settings import LearnerSettings, ReplaySettings
from ..settings.learner import OffPolicySettings
from .batch import Batch
from .buffer import ReplayBuffer
from .member_memories import MemberMemories, remembered
from .priorities import Priorities, mean_over_members
from .sampler import Consumer, Sampler
from .table import Column, Table
from .windows import PREVIOUS


class SequenceSampler(Sampler):
    """A sequence is the first transition that it learns from, and the memory where its burn-in starts.

    Like an n-step window, it ends early at the newest transition, at the episode's end, or where any agent is
    truncated.
    """

    def __init__(
        self,
        replay: ReplayBuffer,
        learner: Consumer,
        settings: LearnerSettings,
        plan: ReplaySettings,
        rng: Rng,
    ) -> None:
        super().__init__(replay, learner, settings, plan, rng)
        assert isinstance(settings, OffPolicySettings)
        self.recurrent = replay.absences.recurrent = settings.lstm
        self.burn_in = settings.burn_in if settings.lstm else 0
        self.beyond = replay.n_step if settings.lstm else 0
        self.length = settings.sequence
        self.stride = settings.stride
        capacity = settings.sequences_in(replay.capacity)
        shared = settings.lstm and len(learner.gamma) > 1
        self.memories = MemberMemories(learner, replay) if shared else None
        size = self.memories.size if self.memories else learner.cohorts[0].acting.memory_size
        memory = (replay.spec.num_agents, size)
        self.starts = Table(capacity, {"row": Column((), "i8"), "memory": Column(memory, "f4")})
        self.oldest = 0  # the first sequence whose start the replay still holds
        self.drawn = np.zeros(0, np.int64)  # the slots of the latest batch
        self.priorities = Priorities(capacity, plan) if plan.prioritized else None
        # For each copy: the steps until its next sequence starts, and a ring of its latest memories.
        self.wait = np.zeros(0, np.int64)
        self.recent = np.zeros((self.burn_in + 1, 0, *memory), np.float32)
        self.added = 0

    @property
    def tables(self) -> dict[str, Table]:
        return self.replay.tables | {"sequences": self.starts}

    def add(self, chunk: Chunk) -> None:
        memory = np.zeros((*chunk.acted.shape, 0), np.float32) if chunk.memory is None else chunk.memory
        first = self.replay.transitions.stop
        ring = len(self.recent)
        self.replay.add(chunk)
        if self.memories:
            memory = self.memories.advance(chunk)
        if chunk.opening is not None:
            self.wait = np.zeros(len(chunk.member), np.int64)
            self.recent = np.stack([memory] * ring)
        self.recent[self.added % ring] = memory
        self.added += 1
        playing = chunk.acted.any(1)  # a batched simulator can spend a step on a reset
        if len(starting := np.flatnonzero((self.wait == 0) & playing)):
            self.starts.append({"row": first + starting, "memory": self.recent[self.added % ring, starting]})
            self.wait[starting] = self.stride
        self.wait -= playing
        self.wait[chunk.step.done | chunk.step.truncated.any(1)] = 0
        self.recent[:, chunk.step.done] = 0
        self._forget_old()
        if self.priorities and len(starting):
            new = np.arange(self.starts.stop - len(starting), self.starts.stop)
            self.priorities.set(new, None if chunk.error is None else chunk.error[starting])

    def _forget_old(self) -> None:
        rows = self.starts.columns["row"]
        self.oldest = before = max(self.oldest, self.starts.start)
        while self.oldest < self.starts.stop and rows[self.oldest % len(rows)] < self.replay.oldest:
            self.oldest += 1
        if self.priorities and self.oldest > before:
            self.priorities.drop(np.arange(before, self.oldest))

    def sample(self, steps: int) -> Batch:
        size = self.settings.batch_size
        if not self.priorities:
            numbers = self.rng.integers(self.oldest, self.starts.stop, (size,)).cpu().numpy()
            return self._batch(numbers % self.starts.capacity)
        self.drawn, weight = self.priorities.draw(size, self.rng, steps)
        batch = self._batch(self.drawn)
        return batch._replace(weight=weight.repeat(len(batch.obs), 1, batch.obs.shape[-1] // size))

    def reprioritize(self, errors: Tensor | None) -> None:
        """A sequence keeps its first priority until all of it is played: a fall comes in its last step."""
        if self.priorities and errors is not None:
            rows = self._rows(self.drawn)
            growing = (rows[-1] < 0) & np.isin(rows.max(0), self.replay.previous)
            self.priorities.set(self.drawn[~growing], mean_over_members(errors)[~growing])

    def appraise(self, count: int) -> np.ndarray | None:
        """A transition's error is that of the latest sequence that learns from it."""
        if not self.priorities:
            return None
        first = self.replay.transitions.stop - count
        errors = np.full(count, np.nan, np.float32)
        earliest = max(self.oldest, self.starts.stop - count - self.stride * len(self.wait))
        slots = np.arange(earliest, self.starts.stop) % self.starts.capacity
        rows = self._rows(slots)[self.burn_in : self.burn_in + self.length].T
        recent = (rows >= first).any(1)
        sequence_errors = mean_over_members(self.learner.errors(self._batch(slots[recent])))
        for own, error in zip(rows[recent], sequence_errors, strict=True):
            errors[own[own >= first] - first] = error
        return errors

    def _rows(self, slots: np.ndarray) -> np.ndarray:
        """The sequences' transitions [T, B], and -1 where they have none."""
        replay = self.replay
        rows = np.empty((self.burn_in + self.length + self.beyond, len(slots)), np.int64)
        rows[self.burn_in] = self.starts.columns["row"][slots]
        _follow(rows, self.burn_in, replay.links, replay.successor, replay.rows.flags, replay.oldest)
        return rows

    def _batch(self, slots: np.ndarray) -> Batch:
        batch = self.cut(slots, self.learner.gamma)
        return remembered(batch, self.learner.order, len(self.learner.order)) if self.memories else batch

    def copy_memories(self, teacher: int, student: int) -> None:
        """For a student that has taken the teacher's weights, to which its own memories mean nothing."""
        assert self.memories is not None
        self.memories.inherit(teacher, student, self.starts.stop, self.oldest, self.recent)

    def cut(self, slots: np.ndarray, gamma: Tensor) -> Batch:
        """These sequences for each discount in `gamma`. A population's memories lie end to end."""
        rows = self._rows(slots)
        # Gaps are filled with the last transition, whose window ends where the sequence does.
        filled = np.where(rows < 0, rows.max(0), rows)
        memory = self.starts.columns["memory"][slots]
        if self.memories:
            numbers = self.oldest + (slots - self.oldest) % self.starts.capacity
            memory = self.memories.as_inherited(memory, numbers)
        memory = np.moveaxis(memory, 0, -1)
        filled, real, memory = (
            torch.from_numpy(x).to(gamma.device) for x in (filled.ravel(), rows.ravel() >= 0, memory)
        )
        batch = self.replay.batch(filled.repeat(len(gamma), 1), gamma)
        if batch.watched is not None and batch.next_watched is not None:
            batch = batch._replace(watched=batch.watched * real, next_watched=batch.next_watched * real)
        return batch._replace(
            obs=torch.where(real, batch.obs, batch.next_obs),
            present=batch.present * real,
            next_present=batch.next_present * real,
            memory=memory.repeat(len(gamma), 1, 1, 1) if self.recurrent else None,
        )

    def state_dict(self) -> dict[str, Any]:
        own = {
            "oldest": self.oldest,
            "added": self.added,
            "wait": self.wait.copy(),
            "recent": self.recent.copy(),
        }
        if self.memories:
            own["members"] = self.memories.state_dict()
        return super().state_dict() | own | (self.priorities.state_dict() if self.priorities else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.oldest = state["oldest"]
        self.added = state["added"]
        self.wait = state["wait"].copy()
        self.recent = state["recent"].copy()
        if self.memories:
            self.memories.load_state_dict(state["members"])
        if self.priorities:
            self.priorities.load_state_dict(state)


@compile_cached
def _follow(
    rows: np.ndarray, first: int, links: np.ndarray, successor: np.ndarray, flags: np.ndarray, oldest: int
) -> None:
    """Fills `rows` both ways from step `first`. Only the oldest sequences can lose some burn-in."""
    for b in range(rows.shape[1]):
        for step in range(first, 0, -1):
            previous = links[rows[step, b] % len(links), PREVIOUS] if rows[step, b] >= 0 else -1
            rows[step - 1, b] = previous if previous >= oldest else -1
        for step in range(first, len(rows) - 1):
            at = rows[step, b] % len(links)
            rows[step + 1, b] = successor[at] if rows[step, b] >= 0 else -1
            for agent in range(flags.shape[1]):
                if flags[at, agent] & TRUNCATED:
                    rows[step + 1, b] = -1
