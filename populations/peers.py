"""What pulls members towards others in every update: mutual learning, a lasting lesson, and finished runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..marl.algorithms.imitation import Outputs, Peers
from ..marl.nn.policy import Policy
from ..marl.replay.rollouts import Experience

# A peer whose policy outputs or Q values pass these is diverging, and must not pull the others along.
SANE_POLICY = 1e4
SANE_Q = 1e12


def bounded(x: Tensor, limit: float) -> Tensor:
    """For each member, whether all of its values in x [P, ...] are numbers within the limit."""
    return x.flatten(1).abs().amax(1) < limit


class PeerWeights:
    """Members are in the batches' order. `policy_outputs` is that of their family's `Learner`."""

    def __init__(
        self,
        size: int,
        mutual: bool,
        policy_outputs: Callable[[Policy, Tensor], Tensor],
        device: torch.device,
    ) -> None:
        self.size = size
        self.mutual = mutual
        self.policy_outputs = policy_outputs
        # [policy or Q, i, j]: how strongly member i pulls member j.
        self.weights = (mutual * (1 - torch.eye(size, device=device))).repeat(2, 1, 1)
        self.pulling = mutual
        self.comparable = torch.zeros(size, size, device=device)  # 1 where Q values mean the same
        self.teachers: Sequence[Policy] = ()  # of finished runs
        self.teachers_weight = torch.zeros((), device=device)
        self.guided = False

    @property
    def active(self) -> tuple[bool, bool]:
        """What decides the operations of `on`, and so whether a recording of them still holds."""
        return self.pulling, self.guided

    def set_pull(self, weights: np.ndarray) -> None:
        self.weights.copy_(torch.from_numpy(weights))
        self.pulling = bool(weights.any())

    def set_teachers_weight(self, weight: float) -> None:
        self.teachers_weight.fill_(weight / len(self.teachers))
        self.guided = weight > 0

    @torch.no_grad()
    def on(self, batch: Any, outputs: Callable[[Any], Outputs]) -> Peers | None:
        """`outputs` gives those of all members on a batch for one."""
        if not any(self.active):
            return None
        if isinstance(batch, Experience):
            assert batch.unscaled_obs is not None
            batch = batch._replace(obs=batch.unscaled_obs)
        joined = batch.map(lambda x: x.movedim(0, -2).flatten(-2)[None])
        peers = self._members(outputs(joined)) if self.pulling else None
        if not self.guided:
            return peers
        policy = self._by_member(torch.cat([self.policy_outputs(each, joined.obs) for each in self.teachers]))
        weight = self.teachers_weight.expand(len(self.teachers), self.size)
        if peers is None:
            no_q = policy.new_zeros(0, self.size, 1, 1, 1, batch.obs.shape[-1])
            return Peers(Outputs(policy, no_q), weight, weight[:0])
        both = Outputs(torch.cat([peers.outputs.policy, policy]), peers.outputs.q)
        return Peers(both, torch.cat([peers.policy_weight, weight]), peers.q_weight)

    def _members(self, outputs: Outputs) -> Peers:
        policy, q = map(self._by_member, outputs)
        sane = bounded(policy, SANE_POLICY) & bounded(q, SANE_Q)
        policy, q = (torch.where(sane.view(-1, *[1] * (x.ndim - 1)), x, 0) for x in (policy, q))
        policy_weight, q_weight = sane[:, None] * self.weights
        return Peers(Outputs(policy, q), policy_weight, q_weight * self.comparable)

    def _by_member(self, x: Tensor) -> Tensor:
        """[N, ..., P x B] to [N, P, ..., B]."""
        return x.unflatten(-1, (self.size, -1)).movedim(-2, 1)
