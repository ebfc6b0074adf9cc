"""A team's sizes as the networks need them: who shares weights, and which inputs are padding."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ...envs.spaces.spec import Spec
from ..settings import LearnerSettings


class Team:
    def __init__(
        self, spec: Spec, share_weights: bool, history_size: int = 0, agent_ids: bool = True
    ) -> None:
        agents = spec.agents
        self.spec = spec
        self.size = spec.num_agents
        self.history_size = history_size
        self.choices = spec.choices
        self.box_size = max(agent.action_size for agent in agents)
        self.groups = list(spec.roles.values()) if share_weights else [(i,) for i in range(self.size)]
        self.shares = len(self.groups) < self.size
        self.share_weights = share_weights
        self.any_size = share_weights and not agent_ids  # whether its policies fit roles of any size
        # With ids, agents that share weights are told apart by a one-hot of their place in the role.
        self.owner = [0] * self.size
        largest = max(map(len, self.groups)) if agent_ids else 1
        self.identity = torch.zeros(self.size, largest if largest > 1 else 0)
        named = [0] * self.size
        for index, group in enumerate(self.groups):
            for place, agent in enumerate(group):
                self.owner[agent] = index
                if len(group) > 1 and agent_ids:
                    self.identity[agent, place] = 1
                    named[agent] = len(group)
        # Each is [A, features], True where the agent has that feature.
        self.sensed = torch.cat([_first([agent.obs_size for agent in agents]), _first(named)], 1)
        self.observed = torch.cat([self.sensed, _first([history_size] * self.size)], 1)
        self.steered = _first([agent.action_size for agent in agents])
        self.acted = _first([agent.choices or agent.action_size for agent in agents])
        if spec.composite:
            self.acted = torch.cat([torch.tensor(spec.full_mask()), self.steered], 1)

    @classmethod
    def of(cls, spec: Spec, settings: LearnerSettings) -> Self:
        return cls(spec, settings.share_weights, settings.history_size, settings.agent_ids)

    def histories(self, obs: Tensor) -> Tensor:
        """The rows of `observed` inputs [P, A, features, ...] that come from the LSTM."""
        return obs[:, :, obs.shape[2] - self.history_size :]

    def twin_owner(self, twins: int) -> list[int]:
        return [twin * len(self.groups) + owner for twin in range(twins) for owner in self.owner]


def _first(counts: Sequence[int]) -> Tensor:
    return torch.arange(max(counts)) < torch.tensor(counts)[:, None]
