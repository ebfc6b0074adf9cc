"""Statistics of agents that a network cannot tell apart.

Without ids, one network serves a role and does not know whose input it has. Whatever gives its outputs their
meaning, such as the units of a value or a temperature, must then be the same for the whole role.
"""

import torch
from torch import Tensor, nn

from .scaling import moments
from .team import Team


class RoleMeans(nn.Module):
    """Where agents have ids or weights of their own, each is a role by itself."""

    membership: Tensor | None  # [roles, A]

    def __init__(self, team: Team) -> None:
        super().__init__()
        membership = None
        if team.shares and team.any_size:
            membership = (torch.arange(len(team.groups))[:, None] == torch.tensor(team.owner)).float()
        self.register_buffer("membership", membership, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """For each agent, the mean of x [P, A, 1] over its role."""
        if self.membership is None:
            return x
        means = (x[:, None, :, 0] * self.membership).sum(2, keepdim=True) / self.membership.sum(1)[:, None]
        return (means * self.membership).sum(1)[..., None]

    def moments(self, x: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `moments`, over all rows of each agent's role. The count is that of its average agent."""
        if self.membership is None:
            return moments(x, present)
        count = self.forward(present.sum(-1, keepdim=True))
        share = present / count.clamp(min=1e-9)
        mean = self.forward((x * share).sum(-1, keepdim=True))
        return count, mean, self.forward(((x - mean).square() * share).sum(-1, keepdim=True))
