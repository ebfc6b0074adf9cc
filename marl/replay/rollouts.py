"""Batches for an on-policy learner: each rollout is cut from the replay, learned from, and left behind."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise, starmap
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from ..acting.collection import Chunk
from ..kernels.windows import TRUNCATED
from ..settings.on_policy import OnPolicySettings
from .batch import Batch
from .sampler import Sampler


class Experience(NamedTuple):
    """Steps of a rollout, with what the learner made of them before it learned from any."""

    obs: Tensor  # [P, A, D, B], scaled
    state: Tensor | None  # [P, 1, S, B]
    mask: Tensor  # [P, A, K, B]
    present: Tensor  # [P, A, B], like all after `action`
    action: Tensor  # [P, A, n, B], as a vector
    log_prob: Tensor
    advantage: Tensor
    target: Tensor  # of the value function, standardised
    memory: Tensor | None = None  # [P, A, M, B]: a recurrent policy's, before each step
    weight: None = None  # no row is drawn by priority
    # As in a `Batch`, and only for a user's own loss.
    reward: Tensor | None = None
    discount: Tensor | None = None
    next_obs: Tensor | None = None  # scaled
    next_mask: Tensor | None = None
    unscaled_obs: Tensor | None = None  # only for peers, which scale it as they do
    watched: Tensor | None = None  # as in a `Batch`

    @property
    def seen(self) -> Tensor:
        return self.present if self.watched is None else self.present + self.watched

    def map(self, function: Callable[[Tensor], Tensor]) -> "Experience":
        return self._make(None if x is None else function(x) for x in self)

    def repeated(self, members: int) -> "Experience":
        return self.map(lambda x: x.expand(members, *x.shape[1:]))


class RolloutLearner(Protocol):
    def review(self, rollout: Batch, goes_on: Tensor, reward_scale: Tensor) -> Experience: ...


class RolloutSampler(Sampler):
    """The replay's rows come a step of every copy at a time, so the number of rows says where a rollout
    stands. For a recurrent policy a minibatch holds whole sequences, step by step.

    Of P members, member i plays the copies i, i + P, ..., and learns from those alone.
    """

    on_policy = True
    settings: OnPolicySettings
    memories: np.ndarray | None = None  # a ring [rows of a rollout, A, M]
    for_peers = False  # whether batches need `unscaled_obs`

    def add(self, chunk: Chunk) -> None:
        if chunk.memory is not None:
            self.replay.absences.recurrent = True
            copies, *each = chunk.memory.shape
            if self.memories is None:
                self.memories = np.zeros((self.settings.rollout * copies, *each), np.float32)
            first = self.replay.transitions.stop % len(self.memories)
            self.memories[first : first + copies] = chunk.memory
        super().add(chunk)

    @property
    def copies(self) -> int:
        return max(1, len(self.replay.current))

    @property
    def played(self) -> int:
        """Rows since the warm-up, which ends with a whole step of every copy."""
        return max(0, self.replay.transitions.stop - self.plan.start) // self.copies * self.copies

    @property
    def pending(self) -> int:
        return self.played % (self.settings.rollout * self.copies)

    def batches(self, steps: int, updates: int) -> Iterator[Experience]:
        if self.pending or not self.played:
            return
        experience = self._reviewed(*self.rollout())
        if self.replay.spec.turns and self.settings.critic == "local":
            experience = _packed(experience, self.settings.batch_size)
        length = self.settings.sequence if self.settings.lstm else 1
        rows = torch.arange(experience.present.shape[-1], device=self.replay.device)
        sequences = rows[None]  # [length, total]
        if length > 1:
            sequences = (
                rows.view(-1, length, self.copies // len(experience.present)).transpose(0, 1).flatten(1)
            )
        total = sequences.shape[1]
        # All have one size, as a captured graph needs. The few rows left over differ from epoch to epoch.
        count = min(total, -(-len(rows) // self.settings.batch_size))
        size = total // count
        for _ in range(self.settings.epochs):
            shuffled = sequences if count == 1 else sequences[:, self.rng.permutation(total)]
            for start in range(0, count * size, size):
                yield experience.map(partial(_columns, shuffled[:, start : start + size].flatten()))

    def _reviewed(self, rollout: Batch, goes_on: Tensor, reward_scale: Tensor) -> Experience:
        cohorts = self.learner.cohorts
        if len(cohorts) == 1:
            experience = cast(RolloutLearner, cohorts[0]).review(rollout, goes_on, reward_scale)
        else:
            ends = pairwise(accumulate((len(cohort.members) for cohort in cohorts), initial=0))
            parts = [
                cast(RolloutLearner, cohort).review(
                    rollout.map(itemgetter(span)), goes_on[span], reward_scale
                )
                for cohort, span in zip(cohorts, starmap(slice, ends), strict=True)
            ]
            experience = Experience._make(
                None if x[0] is None else torch.cat(x) for x in zip(*parts, strict=True)
            )
        return experience._replace(unscaled_obs=rollout.obs) if self.for_peers else experience

    def rollout(self) -> tuple[Batch, Tensor, Tensor]:
        """The newest T steps of each member's E copies, as a batch in the order of time; [P, A, T, E], which
        is 1 where the copy's next row carries on from the agent's next observation; and the rewards' scale
        [A]."""
        replay = self.replay
        members = len(self.learner.gamma)
        order = list(self.learner.order) if members > 1 else [0]
        stop = replay.transitions.stop
        rows = torch.arange(stop - self.settings.rollout * self.copies, stop, device="cpu")
        places = rows.numpy() % replay.capacity
        goes_on = (replay.successor[places] >= 0) & (replay.rows.flags[places].T & TRUNCATED == 0)
        # A window that waits for an agent takes in the next row already. Where agents take turns, it ends
        # just before that agent's next row, to which the learner carries on.
        if replay.absences.seen and not replay.spec.turns:
            goes_on &= replay.absences.ends(replay.rows, places[None], 1) == places
        replay.absences.cut_chains("learner.rollout")
        rows = rows.view(-1, members).T[order].contiguous()
        batch = replay.batch(rows.to(replay.device), self.learner.gamma)
        if self.memories is not None:
            memory = torch.from_numpy(self.memories)[rows % len(self.memories)]
            batch = batch._replace(memory=memory.movedim(1, -1).to(replay.device))
        scale = batch.reward.new_tensor(replay.reward_scaling[1])
        goes_on = (
            torch.from_numpy(goes_on).to(batch.reward).unflatten(-1, (self.settings.rollout, -1, members))
        )
        return batch, goes_on.movedim(-1, 0)[order], scale

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"memories": None if self.memories is None else self.memories.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state.get("memories") is not None:
            self.memories = state["memories"].copy()


def _packed(experience: Experience, batch_size: int) -> Experience:
    """Each agent's own moves side by side, in as few whole batches as hold them.

    A column then holds several steps, which no central critic could read.
    """
    present = experience.present
    needed = batch_size * max(1, math.ceil(present.sum(-1).max().item() / batch_size))
    order = present.argsort(dim=-1, descending=True, stable=True)[..., :needed]

    def own_moves(x: Tensor) -> Tensor:
        return x.gather(-1, order if x.dim() == 3 else order[:, :, None].expand(-1, -1, x.shape[2], -1))

    return experience._replace(state=None).map(own_moves)


def _columns(rows: Tensor, x: Tensor) -> Tensor:
    """`x[..., rows]`, several times faster."""
    return x.flatten(0, -2).index_select(1, rows).unflatten(0, x.shape[:-1])
