"""From each agent's Q [P, A, B] to the team's [P, 1, B], which rises with each. Absent agents count as 0."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...envs.spaces.spec import Spec
from ..settings.q_learning import QSettings
from .mlp import MLP
from .network import observing
from .team import Team

# The width of QMIX's mixing layer, and of its summary of an image.
MIXING = 32


class Mixer(nn.Module):
    """VDN (Sunehag et al., 2018). It takes the mean and not the sum, as the team's reward does."""

    def __init__(self, members: int, spec: Spec, team: Team, settings: QSettings) -> None:
        super().__init__()

    def forward(self, q: Tensor, present: Tensor, obs: Tensor, state: Tensor | None) -> Tensor:
        """`obs` [P, A, D, B] are scaled, and `state` [P, 1, S, B] is the global one, if there is any."""
        return self.mean(q * present)

    def mean(self, x: Tensor) -> Tensor:
        """Over each team's agents."""
        return x.mean(1, keepdim=True)

    def largest(self, x: Tensor) -> Tensor:
        """Likewise, of numbers that are not negative."""
        return x.amax(1, keepdim=True)


class MonotonicMixer(Mixer):
    """QMIX (Rashid et al., 2018): two layers whose weights a network makes from the state."""

    def __init__(self, members: int, spec: Spec, team: Team, settings: QSettings) -> None:
        super().__init__(members, spec, team, settings)
        self.size = spec.obs_size
        self.summary = None
        seen = team.observed[:, : self.size].flatten()
        if spec.state_size:
            seen = torch.ones(spec.state_size, dtype=torch.bool)
        elif settings.encoder != "none":
            self.summary = observing(
                members, team, settings, team.owner, team.observed, [MIXING], activate_last=True
            )
            seen = torch.ones(team.size * MIXING, dtype=torch.bool)
        used = torch.cat([seen, torch.ones(team.size, dtype=torch.bool)])[None]
        self.parts = [team.size * MIXING, MIXING, MIXING, 1]
        sizes = [settings.hidden, sum(self.parts)]
        self.hyper = MLP(members, [0], used, sizes, slope=settings.slope, layer_norm=settings.layer_norm)

    def forward(self, q: Tensor, present: Tensor, obs: Tensor, state: Tensor | None) -> Tensor:
        if state is None:
            seen = obs[:, :, : self.size] if self.summary is None else self.summary.forward(obs)
            state = (seen * present[:, :, None]).flatten(1, 2)[:, None]
        first, bias, second, value = self.hyper.forward(state, present[:, None])[:, 0].split(self.parts, 1)
        weighted = first.abs().unflatten(1, (-1, MIXING)) * (q * present)[:, :, None]
        hidden = functional.elu(weighted.mean(1) + bias)
        return (hidden * second.abs()).sum(1, keepdim=True) + value


MIXERS: dict[str, type[Mixer]] = {"vdn": Mixer, "qmix": MonotonicMixer}


class SideMixers(Mixer):
    """A mixer for each of S sides, whose results are [P, S, B]. Each sees the whole state."""

    share: Tensor  # [S, A, 1]: 1 over the side's size, for its own agents

    def __init__(self, members: int, spec: Spec, team: Team, settings: QSettings) -> None:
        super().__init__(members, spec, team, settings)
        sides = spec.learning_sides.values()
        self.mixers = nn.ModuleList(MIXERS[settings.mixer](members, spec, team, settings) for _ in sides)
        share = torch.zeros(len(sides), team.size, 1)
        for side, agents in enumerate(sides):
            share[side, agents] = 1 / len(agents)
        self.register_buffer("share", share, persistent=False)

    def forward(self, q: Tensor, present: Tensor, obs: Tensor, state: Tensor | None) -> Tensor:
        weights = self.share * q.shape[1]  # since each mixer takes the mean over all agents
        mixed = [mix(q * own, present, obs, state) for mix, own in zip(self.mixers, weights, strict=True)]
        return torch.cat(mixed, 1)

    def mean(self, x: Tensor) -> Tensor:
        return (x[:, None] * self.share).sum(2)

    def largest(self, x: Tensor) -> Tensor:
        return (x[:, None] * self.share.sign()).amax(2)


def make_mixer(members: int, spec: Spec, team: Team, settings: QSettings) -> Mixer:
    return (SideMixers if spec.sides else MIXERS[settings.mixer])(members, spec, team, settings)
