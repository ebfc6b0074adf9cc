"""The shift and scale with which the replay hands out rewards: one class for each `learner.reward_scaling`.

`docs/rewards.md` has the reasons and the measurements.
"""

import logging
from typing import Any

import numpy as np

from ..envs.compiling import compile_cached
from ..envs.rewards import HEAVY, Endings, is_heavy, ordinary_size, shift_for
from .acting.collection import Chunk
from .nn.team import Team
from .replay.buffer import ReplayBuffer
from .settings import LearnerSettings
from .statistics import LARGEST_REWARD, Moments

log = logging.getLogger("covey")

# A heavy penalty may be scaled to this, so that the rewards beside it stay above a network's noise.
LARGEST_PENALTY = 100.0
# A team's Q tells whose fault a penalty was only once the networks' outputs have grown to its size.
LARGEST_TEAM_PENALTY = 25.0
# The median is fixed once it rests on this many rewards. A shift that moved would move all values with it.
MEDIAN_SAMPLE = 500


class RewardScaling:
    """`none`, and what the others have in common."""

    def __init__(self, replay: ReplayBuffer, settings: LearnerSettings, *, on_policy: bool) -> None:
        self.replay = replay
        self.on_policy = on_policy
        # Agents that share weights or a reward are scaled alike.
        everybody = [range(replay.spec.num_agents)]
        groups = everybody if settings.shares_reward else Team(replay.spec, settings.share_weights).groups
        self.moments = Moments(groups, 1)

    def watch(self, chunk: Chunk) -> None:
        """Is shown every step."""

    def outgrown(self, chunk: Chunk) -> bool:
        """Whether nothing may be learned from `chunk` until the scaling has been refreshed."""
        return False

    def stretch(self, chunk: Chunk) -> None:
        """Makes the scaling fit a `chunk` that has outgrown it, ahead of its `refresh`."""

    def refresh(self, rewards: np.ndarray, paid: np.ndarray, weight: float) -> None:
        """Takes in new rewards [rows, A], where `paid`. Each row stands for `weight` steps."""

    def state_dict(self) -> dict[str, Any]:
        return self.moments.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.moments.load_state_dict(state)


class Standardized(RewardScaling):
    """To mean 0 and variance 1, as Iqbal and Sha (2019) do."""

    def refresh(self, rewards: np.ndarray, paid: np.ndarray, weight: float) -> None:
        self.moments.add(rewards[..., None], paid, weight=weight)
        self.replay.reward_scaling[:] = np.stack(self.moments.standardising())[..., 0]


class Scaled(RewardScaling):
    """To mean square 1, without a shift."""

    def outgrown(self, chunk: Chunk) -> bool:
        return np.abs(chunk.step.reward * self.replay.reward_scaling[1]).max() > 2 * LARGEST_REWARD

    def stretch(self, chunk: Chunk) -> None:
        self.moments.reach(chunk.step.reward[..., None])
        self._apply()

    def refresh(self, rewards: np.ndarray, paid: np.ndarray, weight: float) -> None:
        self.moments.add(rewards[..., None], paid, weight=weight)
        self._apply()

    def _apply(self) -> None:
        size = _size(self.moments, 0.0, self.moments.largest[:, 0])
        self.replay.reward_scaling[1] = 1 / np.where(size > 1e-30, size, 1)


