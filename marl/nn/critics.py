"""The critics: what each agent's Q values may depend on.

All take the scaled observations [P, A, D, B]; `steering`, the own actions of Box agents, through which a
policy's gradient flows (None in a discrete team); `others`, the actions as other agents see them; and
`present` [P, A, B]. They return q [P, twins, A, K, B] and, if they attend, the squared logits
[P, twins, A, B].
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..settings.learner import ActorCriticSettings
from ..user_parts import is_own
from .attention import attend, attention_weights, average_others
from .history import beside
from .mlp import from_blocks, in_blocks, suits_blocks
from .neighbours import attend_among, lots, nearest, sampled, weights_among
from .network import Network, dense, observing
from .team import Team

# How many twins there are, and how many values each gives for an action, such as quantiles. In q, each of a
# twin's values counts as a twin of its own.
Shape = tuple[int, int]


class Critic(nn.Module):
    raw_observations = False  # whether it takes them unscaled

    def __init__(self, members: int, team: Team, settings: ActorCriticSettings, shape: Shape) -> None:
        super().__init__()
        self.members = members
        self.team = team
        self.settings = settings
        self.twins, self.values_per_action = shape
        self.width = settings.critic_width

    def shared(self) -> list[Network]:
        """The networks that every agent's loss trains."""
        return []

    def located(self, obs: Tensor, raw: Tensor, updates: Tensor) -> Tensor:
        """`obs` as `forward` takes it, given the unscaled observations and each member's count of updates."""
        return obs

    def _mlp(
        self,
        used: Sequence[Tensor],
        sizes: list[int],
        *,
        views: int = 0,
        common: bool = False,
        **options: Any,
    ) -> Network:
        """Its input starts with `views` observations."""
        twins, agents = self.twins, self.team.size
        owner = [slot // agents for slot in range(twins * agents)] if common else self.team.twin_owner(twins)
        inputs = torch.cat(list(used), 1).repeat(twins, 1)
        if views:
            return observing(
                self.members, self.team, self.settings, owner, inputs, sizes, views=views, **options
            )
        return dense(self.members, self.settings, owner, inputs, sizes, replaceable=not common, **options)

    def _head(self, used: Sequence[Tensor], depth: int, views: int = 0) -> Network:
        sizes = [self.width] * depth + [self.values_per_action * max(1, self.team.choices)]
        return self._mlp(used, sizes, views=views, layer_norm=self.settings.layer_norm)

    def _by_twin(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.twins, -1))

    def _q_values(self, outputs: Tensor) -> Tensor:
        """[P, twins x A, values x K, B] as q."""
        q = self._by_twin(outputs)
        if self.values_per_action == 1:
            return q
        return q.unflatten(3, (self.values_per_action, -1)).transpose(2, 3).flatten(1, 2)


class LocalCritic(Critic):
    """Each agent's own observation and action only: independent learners."""

    def __init__(self, members: int, team: Team, settings: ActorCriticSettings, shape: Shape) -> None:
        super().__init__(members, team, settings, shape)
        self.head = self._head([team.observed, team.steered], settings.depth, views=1)

    def forward(
        self, obs: Tensor, steering: Tensor | None, others: Tensor, present: Tensor, *, frozen: bool = False
    ) -> tuple[Tensor, None]:
        return self._q_values(self.head.forward(obs, steering, frozen=frozen)), None


class ConcatCritic(Critic):
    """Everybody's observation and action side by side, as in MADDPG and MASAC."""

    not_self: Tensor

    def __init__(self, members: int, team: Team, settings: ActorCriticSettings, shape: Shape) -> None:
        super().__init__(members, team, settings, shape)
        not_self = ~torch.eye(team.size, dtype=torch.bool)
        self.register_buffer("not_self", not_self[..., None, None].float(), persistent=False)
        self.size = team.spec.obs_size
        self.images = settings.encoder != "none"
        here = torch.ones(1, team.size, 1, dtype=torch.bool)
        everybody = self._side_by_side(team.observed[None, :, : self.size], here).expand(team.size, -1)
        actions = (team.acted * not_self[..., None]).flatten(1)
        # Agents that share weights see their own observation again, in a place that is the same for all.
        # An image would have to be convolved again, so there an id is all that they are told.
        self.again_from = self.size if self.images and settings.agent_ids else 0
        histories = torch.ones(team.size, team.size * team.history_size, dtype=torch.bool)
        used = [everybody, histories, actions]
        if team.shares:
            used.append(team.observed[:, self.again_from :])
        self.head = self._head([*used, team.steered], settings.depth, views=team.size if self.images else 0)

    def _side_by_side(self, obs: Tensor, here: Tensor) -> Tensor:
        """All agents' rows [P, A, n, ...] and presence as [P, rows, ...]. Images must come first."""
        if self.images:
            return torch.cat([obs.flatten(1, 2), here.flatten(1, 2)], 1)
        return torch.cat([obs, here], 2).flatten(1, 2)

    def forward(
        self, obs: Tensor, steering: Tensor | None, others: Tensor, present: Tensor, *, frozen: bool = False
    ) -> tuple[Tensor, None]:
        here = present[:, :, None]
        everybody = self._side_by_side(obs[:, :, : self.size] * here, here)[:, None]
        if self.team.history_size:
            everybody = beside(everybody, (self.team.histories(obs) * here).flatten(1, 2)[:, None])
        own = [((others * here)[:, None] * self.not_self).flatten(2, 3)]
        if self.team.shares:
            own.append(obs[:, :, self.again_from :])
        if steering is not None:
            own.append(steering)
        return self._q_values(self.head.forward(everybody, torch.cat(own, 2), frozen=frozen)), None


