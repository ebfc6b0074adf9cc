"""Q-learning for teams, with any value head, target rule and mixer: DQN and its descendants, VDN and QMIX.

Mnih et al. (2015); `docs/q-learning.md` names the paper behind each part. Per-agent tensors are [P, A, B], Q
values [P, A, K, B], and the head's outputs z [P, A, K, N, B].
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from ...envs.spaces.spec import Spec
from ..nn.defaults import stock_defaults
from ..nn.distributions import MASKED_LOGIT, by_branch, one_hot
from ..nn.mixers import Mixer, make_mixer
from ..nn.q_network import QNetwork, QPolicy, greedy
from ..replay.batch import Batch
from ..rng import Rng
from ..settings.q_learning import QSettings
from .extra_loss import Extra
from .imitation import Outputs, Peers
from .learner import Learner, Update, row_errors
from .optimizer import Optimizer, gradients_of
from .unrolling import Sequences, Steps, priorities
from .user_view import Rows

# Members' greedy choices are compared as softmaxes this sharp (Rusu et al., 2016).
CHOICE_TEMPERATURE = 0.03
# Munchausen's l0: the least that its scaled log-policy counts as.
LOG_POLICY_FLOOR = -1.0


class Losses(NamedTuple):
    """Each agent's, [P, A, B], or with a mixer each team's, [P, teams, B]."""

    loss: Tensor
    error: Tensor
    present: Tensor
    z: Tensor


class QLearning(Learner):
    METRICS = ("critic_loss", "q")

    since_copy: Tensor

    @stock_defaults()
    def __init__(self, spec: Spec, members: Sequence[QSettings], rng: Rng) -> None:
        super().__init__(spec, members, rng)
        self.settings = settings = members[0]  # for what all members have in common
        self.policy = self.make_policy(spec, settings, len(members))
        self.target_policy = nn.ModuleDict({"network": copy.deepcopy(self.policy.network)})
        self.target_policy.requires_grad_(False)
        self.policy_adam = Optimizer(self.policy, self.target_policy, clip=settings.gradient_clip)
        self.critic = self.target_critic = self.critic_adam = None
        if settings.mixer != "none":
            self.critic = make_mixer(len(members), spec, self.team, settings)
            self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
            if list(self.critic.parameters()):
                clip = settings.gradient_clip
                self.critic_adam = Optimizer(self.critic, self.target_critic, clip=clip, jointly=True)
        self.register_buffer("since_copy", torch.zeros(len(members), dtype=torch.int64))
        self.extra_loss = self.make_extra_loss()

    @classmethod
    def make_policy(cls, spec: Spec, settings: QSettings, members: int = 1) -> QPolicy:
        return QPolicy(spec, settings, members)

    @property
    def target_network(self) -> QNetwork:
        return self.target_policy["network"]  # pyright: ignore[reportReturnType]

    def synchronise_targets(self, member: int, part: str = "") -> None:
        """The Q network is both parts."""
        super().synchronise_targets(member)

    def update(self, batch: Batch, peers: Peers | None = None, *, policy_only: bool = False) -> Update:
        rows = self._rows(batch)
        batch = rows.batch
        head = self.policy.head
        loss, error, present, z = self._losses(rows)
        weight = present if batch.weight is None else present * batch.weight
        loss = (loss * weight).mean(-1)
        extra = self._extra_terms(batch, z)
        total = sum((*extra.policy, *extra.critic), loss.sum())
        if peers is not None:
            pull = self._pull(peers, head.mean(head.returns(z)), batch.mask)
            total = total + (pull * batch.present).mean(-1).sum()
        self._step(total, mixer=not policy_only)

        with torch.no_grad():
            q = head.mean(head.returns(_at_action(z, self._taken(batch))))
            q = (q * batch.present).sum(-1) / batch.present.sum(-1).clamp(min=1)
            metrics = torch.stack([self._by_agent(loss, q), q, *extra.metrics])
        return Update(metrics, None if batch.weight is None else self._priorities(error, present))

    @torch.no_grad()
    def errors(self, batch: Batch) -> Tensor:
        losses = self._losses(self._rows(batch))
        return self._priorities(losses.error, losses.present)

    def _priorities(self, error: Tensor, present: Tensor) -> Tensor:
        return priorities(row_errors(error, present), present, self.settings)

    def _rows(self, batch: Batch) -> Steps | Sequences:
        return (Sequences if self.settings.lstm else Steps)(batch, self.policy, self.settings)

    def _taken(self, batch: Batch) -> Tensor:
        return self.policy.space.vector(batch.action)

    def _losses(self, rows: Steps | Sequences) -> Losses:
        batch = rows.batch
        head = self.policy.head
        network = self.policy.network
        fractions = head.fractions(len(self.members), self.rng)
        action = self._taken(batch)
        z = network.forward(rows.features(network), fractions, self.rng)
        with torch.no_grad():
            reward, next_returns = self._target(rows, action)
        returns = _at_action(z, action)
        discount = batch.discount
        present = batch.present
        if self.critic is not None and self.target_critic is not None:
            mixer = self.critic
            returns = mixer.forward(returns[:, :, 0] * present, batch.seen, rows.obs, batch.state)[:, :, None]
            next_returns = self.target_critic.forward(
                next_returns[:, :, 0] * batch.next_present, batch.next_seen, rows.next_obs, batch.next_state
            )
            reward = mixer.mean(reward * present)
            discount = self._team_discount(batch, mixer)
            present = mixer.largest(present)
            if trace := self.settings.td_lambda:
                next_returns = lambda_mixed(
                    next_returns, reward, discount, trace * present, self.settings.sequence
                )
            next_returns = next_returns[:, :, None]
        return Losses(*head.loss(returns, fractions, reward, discount, next_returns), present, z)

    def _extra_terms(self, batch: Batch, z: Tensor) -> Extra:
        """Those of `learner.extra_loss`."""
        if self.extra_loss is None:
            return Extra()
        rows = Rows.of(batch, self.policy)
        q = self.policy.head.mean(self.policy.head.returns(z))
        values = {
            "q": self.policy.space.taken(q, rows.actions),
            "all_q": torch.where(batch.mask, q, MASKED_LOGIT),
        }
        return self.extra_loss(rows, self.lr, policy={}, critic=values)

    def _team_discount(self, batch: Batch, mixer: Mixer) -> Tensor:
        """The team goes on while anybody does, even if that is only an agent that has just joined."""
        discount = mixer.largest(batch.discount * batch.present)
        if self.spec.turns:  # a window ends at its own agent's next move
            return discount
        of_newcomers = self.gamma[:, None, None] * mixer.largest(batch.next_present)
        return torch.where(discount > 0, discount, of_newcomers)

    def _by_agent(self, loss: Tensor, like: Tensor) -> Tensor:
        return loss if self.critic is None else loss.mean(1, keepdim=True).expand_as(like)

    def _target(self, rows: Steps | Sequences, action: Tensor) -> tuple[Tensor, Tensor]:
        """The reward with all that the target rule adds to it, and the returns to discount, [P, A, N, B]."""
        batch = rows.batch
        head = self.policy.head
        settings = self.settings
        branches = self.spec.branches
        target = self.target_network
        returns = self._returns(target, rows.next_features(target))
        next_q = choosing = head.mean(returns)
        if settings.double:
            choosing = head.mean(self._returns(self.policy.network, rows.next_features(self.policy.network)))
        reward = batch.reward
        if settings.munchausen:  # Vieillard, Pietquin and Geist (2020), eq. 2
            tau = settings.munchausen_temperature
            q = head.mean(self._returns(target, rows.features(target)))
            policy = self.policy.space.categorical(q / tau, batch.mask)
            next_policy = self.policy.space.categorical(choosing / tau, batch.next_mask)
            log_policy = (tau * policy.log_prob(action)).clamp(min=LOG_POLICY_FLOOR)
            reward = reward + settings.gap_weight * log_policy
            reward = reward + batch.discount * tau * next_policy.entropy(None)
            return reward, _at_action(returns, next_policy.probs)
        if settings.pal:  # Bellemare et al. (2016), 5.1: the smaller gap, now or on repeating the action
            gap = _gap(head.mean(self._returns(target, rows.features(target))), batch.mask, action, branches)
            next_gap = _gap(next_q, batch.next_mask, action, branches) * (batch.discount > 0)
            repeatable = ((action * batch.next_mask).sum(2) == branches) | (batch.discount == 0)
            reward = reward - settings.gap_weight * torch.where(repeatable, torch.minimum(gap, next_gap), gap)
        best = greedy(choosing, batch.next_mask, branches)
        return reward, _at_action(returns, one_hot(best, self.spec.choices))

    def _returns(self, network: QNetwork, features: Tensor) -> Tensor:
        head = self.policy.head
        return head.returns(network.forward(features, head.fractions(len(self.members), self.rng), self.rng))

    def _step(self, loss: Tensor, *, mixer: bool) -> None:
        """Each agent's gradient is clipped by itself, and so is the mixer's."""
        optimizers = [self.policy_adam]
        if mixer and self.critic_adam:
            optimizers.append(self.critic_adam)
        tau = self.tau
        if every := self.settings.target_every:
            tau = (self.since_copy.add_(1).remainder_(every) == 0).float()
        gradients = iter(gradients_of(loss, [x for each in optimizers for x in each.weights]))
        for optimizer in optimizers:
            optimizer.apply_gradients([next(gradients) for _ in optimizer.weights], self.lr, tau)

    def _pull(self, peers: Peers, q: Tensor, mask: Tensor) -> Tensor:
        """Under a mixer an agent has only its share of the team's loss, and so of this."""
        pull = peers.pull(CHOICE_TEMPERATURE * self.policy_divergence(peers.outputs.policy, q, mask))
        if self.settings.mixer != "qmix":  # there each member's mixer gives its Q values their meaning
            pull = pull + peers.pull_q(q[:, None], mask)[:, 0]
        return pull if self.critic is None else pull / self.spec.num_agents

    @torch.no_grad()
    def outputs(self, batch: Batch) -> Outputs:
        q = self.policy.values(self._rows(batch).features(self.policy.network))
        return Outputs(q, q[:, None])

    @staticmethod
    def policy_outputs(policy: QPolicy, obs: Tensor) -> Tensor:
        return policy.values(policy.network.body.forward(policy.scaling(obs)))

    def policy_divergence(self, teacher: Tensor, student: Tensor, mask: Tensor) -> Tensor:
        own = self.policy.space.categorical(student / CHOICE_TEMPERATURE, mask)
        return own.kl_from(self.policy.space.categorical(teacher / CHOICE_TEMPERATURE, mask))

    def imitated(self, *, policy: bool, critics: bool) -> list[Tensor]:
        """Not the deviations of noisy layers: how much a student explores stays its own."""
        mixer = self.critic.parameters() if critics and self.critic else ()
        return [*(x for name, x in self.policy.named_parameters() if ".deviations." not in name), *mixer]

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
        """With `critics`, the returns of every legal action and the team's Q; without, the greedy choice."""
        shown = shown or batch
        rows = self._rows(batch)
        batch = rows.batch
        if not critics:
            q = self.policy.values(rows.features(self.policy.network))
            loss = self.policy_divergence(teacher.outputs(shown).policy, q, batch.mask)
            return (loss * batch.present).mean(-1).sum()
        fractions = self.policy.head.fractions(len(self.members), self.rng)
        z, team_q = self._outputs_and_team_q(rows, fractions)
        with torch.no_grad():
            teacher_z, teacher_team_q = teacher._outputs_and_team_q(teacher._rows(shown), fractions)
        loss = (self.policy.head.distance(z, teacher_z) * batch.mask).sum(2) / batch.mask.sum(2)
        loss = (loss * batch.present).sum(1)
        if self.critic is not None and team_q is not None and teacher_team_q is not None:
            loss = loss + ((team_q - teacher_team_q).square() * self.critic.largest(batch.present)).sum(1)
        return loss.mean(-1).sum()

    def _outputs_and_team_q(
        self, rows: Steps | Sequences, fractions: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        network = self.policy.network
        batch = rows.batch
        z = network.forward(rows.features(network), fractions)
        if self.critic is None:
            return z, None
        q = _at_action(z, self._taken(batch))[:, :, 0]
        return z, self.critic.forward(q * batch.present, batch.seen, rows.obs, batch.state)


@torch.no_grad()
def lambda_mixed(next_value: Tensor, reward: Tensor, discount: Tensor, trace: Tensor, steps: int) -> Tensor:
    """What Q(λ) discounts (Peng and Williams, 1996): the next value, moved towards the next step's λ-return.

    All are [..., steps x B], step by step. `trace` is λ in a row that exists, and else 0.
    """
    mixed = list(next_value.chunk(steps, -1))
    rewards, discounts, traces = (x.chunk(steps, -1) for x in (reward, discount, trace))
    for t in reversed(range(1, steps)):
        lambda_return = torch.addcmul(rewards[t], discounts[t], mixed[t])
        mixed[t - 1] = torch.lerp(mixed[t - 1], lambda_return, traces[t])
    return torch.cat(mixed, -1)


def _at_action(z: Tensor, action: Tensor) -> Tensor:
    """The outputs of a one-hot action, or their mean under a policy: [P, A, N, B]."""
    return (z * action.unsqueeze(-2)).sum(2)


def _gap(q: Tensor, mask: Tensor, action: Tensor, branches: int) -> Tensor:
    return by_branch(torch.where(mask, q, -1e30), branches).amax(3).sum(2) - (q * action).sum(2)
