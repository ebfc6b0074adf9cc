"""What the off-policy actor-critics share: networks, the critics' loss, penalties and imitation.

It is no algorithm: each subclass has its own target, policy loss and `update`. Per-agent tensors are
[P, A, B]: members, agents and the rows of a batch.
"""

import copy
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn

from ...envs.spaces.spec import Spec
from ..nn.critics import CRITICS, Shape
from ..nn.defaults import stock_defaults
from ..nn.history import beside, critics_pull, cut_off
from ..nn.user_critic import UserCritic
from ..replay.batch import Batch
from ..rng import Rng
from ..settings.learner import ActorCriticSettings
from .extra_loss import Extra
from .imitation import Outputs, Peers, PolicyDistribution, policy_divergence, q_error
from .learner import Learner, row_errors
from .optimizer import Optimizer
from .unrolling import Sequences, priorities
from .user_view import Rows

DistributionType = TypeVar("DistributionType", bound=PolicyDistribution)


class CriticInputs(NamedTuple):
    """A critic's arguments. A discrete agent's own action is not one: its critic has a Q for each."""

    obs: Tensor  # [P, A, D, B]
    own_action: Tensor | None  # of Box agents, through which a policy's gradient flows
    other_actions: Tensor  # everybody's action, as the other agents' critics see it
    present: Tensor  # [P, A, B]


class Inputs(NamedTuple):
    """A batch as the networks take it."""

    obs: Tensor  # [P, A, D, B], scaled, and with any history
    mask: Tensor  # [P, A, K, B]: the legal actions
    action: Tensor  # [P, A, n, B]: one-hot, or in [-1, 1]
    weight: Tensor  # [P, A, B]: 1 / B where the agent is present, and else 0
    critic: CriticInputs
    critic_history: Tensor | None  # the part of `critic.obs` that comes from an LSTM
    batch: Batch  # as it was given


class CriticLoss(NamedTuple):
    loss: Tensor  # [P, A], summed over twins
    q: Tensor  # [P, twins, A, K, B]
    error: Tensor  # [P, twins, A, B]


