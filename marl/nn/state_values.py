"""Value functions of a state: what each agent's may depend on, and the units in which it is learned.

Each takes the scaled observations [P, A, D, B], `present` [P, A, B] and the global state [P, 1, S, B] or
None, and returns standardised values [P, A, B].
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...envs.spaces.spec import Spec
from ..settings import LearnerSettings
from ..settings.on_policy import OnPolicySettings
from .attention import average_others
from .network import dense, observing
from .role_means import RoleMeans
from .team import Team

# The statistics of returns follow about this many of an agent's latest steps.
MEMORY = 100_000
# In scaled reward. Until a rare reward is found, the returns hardly vary.
LEAST_DEVIATION = 0.1


class StateValue(nn.Module):
    def __init__(
        self, members: int, team: Team, settings: LearnerSettings, used: Sequence[Tensor], views: int = 1
    ) -> None:
        super().__init__()
        inputs = torch.cat(list(used), 1)
        sizes = [settings.hidden] * settings.depth + [1]
        self.network = observing(
            members, team, settings, team.owner, inputs, sizes, views=views, layer_norm=settings.layer_norm
        )


class OwnValue(StateValue):
    """Of the agent's own observation, and of the global state if it has a size."""

    def __init__(self, members: int, team: Team, settings: LearnerSettings, state_size: int) -> None:
        super().__init__(members, team, settings, [team.observed, _all_used(team, state_size)])
        self.sees_state = state_size > 0

    def forward(self, obs: Tensor, present: Tensor, state: Tensor | None) -> Tensor:
        return self.network(obs, state if self.sees_state else None).squeeze(2)


class JoinedValue(StateValue):
    """Of the observations and any histories of all who are present, and of who those are."""

    def __init__(self, members: int, team: Team, settings: LearnerSettings, size: int) -> None:
        everybody = team.observed[:, :size].flatten().expand(team.size, -1)
        # Agents that share weights are told who they are, and see their own observation again in a place that
        # is the same for all, unless it is an image and they have ids.
        again = team.shares and (settings.encoder == "none" or not settings.agent_ids)
        own = slice(0 if again else size, None)
        used = [everybody, _all_used(team, team.size * (1 + team.history_size)), team.observed[:, own]]
        super().__init__(members, team, settings, used, views=team.size)
        self.size = size
        self.own = own
        self.team = team

    def forward(self, obs: Tensor, present: Tensor, state: Tensor | None) -> Tensor:
        views = (obs[:, :, : self.size] * present[:, :, None]).flatten(1, 2)
        histories = (self.team.histories(obs) * present[:, :, None]).flatten(1, 2)
        everybody = torch.cat([views, present, histories], 1)[:, None]
        own = obs[:, :, self.own]
        return self.network(everybody, own if own.shape[2] else None).squeeze(2)


class UniformValue(nn.Module):
    """Of an embedding of the agent's own observation, and the mean of those of the others who are present.

    A deep set (Zaheer et al., 2017): its memory is linear in the agents, and its weights fit any number.
    """

    def __init__(self, members: int, team: Team, settings: LearnerSettings) -> None:
        super().__init__()
        width = settings.hidden
        self.embed = observing(
            members, team, settings, team.owner, team.observed, [width], activate_last=True
        )
        # Without a hidden layer, the others could only add the same to every value.
        sizes = [width] * max(1, settings.depth - 1) + [1]
        both = _all_used(team, 2 * width)
        self.network = dense(members, settings, team.owner, both, sizes, layer_norm=settings.layer_norm)

    def forward(self, obs: Tensor, present: Tensor, state: Tensor | None) -> Tensor:
        own = self.embed(obs)
        return self.network(own, average_others(own, present)).squeeze(2)


def value_function(
    members: int, spec: Spec, team: Team, settings: OnPolicySettings
) -> StateValue | UniformValue:
    if settings.critic == "uniform":
        return UniformValue(members, team, settings)
    if settings.uses_state and not spec.state_size:
        return JoinedValue(members, team, settings, spec.obs_size)
    return OwnValue(members, team, settings, spec.state_size if settings.uses_state else 0)


def _all_used(team: Team, size: int) -> Tensor:
    return torch.ones(team.size, size, dtype=torch.bool)


class ValueScaling(nn.Module):
    """The running mean and variance of each agent's returns, [P, A, 1] (Yu et al., 2022, section 5.1).

    Rewards of size 1 make returns of up to 1 / (1 - gamma), which a new network would take long to reach.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    unit: Tensor  # the rewards' scale, in which the other two are; 0 while there is none

    def __init__(self, members: int, team: Team) -> None:
        super().__init__()
        self.roles = RoleMeans(team)
        for name in ("count", "mean", "variance", "unit"):
            self.register_buffer(name, torch.zeros(members, team.size, 1))

    def initialise(self, member: int, generator: torch.Generator) -> None:
        for tensor in self.buffers(recurse=False):
            tensor[member] = 0

    @property
    def deviation(self) -> Tensor:
        return self.variance.sqrt().clamp(min=LEAST_DEVIATION)

    def restored(self, standardised: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standardised, self.deviation)

    def standardised(self, returns: Tensor) -> Tensor:
        return (returns - self.mean) / self.deviation

    def convert(self, unit: Tensor) -> None:
        """To a new scale of the rewards [A], so that the values go on meaning the same returns."""
        ratio = torch.where(self.unit > 0, unit[:, None] / self.unit, 1)
        self.mean.mul_(ratio)
        self.variance.mul_(ratio.square())
        self.unit.copy_(unit[:, None])

    def add(self, returns: Tensor, present: Tensor) -> None:
        count, mean, variance = self.roles.moments(returns, present)
        share = count / (self.count + count).clamp(min=1)
        shift = mean - self.mean
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)
        self.mean.lerp_(mean, share)
        self.count.add_(count).clamp_(max=MEMORY)