class Robust(RewardScaling):
    """As `Scaled`, but a large constant is taken off first, where that cannot change the best policy.

    Beside a heavy penalty it is the ordinary rewards that set the scale, and targets are of one step: an
    n-step return would charge an action with the penalties that exploration ran into after it.
    """

    _ARRAYS = ("median", "sampled", "lowest", "highest")

    def __init__(self, replay: ReplayBuffer, settings: LearnerSettings, *, on_policy: bool) -> None:
        super().__init__(replay, settings, on_policy=on_policy)
        agents = replay.spec.num_agents
        self.n_step = replay.n_step  # as it was asked for
        self.largest_penalty = LARGEST_TEAM_PENALTY if settings.shares_reward else LARGEST_PENALTY
        self.endings = Endings()
        self.median = np.zeros(agents)
        self.sampled = np.zeros(agents, np.int64)  # the rewards that `median` is of
        self.lowest = np.full(agents, np.inf)
        self.highest = np.full(agents, -np.inf)
        self.heavy = np.zeros(agents, bool)

    def watch(self, chunk: Chunk) -> None:
        lengths = chunk.episodes.length if chunk.episodes else None
        self.endings.watch(chunk.acted, chunk.step, lengths, opening=chunk.opening is not None)

    def outgrown(self, chunk: Chunk) -> bool:
        scaling = self.replay.reward_scaling
        if not self.endings.even and np.count_nonzero(scaling[0]):
            return True
        least = -self.largest_penalty if np.count_nonzero(self.heavy) else -LARGEST_REWARD
        return _any_outside(chunk.step.reward, scaling, 2.0 * least, 2.0 * LARGEST_REWARD)

    def stretch(self, chunk: Chunk) -> None:
        self._widen(chunk.step.reward, chunk.acted | (chunk.step.reward != 0))
        self._apply()

    def refresh(self, rewards: np.ndarray, paid: np.ndarray, weight: float) -> None:
        self.moments.add(rewards[..., None], paid, weight=weight)
        self._widen(rewards, paid)
        for group in self.moments.groups:
            own = rewards[:, group][paid[:, group]]
            if self.sampled[group[0]] < min(len(own), MEDIAN_SAMPLE):
                self.median[group] = np.quantile(own, 0.5, method="higher")
                self.sampled[group] = len(own)
        self._apply()

    def _widen(self, rewards: np.ndarray, paid: np.ndarray) -> None:
        for group in self.moments.groups:
            own = rewards[:, group][paid[:, group]].astype(np.float64)
            self.lowest[group] = own.min(initial=self.lowest[group].min())
            self.highest[group] = own.max(initial=self.highest[group].max())

    def _apply(self) -> None:
        shift = shift_for(self.median, self.highest, even=self.endings.even)
        if not self.on_policy:
            # While a cost is all there is, it makes untried actions look best, as in MountainCar.
            shift[(self.lowest == self.highest) & (self.median < 0)] = 0
        largest = np.maximum(self.highest - shift, shift - self.lowest).clip(min=0)
        ordinary = ordinary_size(self.median, self.highest, shift)
        heavy = is_heavy(self.median - self.lowest, ordinary)
        size = np.where(
            heavy, np.maximum(ordinary, largest / self.largest_penalty), _size(self.moments, shift, largest)
        )
        # The scale is 0 until there is a reward to measure it by, so that it never depends on the unit.
        self.replay.reward_scaling[:] = shift, 1 / np.where(largest > 1e-30, size, np.inf)
        if heavy.any() and self.replay.n_step > 1:
            log.warning(
                f"a reward of {self.lowest[heavy].min():.4g} is a penalty over {HEAVY:g} times the ordinary "
                f"rewards, so targets are of 1 step and not of replay.n_step={self.n_step}; "
                "learner.reward_scaling=scale keeps them"
            )
        self._set_heavy(heavy)

    def _set_heavy(self, heavy: np.ndarray) -> None:
        self.heavy[:] = heavy
        self.replay.n_step = 1 if heavy.any() else self.n_step

    def state_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).copy() for name in (*self._ARRAYS, "heavy")}
        return super().state_dict() | arrays | {"endings": self.endings.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "endings" not in state:  # `init_from` a run whose values were learned without this shift
            self.endings.even = False
            return
        self.endings.load_state_dict(state["endings"])
        for name in self._ARRAYS:
            getattr(self, name)[:] = state[name]
        self._set_heavy(state["heavy"])


@compile_cached
def _any_outside(rewards: np.ndarray, scaling: np.ndarray, least: float, most: float) -> bool:
    """Whether a reward [E, A] is scaled to beyond these bounds, or needs a scale that is still 0."""
    for copy in range(rewards.shape[0]):
        for agent in range(rewards.shape[1]):
            centred = rewards[copy, agent] - scaling[0, agent]
            scale = scaling[1, agent]
            if centred * scale < least or centred * scale > most or (scale == 0 and centred != 0):
                return True
    return False


def _size(moments: Moments, shift: np.ndarray | float, largest: np.ndarray) -> np.ndarray:
    """The root mean square of each agent's shifted rewards, unless the `largest` needs more."""
    square = moments.variance[:, 0] + (moments.mean[:, 0] - shift) ** 2
    return np.maximum(np.sqrt(square), largest / LARGEST_REWARD)


REWARD_SCALINGS: dict[str, type[RewardScaling]] = {
    "robust": Robust,
    "scale": Scaled,
    "standardize": Standardized,
    "none": RewardScaling,
}
