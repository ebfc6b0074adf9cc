"""Soft actor-critic for teams, with any critic: SAC, independent SAC, MASAC and Attention-SAC.

Haarnoja et al. (2018), Christodoulou (2019) for discrete actions, and Iqbal and Sha (2019).
`docs/algorithms.md` sets the two estimators side by side. Per-agent tensors are [P, A, B]: the members of a
population, the agents, and the rows of a batch.
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ...envs.spaces.spec import Spec
from ..nn.action_space import Distribution
from ..nn.adam import Adam
from ..nn.defaults import stock_defaults
from ..nn.distributions import Draw
from ..nn.history import beside
from ..nn.policy import StochasticPolicy
from ..nn.role_means import RoleMeans
from ..replay.batch import Batch
from ..rng import Rng
from ..settings.soft import SoftSettings
from .actor_critic import ActorCritic, Inputs, smaller_twin
from .imitation import Peers
from .learner import Update
from .optimizer import gradients_of


class SoftActorCritic(ActorCritic[Distribution]):
    METRICS = ("critic_loss", "policy_loss", "entropy", "temperature")

    settings: SoftSettings
    policy: StochasticPolicy
    log_temperature: Tensor  # [P, A, 1]
    entropy_target: Tensor  # [P]: for each dimension of a Box action
    entropy_share: Tensor  # [P]: a discrete action's target, as a share of the greatest entropy

    @stock_defaults()
    def __init__(self, spec: Spec, members: Sequence[SoftSettings], rng: Rng) -> None:
        self.as_published = members[0].estimator == "paper"  # by Iqbal and Sha
        super().__init__(spec, members, rng, target_policy=self.as_published)
        self.register_buffer("log_temperature", torch.zeros(len(members), spec.num_agents, 1))
        self.temperature_adam = Adam([self.log_temperature])
        self.role_means = RoleMeans(self.team)

    @classmethod
    def make_policy(cls, spec: Spec, settings: SoftSettings, members: int = 1) -> StochasticPolicy:
        return StochasticPolicy(spec, settings, members)

    def initialise(self, member: int, seed: int) -> None:
        super().initialise(member, seed)
        self.log_temperature[member] = math.log(self.settings.temperature)

    def restore_constants(self, member: int) -> None:
        if not self.settings.learn_temperature:
            self.log_temperature[member] = math.log(self.settings.temperature)

    def update(self, batch: Batch, peers: Peers | None = None, *, policy_only: bool = False) -> Update:
        """One step of the critics, then of the policies, then of the temperatures."""
        temperature = self.log_temperature.exp()
        batch = self.with_history(batch)
        inputs = self.inputs(batch, track=True)

        critic_loss, q, error = self.critic_loss(inputs, self.target(batch), peers)
        outputs = self.policy.network.forward(inputs.obs)
        extra = self.extra_terms(inputs, outputs, q, critic_loss)
        if not policy_only:
            self._step_critic(sum(extra.critic, critic_loss.sum()))

        policy = self.policy.space.distribution(outputs, inputs.mask)
        loss, entropy = self.policy_loss(inputs, policy, temperature, q.detach())
        policy_loss = self.regularized(loss, inputs, policy, peers)
        self.policy_adam.minimize(sum(extra.policy, policy_loss.sum()), self.lr, self.tau)

        entropy = (entropy.detach() * inputs.weight).sum(-1, keepdim=True)
        if self.settings.learn_temperature:
            self._step_temperature(policy, entropy, inputs.weight)

        metrics = [critic_loss.detach(), policy_loss.detach(), entropy[..., 0], temperature[..., 0]]
        errors = None if batch.weight is None else self.priorities(error, batch)
        return Update(torch.stack([*metrics, *extra.metrics]), errors)

    @torch.no_grad()
    def target(self, batch: Batch) -> Tensor:
        """The reward, plus the discounted soft value of the next state."""
        temperature = self.log_temperature.exp()
        next_q, policy, draw = self.next_q(batch)
        next_q = self._smaller_twin(next_q, policy)
        if self.as_published:  # one sampled action, and the entropy term outside the discount
            next_value = self.policy.space.taken(next_q, draw.action)
            return batch.reward + batch.discount * next_value - temperature * draw.log_prob
        soft_value = torch.addcmul(policy.expectation(next_q), temperature, policy.entropy(draw))
        return torch.addcmul(batch.reward, batch.discount, soft_value)

    def next_q(self, batch: Batch) -> tuple[Tensor, Distribution, Draw]:
        """The target critics' values [P, twins, A, K, B] of a next action that the policy draws."""
        network = self.target_policy["network"] if self.as_published else self.policy.network
        next_obs = self.policy.scaling.for_update(batch.next_obs, batch.next_seen)
        outputs = network.forward(beside(next_obs, batch.next_history))
        policy = self.policy.space.distribution(outputs, batch.next_mask)
        draw = policy.draw(self.rng)
        seen = self.next_critic_inputs(batch, next_obs, draw.action)
        return self.target_critic.forward(*seen)[0], policy, draw

    def policy_loss(
        self, inputs: Inputs, policy: Distribution, temperature: Tensor, q: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each row's loss, which is minus its soft value, and its entropy.

        A discrete team that acts beside the replay's other actions reuses `q`, from the critics' step.
        """
        draw = None
        if q is None or self.team.box_size or self.settings.other_actions == "policy" or self.as_published:
            q, draw = self.policy_q(inputs, policy)
        q = self._smaller_twin(q, policy)
        entropy = policy.entropy(draw)
        if self.as_published and draw is not None:
            return policy.sampled_loss(q, draw, temperature), entropy
        return -torch.addcmul(policy.expectation(q), temperature, entropy), entropy

    def policy_q(self, inputs: Inputs, policy: Distribution) -> tuple[Tensor, Draw]:
        """The critics' values of an action that the policy draws. Their gradient reaches only the policy."""
        draw = policy.draw(self.rng)
        seen = inputs.critic._replace(own_action=self.policy.space.steering(draw.action))
        if self.settings.other_actions == "policy":
            actions = draw.action.detach()
            if (watched := inputs.batch.watched) is not None:
                actions = torch.where(watched[:, :, None] > 0, inputs.action, actions)
            seen = seen._replace(other_actions=self.policy.scaling.actions(actions, seen.present))
        return self.critic.forward(*seen, frozen=True)[0], draw

    def loss_under(self, teacher: Self, teacher_inputs: Inputs, policy: Distribution) -> Tensor:
        return teacher.policy_loss(teacher_inputs, policy, self.log_temperature.exp())[0]

    def _smaller_twin(self, q: Tensor, policy: Distribution) -> Tensor:
        """Only the sum of several branches' values has a meaning, so those twins are compared by its mean."""
        if self.spec.branches == 1 or q.shape[1] == 1:
            return smaller_twin(q)
        first, second = q.unbind(1)
        with torch.no_grad():
            smaller = policy.expectation(first) <= policy.expectation(second)
        return torch.where(smaller.unsqueeze(-2), first, second)

    def _step_critic(self, loss: Tensor) -> None:
        """As published, the layers that all agents share get the mean of their gradients, not the sum."""
        weights = self.critic_adam.weights
        gradients = gradients_of(loss, weights)
        if self.as_published:
            shared = {id(weight) for network in self.critic.shared() for weight in network.parameters()}
            for weight, gradient in zip(weights, gradients, strict=True):
                if id(weight) in shared:
                    gradient /= self.spec.num_agents
        self.critic_adam.apply_gradients(gradients, self.critic_lr, self.tau)

    def _step_temperature(self, policy: Distribution, entropy: Tensor, weight: Tensor) -> None:
        """The gradient of the temperature's logarithm is the entropy's excess over its target."""
        target = policy.entropy_target(self.entropy_target[:, None, None], self.entropy_share[:, None, None])
        excess = self.role_means(entropy - (target * weight).sum(-1, keepdim=True))
        self.temperature_adam.step([self.log_temperature], [excess], self.lr)
