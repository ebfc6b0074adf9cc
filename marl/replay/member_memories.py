"""Lets recurrent members share a replay. One LSTM's state means nothing to another, so every member follows
every episode, whoever plays it, and a sequence is stored with the memory of each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acting.collection import Chunk
from ..nn.policy import Policy
from .batch import Batch
from .buffer import ReplayBuffer
from .sampler import Consumer
from .windows import STATE


class MemberMemories:
    """The members' memories lie end to end, by their numbers, each padded to the size of the largest."""

    def __init__(self, population: Consumer, replay: ReplayBuffer) -> None:
        self.population = population
        self.replay = replay
        self.members = len(population.order)
        self.width = max(sum(cohort.acting.memory_parts) for cohort in population.cohorts)
        self.size = self.members * self.width
        self.now = np.zeros((0, replay.spec.num_agents, self.members, self.width), np.float32)
        # Stored rows never change. So from sequence `firsts[k]` on, member i reads those of `sources[k, i]`.
        self.firsts = np.zeros(1, np.int64)
        self.sources = np.arange(self.members)[None]

    def advance(self, chunk: Chunk) -> np.ndarray:
        """Follows the step that the replay has just stored. Returns the memories before it, [E, A, size]."""
        replay = self.replay
        copies = len(chunk.member)
        if chunk.opening is not None:
            self.now = np.zeros((copies, *self.now.shape[1:]), np.float32)
        before = self.now.copy()
        rows = np.arange(replay.transitions.stop - copies, replay.transitions.stop) % replay.capacity
        obs = replay.rows.observed(replay.links[rows, STATE] % replay.capacity).astype(np.float32)
        waiting = list(self.population.order)
        for cohort in self.population.cohorts:
            policy = cohort.acting
            members, waiting = waiting[: policy.members], waiting[policy.members :]
            size = sum(policy.memory_parts)
            arrays = obs, chunk.action, before[:, :, members, :size]
            inputs = [torch.tensor(x, device=replay.device) for x in arrays]
            after = policy.tapes.call(partial(_remember, policy), inputs, "follow")
            self.now[:, :, members, :size] = np.nan_to_num(after.cpu().numpy())
        self.now[~chunk.acted | chunk.step.done[:, None]] = 0
        return before.reshape(*before.shape[:2], -1)

    def inherit(self, teacher: int, student: int, stop: int, oldest: int, recent: np.ndarray) -> None:
        """The student takes the teacher's memories: in the sequences numbered from `oldest` to `stop`, in
        those under way, and in the array `recent` [..., size]."""
        self.now[:, :, student] = self.now[:, :, teacher]
        by_member = recent.reshape(*recent.shape[:-1], self.members, self.width)
        by_member[..., student, :] = by_member[..., teacher, :]
        first_needed = np.searchsorted(self.firsts, oldest, "right") - 1
        kept = np.flatnonzero(self.firsts < stop)[first_needed:]
        sources = self.sources[kept]
        sources[:, student] = sources[:, teacher]
        self.firsts = np.append(self.firsts[kept], stop)
        self.sources = np.vstack([sources, np.arange(self.members)])

    def as_inherited(self, stored: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The memories [B, A, size] of the sequences with these `numbers`, each in the place of its heirs."""
        sources = self.sources[np.searchsorted(self.firsts, numbers, "right") - 1]
        by_member = stored.reshape(*stored.shape[:2], self.members, self.width)
        return np.take_along_axis(by_member, sources[:, None, :, None], 2).reshape(stored.shape)

    def state_dict(self) -> dict[str, Any]:
        return {"now": self.now.copy(), "firsts": self.firsts.copy(), "sources": self.sources.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.now = state["now"].copy()
        self.firsts = state["firsts"].copy()
        self.sources = state["sources"].copy()


def remembered(batch: Batch, members: Sequence[int], size: int) -> Batch:
    """From a batch with the memories of all `size` members, one in which row i has that of `members[i]`."""
    if batch.memory is None:
        return batch
    everybody = batch.memory[0].chunk(size, 1)
    return batch._replace(memory=torch.stack([everybody[member] for member in members]))


@torch.no_grad()
def _remember(policy: Policy, obs: Tensor, action: Tensor, memory: Tensor) -> Tensor:
    """One step of every member's LSTM. obs: [E, A, D]. action: [E, A, W]. memory: [E, A, P, M]."""
    recurrent: Any = policy.history or policy.network  # a Q network has its LSTM inside
    output, cell, previous = memory.permute(2, 1, 3, 0).split(policy.memory_parts, 2)
    inflow = recurrent.body.forward(policy.scaling(obs.permute(1, 2, 0)), previous)
    taken = policy.space.vector(action.permute(1, 2, 0)).expand_as(previous)
    return torch.cat([*recurrent.lstm.forward(inflow, (output, cell)), taken], 2).permute(3, 1, 0, 2)
