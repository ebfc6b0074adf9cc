"""Deterministic policy gradients for teams: DDPG, TD3 and MADDPG.

Lillicrap et al. (2016), Fujimoto et al. (2018) and Lowe et al. (2017). Per-agent tensors are [P, A, B].
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Self

import torch
from torch import Tensor

from ...envs.spaces.spec import Spec
from ..nn.deterministic import Decision, DeterministicPolicy
from ..nn.history import beside
from ..replay.batch import Batch
from ..rng import Rng
from ..settings.deterministic import DeterministicSettings
from .actor_critic import ActorCritic, Inputs, smaller_twin
from .imitation import Peers
from .learner import Update


class DeterministicActorCritic(ActorCritic[Decision]):
    METRICS = ("critic_loss", "policy_loss")

    settings: DeterministicSettings
    policy: DeterministicPolicy

    def __init__(self, spec: Spec, members: Sequence[DeterministicSettings], rng: Rng) -> None:
        super().__init__(spec, members, rng, target_policy=True)

    @classmethod
    def make_policy(
        cls, spec: Spec, settings: DeterministicSettings, members: int = 1
    ) -> DeterministicPolicy:
        return DeterministicPolicy(spec, settings, members)

    def update(self, batch: Batch, peers: Peers | None = None, *, policy_only: bool = False) -> Update:
        """`policy_delay` steps of the critics, each on its own minibatch, and then one of the policies and
        the targets. That is a whole cycle of TD3, so every update does the same work."""
        batch = self.with_history(batch)
        target = self.target(batch)  # for all minibatches: the target networks stand still until the end
        errors = None if batch.weight is None else torch.empty_like(batch.present[:, None])
        count = min(self.settings.policy_delay, batch.present.shape[-1])
        critic_losses = []
        last_metrics = []
        for step in range(count):
            rows = slice(step, None, count)  # in turn, since a prioritised batch is sorted by age
            inputs = self.inputs(batch.map(itemgetter((..., rows))))
            own_peers = peers and peers.on(rows)
            critic_loss, q, error = self.critic_loss(inputs, target[..., rows], own_peers)
            critic_losses.append(critic_loss.detach())
            if errors is not None:
                errors[..., rows] = error.detach().abs().mean(1, keepdim=True)
            if step == count - 1:
                last_metrics = self._last_step(inputs, critic_loss, q, own_peers, policy_only)
            elif not policy_only:
                self.critic_adam.minimize(critic_loss.sum(), self.critic_lr)
        metrics = torch.stack([torch.stack(critic_losses).mean(0), *last_metrics])
        return Update(metrics, None if errors is None else self.priorities(errors, batch))

    def _last_step(
        self, inputs: Inputs, critic_loss: Tensor, q: Tensor, peers: Peers | None, policy_only: bool
    ) -> list[Tensor]:
        """Of the critics, then of the policies, each with its target. Returns the further metrics."""
        outputs = self.policy.network.forward(inputs.obs)
        extra = self.extra_terms(inputs, outputs, q, critic_loss)
        if not policy_only:
            self.critic_adam.minimize(sum(extra.critic, critic_loss.sum()), self.critic_lr, self.tau)
        decision = self.policy.space.distribution(outputs, inputs.mask)
        policy_loss = self.regularized(
            self.policy_loss(inputs, decision, q.detach()), inputs, decision, peers
        )
        self.policy_adam.minimize(sum(extra.policy, policy_loss.sum()), self.lr, self.tau)
        return [policy_loss.detach(), *extra.metrics]

    @torch.no_grad()
    def target(self, batch: Batch) -> Tensor:
        """The reward, plus the discounted value of the target policy's next action."""
        return torch.addcmul(batch.reward, batch.discount, smaller_twin(self.next_q(batch)))

    def next_q(self, batch: Batch) -> Tensor:
        """Each target critic's value of that action, [P, twins, A, B]."""
        space = self.policy.space
        next_obs = self.policy.scaling(batch.next_obs)
        outputs = self.target_policy["network"].forward(beside(next_obs, batch.next_history))
        decision = space.distribution(outputs, batch.next_mask)
        action = space.action(
            discrete=lambda: decision.categorical.draw(self.rng).action, box=lambda: self._smoothed(decision)
        )
        seen = self.next_critic_inputs(batch, next_obs, action)
        return space.taken(self.target_critic.forward(*seen)[0], action[:, None])

    def _smoothed(self, decision: Decision) -> Tensor:
        """Fujimoto et al., eq. 14."""
        if not self.settings.target_noise:
            return decision.point()
        noise = self.rng.normal(decision.unsquashed.shape) * self.settings.target_noise
        limit = self.settings.target_noise_clip
        return decision.point(noise.clamp(-limit, limit))

    def policy_loss(self, inputs: Inputs, decision: Decision, q: Tensor | None = None) -> Tensor:
        """Minus the first critic's value of each agent's own new action, beside the others' stored ones."""
        q, action = self.policy_q(inputs, decision, q)
        return -self.policy.space.taken(q[:, 0], action)

    def policy_q(self, inputs: Inputs, decision: Decision, q: Tensor | None) -> tuple[Tensor, Tensor]:
        """The critics' values, and that action. A discrete team reuses `q`, from the critics' step."""
        space = self.policy.space
        temperature = self.settings.gumbel_temperature or 1.0
        action = space.action(
            discrete=lambda: decision.gumbel_softmax(self.rng, temperature), box=decision.point
        )
        if q is None or space.box_size:
            seen = inputs.critic._replace(own_action=space.steering(action))
            q, _ = self.critic.forward(*seen, frozen=True)
        assert q is not None
        return q, action

    def loss_under(self, teacher: Self, teacher_inputs: Inputs, policy: Decision) -> Tensor:
        return teacher.policy_loss(teacher_inputs, policy)
