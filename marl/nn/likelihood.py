"""A policy that can say exactly how likely a stored action is, as a policy gradient needs."""

import math

import torch
from torch import Tensor, nn

from ...envs.spaces.spec import Spec
from ..rng import Rng
from ..settings.on_policy import OnPolicySettings
from .defaults import stock_defaults
from .distributions import Categorical, SquashedGaussian
from .network import observing
from .policy import Policy, tamed

LOG_STD_RANGE = (-5.0, 1.0)
# In deviations. Much further out, the gradient of a tail's logarithm overflows in float32.
FURTHEST_TAIL = 100.0
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class ClippedGaussian:
    """A diagonal Gaussian whose draws are clipped to [-1, 1], so that each bound has its whole tail's mass
    (Fujita and Maeda, 2018). mean: [P, A, n, B]. log_std: [P, A, n, 1]. `used` [A, n, 1] is 0 on padding."""

    def __init__(self, mean: Tensor, log_std: Tensor, used: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std
        self.used = used

    def choose(self, rng: Rng | None) -> Tensor:
        if rng is None:
            return self.mean.clamp(-1, 1)
        return torch.addcmul(self.mean, tamed(self.log_std.exp()), rng.normal(self.mean.shape)).clamp(-1, 1)

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        density = -0.5 * z.square() - (self.log_std + LOG_ROOT_TWO_PI)
        tail = torch.special.log_ndtr((-action * z).clamp(-FURTHEST_TAIL, FURTHEST_TAIL))
        return (torch.where(action.abs() < 1, density, tail) * self.used).sum(-2)

    def entropy(self) -> Tensor:
        """Before clipping: [P, A, 1]."""
        return ((self.log_std + (0.5 + LOG_ROOT_TWO_PI)) * self.used).sum(-2)


class LikelihoodPolicy(Policy):
    """Draws from a categorical distribution, or from a clipped Gaussian whose deviation is learned but is the
    same in every state."""

    membership: Tensor

    @stock_defaults()
    def __init__(self, spec: Spec, settings: OnPolicySettings, members: int = 1) -> None:
        super().__init__(spec, settings, members)
        team = self.team
        self.initial_std = settings.initial_std
        sizes = [settings.hidden] * settings.depth + [team.acted.shape[1]]
        # Small outputs at first, so that every state starts with the same wide choice.
        self.network = observing(members, team, settings, team.owner, team.observed, sizes, last_scale=0.01)
        if team.box_size:
            self.log_std = nn.Parameter(torch.zeros(members, len(team.groups), team.box_size))
            self.register_buffer("membership", torch.eye(len(team.groups))[team.owner], persistent=False)

    @torch.no_grad()
    def initialise(self, member: int, generator: torch.Generator) -> None:
        if self.team.box_size:
            self.log_std[member] = math.log(self.initial_std)

    def bound_deviation(self) -> None:
        """After a step. A clamp inside the loss would leave a deviation at its limit without a gradient."""
        if self.team.box_size:
            self.log_std.detach().clamp_(*LOG_STD_RANGE)

    def choose(
        self, inputs: Tensor, mask: Tensor, rng: Rng | None, memory: Tensor | None, rate: Tensor | None
    ) -> tuple[Tensor, None]:
        chosen = [part.choose(rng) for part in self._parts(tamed(self.network(inputs)), mask) if part]
        return chosen[0] if len(chosen) == 1 else self.space.stored(*chosen), None

    def evaluate_actions(self, inputs: Tensor, mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability [P, A, B] of actions given as vectors, and the entropy, which broadcasts."""
        return self.evaluate_outputs(self.network(inputs), mask, action)

    def evaluate_outputs(self, outputs: Tensor, mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The same, given the outputs of `network`."""
        categorical, gaussian = self._parts(outputs, mask)
        found = []
        if categorical:
            found.append((self.space.taken(categorical.log_probs, action), categorical.entropy(None)))
        if gaussian:
            found.append((gaussian.log_prob(self.space.amounts(action)), gaussian.entropy()))
        if len(found) == 1:
            return found[0]
        log_prob, entropy = (self.space.combined(*pair) for pair in zip(*found, strict=True))
        return log_prob, entropy

    def with_deviations(self, outputs: Tensor) -> Tensor:
        """The outputs of `network`, and below them any log-deviations: all that decides the distribution."""
        if not self.space.box_size:
            return outputs
        log_std = (self.membership @ self.log_std)[..., None]
        return torch.cat([outputs, log_std.expand(-1, -1, -1, outputs.shape[-1])], 2)

    def divergence(self, teacher: Tensor, student: Tensor, mask: Tensor) -> Tensor:
        """KL(teacher || student) between two results of `with_deviations`; of amounts, before clipping."""
        space = self.space

        def gaussian(outputs: Tensor) -> SquashedGaussian:  # whose KL is that of the plain Gaussians
            log_std = outputs[..., -space.box_size :, :]
            return SquashedGaussian(torch.cat([space.amounts(outputs), log_std], -2), space.steered)

        return space.merged(
            space.combined,
            lambda: space.categorical(student, mask).kl_from(space.categorical(teacher, mask)),
            lambda: gaussian(student).kl_from(gaussian(teacher)),
        )

    def _parts(self, outputs: Tensor, mask: Tensor) -> tuple[Categorical | None, ClippedGaussian | None]:
        """A mixed team has both distributions for every agent."""
        space = self.space
        if not space.box_size:
            return space.categorical(outputs, mask), None
        log_std = (self.membership @ self.log_std)[..., None]
        gaussian = ClippedGaussian(space.amounts(outputs), log_std, space.steered)
        return space.categorical(outputs, mask) if space.choices else None, gaussian
