"""A stack of policies with their observation scaling: all that acting needs."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...envs.spaces.spec import Spec
from ..recording.tape import Tapes
from ..rng import Rng
from ..settings import LearnerSettings
from ..settings.learner import ActorCriticSettings
from ..settings.soft import SoftSettings
from .action_space import ActionSpace, Distribution
from .defaults import stock_defaults
from .history import History, beside
from .network import Network, observing
from .scaling import ObservationScaling
from .team import Team


class Policy(nn.Module):
    """A subclass adds its networks and `choose`. Without noise it is greedy, and it always obeys the mask."""

    # Whether it explores at a rate that it is given, and not by its own distribution.
    explores = False

    @stock_defaults()
    def __init__(self, spec: Spec, settings: LearnerSettings, members: int = 1) -> None:
        super().__init__()
        self.team = Team.of(spec, settings)
        self.members = members
        self.space = ActionSpace(self.team)
        self.tapes = Tapes()
        self.scaling = ObservationScaling(members, self.team, spec.obs_size, settings)
        self.last_exploration = settings.exploration_at(2**62)
        self.history = History(members, self.team, settings) if settings.history_size else None
        # Each agent carries `memory_size` numbers from step to step, which start an episode at zero: if it
        # is `recurrent`, its LSTM's output and cell and its previous action; then any for exploration.
        self.recurrent = settings.lstm
        self.memory_parts = [settings.hidden, settings.hidden, self.team.acted.shape[1]]
        self.memory_size = sum(self.memory_parts) if self.recurrent else 0

    def _output_network(self, settings: ActorCriticSettings) -> Network:
        """An actor's: from each agent's observation to the outputs that `space` reads."""
        team = self.team
        sizes = [settings.hidden] * settings.depth + [self.space.outputs]
        scale = settings.policy_output_scale
        return observing(self.members, team, settings, team.owner, team.observed, sizes, last_scale=scale)

    def choose(
        self, inputs: Tensor, mask: Tensor, rng: Rng | None, memory: Tensor | None, rate: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """inputs [P, A, features, E], mask [A, K, E], memory [A, M, E] and the rate of exploration [E], to
        actions [P, A, W, E] and the next memory [P, A, M, E].

        `memory` is the part that no `history` takes, if there is any and it matters; `rate` is given if it
        `explores` and there is noise. A member that has just diverged must still act legally.
        """
        raise NotImplementedError

    def forward(
        self,
        obs: Tensor,
        mask: Tensor,
        rng: Rng | None = None,
        memory: Tensor | None = None,
        rate: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`choose`, from unscaled obs [E, A, D], and with the copies before the agents throughout."""
        inputs = self.scaling(obs.permute(1, 2, 0))
        memory = None if memory is None else memory.permute(1, 2, 0)
        choose = self.choose if self.history is None else self._choose_with_history
        actions, memory = choose(inputs, mask.permute(1, 2, 0), rng, memory, rate)
        return actions.permute(0, 3, 1, 2), None if memory is None else memory.permute(0, 3, 1, 2)

    def _choose_with_history(
        self, inputs: Tensor, mask: Tensor, rng: Rng | None, memory: Tensor | None, rate: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert self.history is not None and memory is not None
        parts = [*self.memory_parts, self.memory_size - sum(self.memory_parts)]
        output, cell, previous, own = memory.expand(self.members, -1, -1, -1).split(parts, 2)
        state = self.history.forward(inputs, previous, (output, cell))
        actions, moved = self.choose(beside(inputs, state[0]), mask, rng, own if parts[-1] else None, rate)
        return actions, torch.cat([*state, self.space.vector(actions), own if moved is None else moved], 2)

    def act(
        self,
        obs: np.ndarray,
        mask: np.ndarray,
        rng: Rng | None = None,
        memory: np.ndarray | None = None,
        rate: float | None = None,
        members: np.ndarray | int = 0,
    ) -> np.ndarray:
        """All members' actions [P, E, A, W]. `memory` [E, A, M] moves on in place, as each copy's own one of
        `members` has it. `rate` is by default the one at which training ends."""
        remembers = self.recurrent or (self.memory_size and rng is not None)
        assert memory is not None or not remembers, "this policy needs its memory; use a Player"
        rate = self.last_exploration if rate is None else rate
        rates = np.full(len(obs), rate, np.float32) if self.explores and rng is not None else None
        inputs = [obs, mask, memory if remembers else None, rates]
        if not (mean := self.scaling.mean).is_cpu:
            inputs = [None if x is None else torch.from_numpy(x).to(mean.device) for x in inputs]
        actions, remembered = self.tapes.call(partial(self._act, rng), inputs, rng)
        if memory is not None and remembers:
            memory[:] = remembered.cpu().numpy()[members, np.arange(len(obs))]
        return actions.cpu().numpy().copy()

    @torch.no_grad()
    def _act(
        self, rng: Rng | None, obs: Tensor, mask: Tensor, memory: Tensor | None, rate: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return self.forward(obs, mask, rng, memory, rate)


class Player:
    """The first member of a policy, with its memory of the episodes in `copies` environments."""

    def __init__(self, policy: Policy, copies: int, rng: Rng | None = None) -> None:
        self.policy = policy
        self.rng = rng
        self.memory = np.zeros((copies, policy.team.size, policy.memory_size), np.float32)

    def forget(self, copies: np.ndarray | slice = slice(None)) -> None:
        self.memory[copies] = 0

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray) -> np.ndarray:
        actions = self.policy.act(obs, mask, self.rng, self.memory)[0]
        if self.policy.memory_size:
            self.memory[~alive] = 0
        return actions


def tamed(outputs: Tensor) -> Tensor:
    """So that a member that has just diverged still acts legally, until its next loss gives it away."""
    return outputs.nan_to_num(0.0).clamp(-1e8, 1e8)


class StochasticPolicy(Policy):
    """Draws from a categorical distribution or a squashed Gaussian."""

    @stock_defaults()
    def __init__(self, spec: Spec, settings: SoftSettings, members: int = 1) -> None:
        super().__init__(spec, settings, members)
        self.network = self._output_network(settings)

    def distribution(self, inputs: Tensor, mask: Tensor) -> Distribution:
        """inputs: [P, A, features, B], from `scaling`."""
        return self.space.distribution(self.network(inputs), mask)

    def choose(
        self, inputs: Tensor, mask: Tensor, rng: Rng | None, memory: Tensor | None, rate: Tensor | None
    ) -> tuple[Tensor, None]:
        return self.space.distribution(tamed(self.network(inputs)), mask).choose(rng), None
