"""What a learner is given."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """One minibatch for each member. `next_` fields lie at the end of the n-step window."""

    obs: Tensor  # [P, A, D, B]
    mask: Tensor  # [P, A, K, B], bool
    present: Tensor  # [P, A, B]: 1 where the agent acted
    action: Tensor  # [P, A, W, B], as the environment took it
    reward: Tensor  # [P, A, B]: scaled, and discounted over the window
    discount: Tensor  # [P, A, B]: gamma to the window's length, or 0 if the agent terminated within it
    next_obs: Tensor
    next_mask: Tensor
    next_present: Tensor
    weight: Tensor | None = None  # [P, 1, B]: what undoes the bias of prioritised sampling
    state: Tensor | None = None  # [P, 1, S, B]: the global state, if the spec has one; standardised
    next_state: Tensor | None = None
    memory: Tensor | None = None  # in a batch of sequences: the policy's memory where each starts
    history: Tensor | None = None  # [P, A, H, B]: what an actor-critic's LSTM has made of such a batch
    next_history: Tensor | None = None
    # For a central critic, in a run with opponents. They are not `present`, so nothing else learns from them.
    watched: Tensor | None = None  # [P, A, B]: 1 where an opponent acted
    next_watched: Tensor | None = None
    next_action: Tensor | None = None  # [P, A, W, B]: what it did next

    @property
    def seen(self) -> Tensor:
        """1 where anybody acted."""
        return self.present if self.watched is None else self.present + self.watched

    @property
    def next_seen(self) -> Tensor:
        return self.next_present if self.next_watched is None else self.next_present + self.next_watched

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return self._make(None if x is None else function(x) for x in self)

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """The members of all `parts`."""
        return cls._make(None if x[0] is None else torch.cat(x) for x in zip(*parts, strict=True))

    def repeated(self, members: int) -> "Batch":
        """A single member's batch, for each of `members`."""
        return self.map(lambda x: x.expand(members, *x.shape[1:]))