class AttentionCritic(Critic):
    """Iqbal and Sha (2019), section 3.2. With `critic: uniform`, all others weigh the same.

    With `neighbours`, the last rows of `obs` decide who those are: each agent's position, or else its lot.
    """

    def __init__(self, members: int, team: Team, settings: ActorCriticSettings, shape: Shape) -> None:
        super().__init__(members, team, settings, shape)
        width = [self.width]
        hidden = torch.ones(team.size, self.width, dtype=torch.bool)
        self.attends = settings.critic == "attention"
        self.neighbours = settings.neighbours_among(team.size)
        self.sender = self._mlp([team.observed, team.acted], width, views=1, activate_last=True)
        self.receiver = self._mlp([team.observed, team.steered], width, views=1, activate_last=True)
        self.value = self._mlp([hidden], width, common=True, activate_last=True)
        if self.attends:
            self.key = self._mlp([hidden], width, common=True, bias=False)
            self.query = self._mlp([hidden], width, common=True, bias=False)
        self.head = self._head([hidden, hidden], settings.depth - 1)

    def shared(self) -> list[Network]:
        return [self.sender, self.value, self.key, self.query] if self.attends else [self.sender, self.value]

    def located(self, obs: Tensor, raw: Tensor, updates: Tensor) -> Tensor:
        if not self.neighbours:
            return obs
        position = [raw[:, :, index : index + 1] for index in self.settings.position]
        return torch.cat([obs, *(position or [lots(updates, self.team.size, obs.shape[3])])], 2)

    def _candidates(self, obs: Tensor, present: Tensor) -> tuple[Tensor, Tensor | None]:
        """Undoes `located`: the observations, and among whom each agent finds its neighbours."""
        if not self.neighbours:
            return obs, None
        size = self.team.observed.shape[1]
        choose = nearest if self.settings.position else sampled
        return obs[:, :, :size].contiguous(), choose(obs[:, :, size:].detach(), present, self.neighbours)

    def forward(
        self, obs: Tensor, steering: Tensor | None, others: Tensor, present: Tensor, *, frozen: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        if self.settings.network or is_own(self.settings.encoder) or not suits_blocks(obs):
            return self._values(obs, steering, others, present, frozen)
        steering = None if steering is None else in_blocks(steering)
        q, squares = self._values(in_blocks(obs), steering, in_blocks(others), in_blocks(present), frozen)
        return from_blocks(q, self.members), None if squares is None else from_blocks(squares, self.members)

    def _values(
        self, obs: Tensor, steering: Tensor | None, others: Tensor, present: Tensor, frozen: bool
    ) -> tuple[Tensor, Tensor | None]:
        obs, candidates = self._candidates(obs, present)
        sent = self.sender.forward(obs, others, frozen=frozen)
        own = self.receiver.forward(obs, steering, frozen=frozen)
        value = self.value.forward(sent, frozen=frozen)
        if self.attends:
            query = self.query.forward(own, frozen=frozen)
            key = self.key.forward(sent, frozen=frozen)
            mix = attend if candidates is None else partial(attend_among, candidates)
            heard, squares = mix(query, key, value, present, self.settings.heads)
            squares = self._by_twin(squares.sum(2))
        else:
            heard, squares = average_others(value, present), None
        return self._q_values(self.head.forward(own, heard, frozen=frozen)), squares

    def attention(self, obs: Tensor, steering: Tensor | None, others: Tensor, present: Tensor) -> Tensor:
        """How much agent i attends to agent j: [P, twins, i, j, heads, B]."""
        obs, candidates = self._candidates(obs, present)
        query = self.query(self.receiver(obs, steering))
        key = self.key(self.sender(obs, others))
        weigh = attention_weights if candidates is None else partial(weights_among, candidates)
        return weigh(query, key, present, self.settings.heads)


CRITICS: dict[str, type[Critic]] = {
    "local": LocalCritic,
    "concat": ConcatCritic,
    "attention": AttentionCritic,
    "uniform": AttentionCritic,
}