class ActorCritic(Learner, Generic[DistributionType]):
    """Its `policy` has a `network`, and a `distribution(obs, mask)` that says what the outputs mean."""

    policy: Any

    @stock_defaults()
    def __init__(
        self, spec: Spec, members: Sequence[ActorCriticSettings], rng: Rng, *, target_policy: bool
    ) -> None:
        super().__init__(spec, members, rng)
        self.settings = settings = members[0]  # for what all members have in common
        self.policy = self.make_policy(spec, settings, len(members))
        critic_type = CRITICS.get(settings.critic, UserCritic)
        self.critic = critic_type(len(members), self.team, settings, self.critic_shape(settings))
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.target_policy = nn.ModuleDict()
        if target_policy:
            for name in ("history", "network"):
                if (network := getattr(self.policy, name)) is not None:
                    self.target_policy[name] = copy.deepcopy(network).requires_grad_(False)
        clip = settings.critic_gradient_clip
        self.critic_adam = Optimizer(
            self.critic,
            self.target_critic,
            clip=clip and clip * spec.num_agents,
            jointly=True,
            weight_decay=settings.weight_decay,
        )
        self.policy_adam = Optimizer(
            self.policy, self.target_policy if target_policy else None, clip=settings.policy_gradient_clip
        )
        self.extra_loss = self.make_extra_loss()

    @classmethod
    def critic_shape(cls, settings: ActorCriticSettings) -> Shape:
        return 2 if settings.twin_critics else 1, 1

    def with_history(self, batch: Batch) -> Batch:
        """With an LSTM, a batch of sequences becomes the rows to learn from, each with its two histories."""
        if self.policy.history is None:
            return batch
        rows = Sequences(batch, self.policy, self.settings)
        target: Any = self.target_policy["history"] if self.target_policy else self.policy.history
        history = rows.features(self.policy.history)
        return rows.batch._replace(history=history, next_history=rows.next_features(target))

    def inputs(self, batch: Batch, *, track: bool = False) -> Inputs:
        """With `track`, a batch's statistics move those that scale observations for acting."""
        obs = self.policy.scaling.for_update(batch.obs, batch.seen, track=track)
        action = self.policy.space.vector(batch.action)
        weight = batch.present / batch.present.shape[-1]
        history = cut_off(batch.history)
        critic = self.critic_inputs(batch.obs, obs, history, action, batch.seen)
        return Inputs(beside(obs, batch.history), batch.mask, action, weight, critic, history, batch)

    def critic_inputs(
        self, raw: Tensor, scaled: Tensor, history: Tensor | None, action: Tensor, present: Tensor
    ) -> CriticInputs:
        obs = beside(raw if self.critic.raw_observations else scaled, history)
        obs = self.critic.located(obs, raw, self.critic_adam.steps)
        other_actions = self.policy.scaling.actions(action, present)
        return CriticInputs(obs, self.policy.space.steering(action), other_actions, present)

    def next_critic_inputs(self, batch: Batch, scaled: Tensor, action: Tensor) -> CriticInputs:
        """At the next state, where the learner's agents take `action` and opponents do what they did."""
        if batch.next_watched is not None and batch.next_action is not None:
            theirs = self.policy.space.vector(batch.next_action)
            action = torch.where(batch.next_watched[:, :, None] > 0, theirs, action)
        return self.critic_inputs(batch.next_obs, scaled, batch.next_history, action, batch.next_seen)

    def target(self, batch: Batch) -> Tensor:
        """What the Q value of each agent's action should be."""
        raise NotImplementedError

    def critic_loss(self, inputs: Inputs, target: Tensor, peers: Peers | None) -> CriticLoss:
        """Each twin's mean squared error against the target."""
        q, squared_logits = self.critic.forward(*inputs.critic)
        error = self.policy.space.taken(q, inputs.action[:, None]) - target[:, None]
        loss = error * error
        if inputs.batch.weight is not None:
            loss = loss * inputs.batch.weight[:, None]
        if self.settings.logit_penalty and squared_logits is not None:
            loss = loss + self.settings.logit_penalty * squared_logits
        if peers is not None:
            loss = loss + peers.pull_q(q, inputs.mask)
        return CriticLoss((loss * inputs.weight[:, None]).sum((1, 3)), q, error)

    def extra_terms(self, inputs: Inputs, outputs: Tensor, q: Tensor, critic_loss: Tensor) -> Extra:
        """Those of `learner.extra_loss`, and the critics' share in training an LSTM.

        `outputs` and `q` are what the policy's network and the critics made of the batch.
        """
        extra = Extra()
        if self.extra_loss is not None:
            taken = self.policy.space.taken(q, inputs.action[:, None]).transpose(1, 2)
            rows = Rows.of(inputs.batch, self.policy)
            extra = self.extra_loss(rows, self.lr, policy={"policy": outputs}, critic={"q": taken})
        pull = critics_pull(critic_loss, inputs.critic_history, inputs.batch.history)
        return extra._replace(policy=extra.policy + pull)

    def regularized(
        self, loss: Tensor, inputs: Inputs, policy: DistributionType, peers: Peers | None
    ) -> Tensor:
        """From the policy's loss for each row to each agent's, [P, A], with its penalties."""
        if self.settings.logit_penalty:
            loss = loss + self.settings.logit_penalty * policy.squared_logits()
        if peers is not None:
            loss = loss + peers.pull_policy(policy, self.policy.space, inputs.mask)
        return (loss * inputs.weight).sum(-1)

    @torch.no_grad()
    def errors(self, batch: Batch) -> Tensor:
        batch = self.with_history(batch)
        target = self.target(batch)
        return self.priorities(self.critic_loss(self.inputs(batch), target, None).error, batch)

    def priorities(self, error: Tensor, batch: Batch) -> Tensor:
        """`Update.errors`, from the twins' [P, twins, A, B]."""
        return priorities(row_errors(error.abs().mean(1), batch.present), batch.present, self.settings)

    # What a population needs.

    @torch.no_grad()
    def outputs(self, batch: Batch) -> Outputs:
        inputs = self.inputs(self.with_history(batch))
        return Outputs(self.policy.network.forward(inputs.obs), self.critic.forward(*inputs.critic)[0])

    @staticmethod
    def policy_outputs(policy: Any, obs: Tensor) -> Tensor:
        return policy.network.forward(policy.scaling(obs))

    def policy_divergence(self, teacher: Tensor, student: Tensor, mask: Tensor) -> Tensor:
        space = self.policy.space
        return policy_divergence(space.distribution(student, mask), space, teacher, mask)

    def imitated(self, *, policy: bool, critics: bool) -> list[Tensor]:
        weights = []
        if policy:
            weights += self.policy_adam.weights
        if critics:
            weights += self.critic_adam.weights
        return weights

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
        """With `kl_weight` under 1 the rest goes to the ordinary policy loss under the teacher's critics."""
        inputs = self.inputs(self.with_history(batch))
        with torch.no_grad():
            teacher_inputs = teacher.inputs(teacher.with_history(shown or batch))
        loss = torch.zeros_like(inputs.weight)
        pull = ()
        if critics:
            teacher_q, _ = teacher.critic.forward(*teacher_inputs.critic, frozen=True)
            q, _ = self.critic.forward(*inputs.critic)
            loss = loss + q_error(q, teacher_q, inputs.mask).sum(1)
            pull = critics_pull(loss * inputs.weight, inputs.critic_history, inputs.batch.history)
        if policy:
            teacher_outputs = teacher.policy.network.forward(teacher_inputs.obs, frozen=True)
            own = self.policy.distribution(inputs.obs, inputs.mask)
            loss = loss + kl_weight * policy_divergence(own, self.policy.space, teacher_outputs, inputs.mask)
            if kl_weight < 1:
                loss = loss + (1 - kl_weight) * self.loss_under(teacher, teacher_inputs, own)
        return sum((term - term.detach() for term in pull), (loss * inputs.weight).sum())

    def loss_under(self, teacher: Any, teacher_inputs: Inputs, policy: DistributionType) -> Tensor:
        """Each row's loss of this learner's `policy`, under the teacher's critics."""
        raise NotImplementedError


def smaller_twin(q: Tensor) -> Tensor:
    return q.squeeze(1) if q.shape[1] == 1 else q.amin(1)
