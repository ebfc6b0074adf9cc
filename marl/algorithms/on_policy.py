"""On-policy actor-critic for teams: A2C, PPO and MAPPO.

Mnih et al. (2016), Schulman et al. (2016) for the advantages and (2017) for the clipped objective, and
Yu et al. (2022). A2C is one unclipped step on a whole rollout: the ratio is then 1, and its gradient is that
of the log-probability. Per-agent tensors are [P, A, B].
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ...envs.spaces.spec import Spec
from ..nn.defaults import stock_defaults
from ..nn.history import beside, critics_pull, cut_off
from ..nn.likelihood import LikelihoodPolicy
from ..nn.state_values import ValueScaling, value_function
from ..replay.batch import Batch
from ..replay.rollouts import Experience, RolloutSampler
from ..rng import Rng
from ..settings import ReplaySettings
from ..settings.on_policy import OnPolicySettings
from .extra_loss import Extra
from .imitation import Outputs, Peers
from .learner import Learner, Update
from .optimizer import Optimizer
from .user_view import Rows

# The ratio of a many-dimensional action could otherwise overflow.
LARGEST_LOG_RATIO = 20.0


def generalised_advantages(errors: Tensor, carried: Tensor) -> Tensor:
    """Each step's TD error plus `carried` times the next step's advantage. All are [..., T, E]."""
    advantages = errors.clone()
    steps = advantages.unbind(-2)
    factors = carried.unbind(-2)
    for t in reversed(range(len(steps) - 1)):
        steps[t].addcmul_(factors[t], steps[t + 1])
    return advantages


class PolicyGradient(Learner):
    METRICS = ("critic_loss", "policy_loss", "entropy", "kl")
    HAS_Q = False

    @stock_defaults()
    def __init__(self, spec: Spec, members: Sequence[OnPolicySettings], rng: Rng) -> None:
        super().__init__(spec, members, rng)
        self.settings = settings = members[0]  # for what all members have in common
        self.policy = self.make_policy(spec, settings, len(members))
        self.critic = value_function(len(members), spec, self.team, settings)
        self.critic_scaling = ValueScaling(len(members), self.team)
        self.policy_adam = Optimizer(self.policy, clip=settings.gradient_clip)
        self.critic_adam = Optimizer(self.critic, clip=settings.gradient_clip)
        self.extra_loss = self.make_extra_loss()

    @classmethod
    def make_policy(cls, spec: Spec, settings: OnPolicySettings, members: int = 1) -> LikelihoodPolicy:
        return LikelihoodPolicy(spec, settings, members)

    @classmethod
    def sampler_type(cls, settings: OnPolicySettings, plan: ReplaySettings) -> type[RolloutSampler]:
        return RolloutSampler

    @torch.no_grad()
    def review(self, rollout: Batch, goes_on: Tensor, reward_scale: Tensor) -> Experience:
        """Advantages and value targets for a `RolloutSampler.rollout`. The value scaling moves on."""
        scaling = self.critic_scaling
        present = rollout.present
        steps = goes_on.shape[-2:]
        scaling.convert(reward_scale)
        obs = self.policy.scaling(rollout.obs)
        next_obs = self.policy.scaling(rollout.next_obs)
        action = self.policy.space.vector(rollout.action)
        seen, next_seen = obs, next_obs
        if self.policy.history is not None and rollout.memory is not None:
            output, cell, previous = self._memory_parts(rollout.memory)
            state = self.policy.history.forward(obs, previous, (output, cell))
            seen = beside(obs, state[0])
            next_seen = beside(next_obs, self.policy.history.forward(next_obs, action, state)[0])
        value = scaling.restored(self.critic(seen, rollout.seen, rollout.state))
        next_value = scaling.restored(self.critic(next_seen, rollout.next_seen, rollout.next_state))
        # The discount is 0 after a termination. After a truncation it is not, but nothing is carried back.
        errors = (rollout.reward + rollout.discount * next_value - value) * present
        carried = self.settings.gae_lambda * rollout.discount
        if self.spec.turns:  # an advantage passes unchanged through the others' moves
            carried = carried + (1 - present)
        carried = carried.unflatten(-1, steps) * goes_on
        advantage = generalised_advantages(errors.unflatten(-1, steps), carried).flatten(-2)

        returns = value + advantage
        scaling.add(returns, present)
        target = scaling.standardised(returns)
        if self.settings.standardize_advantages:
            _, mean, variance = scaling.roles.moments(advantage, present)
            advantage = (advantage - mean) / (variance.sqrt() + 1e-8) * present
        log_prob = self.policy.evaluate_actions(seen, rollout.mask, action)[0]
        reviewed = Experience(
            obs, rollout.state, rollout.mask, present, action, log_prob, advantage, target, rollout.memory
        )._replace(watched=rollout.watched)
        if self.extra_loss is None and not self.settings.OWN_ALGORITHM:
            return reviewed
        return reviewed._replace(
            reward=rollout.reward, discount=rollout.discount, next_obs=next_obs, next_mask=rollout.next_mask
        )

    def update(self, batch: Experience, peers: Peers | None = None, *, policy_only: bool = False) -> Update:
        """One step of the policies and one of the value functions."""
        weight = batch.present / batch.present.shape[-1]
        history = self._unrolled(batch)
        outputs = self.policy.network.forward(beside(batch.obs, history))
        log_prob, entropy = self.policy.evaluate_outputs(outputs, batch.mask, batch.action)
        log_ratio = (log_prob - batch.log_prob).clamp(max=LARGEST_LOG_RATIO)
        ratio = log_ratio.exp()
        loss = self.policy_loss(batch, log_prob, ratio, entropy)
        if peers is not None:
            own = self.policy.with_deviations(outputs)
            loss = loss + peers.pull(self.policy_divergence(peers.outputs.policy, own, batch.mask))
        policy_loss = (loss * weight).sum(-1)
        critic_history = cut_off(history)
        value = self.critic(beside(batch.obs, critic_history), batch.seen, batch.state)
        critic_loss = (self.critic_loss(batch, value) * weight).sum(-1)
        extra = Extra()
        if self.extra_loss is not None:
            rows = Rows.of_experience(batch, self.policy)
            extra = self.extra_loss(rows, self.lr, policy={"policy": outputs}, critic={"value": value})

        pull = critics_pull(critic_loss, critic_history, history)
        self.policy_adam.minimize(sum(extra.policy + pull, policy_loss.sum()), self.lr)
        self.policy.bound_deviation()
        self.critic_adam.minimize(sum(extra.critic, critic_loss.sum()), self.critic_lr)

        with torch.no_grad():
            kl = ratio - 1 - log_ratio  # in the mean, KL(the policy that played || this one)
            metrics = [critic_loss, policy_loss, (entropy * weight).sum(-1), (kl * weight).sum(-1)]
            return Update(torch.stack([*metrics, *extra.metrics]))

    def _memory_parts(self, memory: Tensor) -> Sequence[Tensor]:
        """A population pads it to the size of its widest member's."""
        return memory[:, :, : self.policy.memory_size].split(self.policy.memory_parts, 2)

    def _unrolled(self, batch: Experience) -> Tensor | None:
        """Each row's history, from the memory with which its sequence started."""
        history = self.policy.history
        if history is None or batch.memory is None:
            return None
        steps = self.settings.sequence
        output, cell, previous = self._memory_parts(batch.memory)
        kept = cell.abs().amax(2, keepdim=True).sign()  # 0 where an episode or an agent's life began
        inflow = history.body.forward(batch.obs, previous)
        state = output.chunk(steps, -1)[0], cell.chunk(steps, -1)[0]
        outputs = []
        for part, keep in zip(inflow.chunk(steps, -1), kept.chunk(steps, -1), strict=True):
            state = history.lstm.forward(part, (state[0] * keep, state[1] * keep))
            outputs.append(state[0])
        return torch.cat(outputs, -1)

    def policy_loss(self, batch: Experience, log_prob: Tensor, ratio: Tensor, entropy: Tensor) -> Tensor:
        """Of each row. `ratio` is its action's probability now, over that when it was played."""
        objective = ratio * batch.advantage
        if limit := self.settings.ratio_clip:  # Schulman et al. (2017), eq. 7
            objective = torch.minimum(objective, ratio.clamp(1 - limit, 1 + limit) * batch.advantage)
        if self.settings.entropy_weight:
            objective = objective + self.settings.entropy_weight * entropy
        return -objective

    def critic_loss(self, batch: Experience, value: Tensor) -> Tensor:
        error = value - batch.target
        return error * error

    # What a population needs. A value function is of its own policy, so it is never taught.

    @torch.no_grad()
    def outputs(self, batch: Batch) -> Outputs:
        policy = self.policy_outputs(self.policy, batch.obs)
        return Outputs(policy, torch.zeros_like(batch.present)[:, None, :, None])

    @staticmethod
    def policy_outputs(policy: LikelihoodPolicy, obs: Tensor) -> Tensor:
        """With an LSTM, as at an episode's start."""
        seen = policy.scaling(obs)
        if policy.history is not None:
            blank = seen.new_zeros(*seen.shape[:2], policy.memory_size, seen.shape[-1])
            output, cell, previous = blank.split(policy.memory_parts, 2)
            seen = beside(seen, policy.history.forward(seen, previous, (output, cell))[0])
        return policy.with_deviations(policy.network.forward(seen))

    def policy_divergence(self, teacher: Tensor, student: Tensor, mask: Tensor) -> Tensor:
        return self.policy.divergence(teacher, student, mask)

    def imitated(self, *, policy: bool, critics: bool) -> list[Tensor]:
        return self.policy_adam.weights

    def imitation_loss(
        self,
        batch: Batch,
        teacher: Self,
        *,
        policy: bool,
        critics: bool,
        kl_weight: float = 1,
        shown: Batch | None = None,
    ) -> Tensor:
        with torch.no_grad():
            taught = self.policy_outputs(teacher.policy, batch.obs)
        loss = self.policy_divergence(taught, self.policy_outputs(self.policy, batch.obs), batch.mask)
        return (loss * batch.present).mean(-1).sum()
