"""Windows for agents that pause, or that are paid after they have finished.

An action earns all that its agent is paid until the agent next acts, discounted step by step, as in a
semi-Markov decision process (Sutton, Precup and Singh, 1999). A batch has one next state for the whole team,
so a window goes on until those who acted at its start, and have not finished, act at once again.
"""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...envs.compiling import compile_cached
from ..acting.collection import Chunk
from ..kernels.windows import ACTED, GOES_ON, TERMINATED, TRUNCATED
from .batch import Batch
from .windows import Rows

log = logging.getLogger("covey")

# A further bit of a transition's flags. With TERMINATED, the agent is only presumed to have finished.
PAUSED = 16
# Rewards that reach no action are warned of once there are this many, and they are this share of late ones.
LOST_REWARDS = 20
LOST_SHARE = 0.1

# From slots [P, B] to the batch of their single transitions.
StepsAt = Callable[[Tensor], Batch]


class Absences:
    """Until an agent has paused or been paid late, `seen` is False and the plain windows are right."""

    def __init__(self) -> None:
        self.seen = False
        # A team that learns one value goes on whoever is away, and a sequence's windows have one length.
        self.one_value = False
        self.recurrent = False
        self.linked: np.ndarray | bool = False  # [E, A]: who has acted since the chains were last cut
        self.cut_by = ""
        self.late = 0
        self.lost = 0
        self.warned: set[str] = set()

    def cut_chains(self, key: str) -> None:
        """No window reaches from the transitions so far into those to come, as the setting `key` has it."""
        self.linked = False
        self.cut_by = key

    def note(self, chunk: Chunk) -> None:
        if np.count_nonzero(chunk.acted) == chunk.acted.size:
            self.linked = True
        else:
            self.linked = self.linked | chunk.acted
            self._note_late_rewards((chunk.step.reward != 0) & ~chunk.acted)
        if np.count_nonzero(chunk.step.paused):
            self.seen = True
            if self.recurrent:
                self._warn_once(
                    "learner.lstm: an agent that pauses loses its memory, and its future is valued from its "
                    "observation as it left; without lstm, it is valued from the one that it comes back to"
                )

    def _note_late_rewards(self, late: np.ndarray) -> None:
        if late.any():
            self.seen = True
            self.late += int(late.sum())
            self.lost += int((late & ~self.linked).sum())
            if self.lost >= max(LOST_REWARDS, LOST_SHARE * self.late):
                self._warn_once(
                    f"{self.cut_by}: over {LOST_SHARE:.0%} of the rewards paid to absent agents come too "
                    "late to be credited to their last actions; raise it well above the steps that they wait"
                )

    def ends(self, rows: Rows, first: np.ndarray, n_step: int) -> np.ndarray:
        """The last slots of the windows that start in the slots `first` [P, B]."""
        return self._windows(rows, first, np.ones(len(first), np.float32), n_step)[0]

    def mend(
        self, batch: Batch, rows: Rows, first: Tensor, gamma: Tensor, n_step: int, steps_at: StepsAt
    ) -> Batch:
        """`batch` holds the plain windows that start at `first` [P, B]."""
        slots = first.cpu().numpy() % len(rows.flags)
        windows = self._windows(rows, slots, gamma.cpu().numpy(), n_step)
        last, reward, discount = (torch.from_numpy(array).to(first.device) for array in windows)
        if self.one_value:
            return batch._replace(reward=reward)
        end = steps_at(last)
        return batch._replace(
            reward=reward,
            discount=discount,
            next_obs=end.next_obs,
            next_mask=end.next_mask,
            next_present=torch.where(discount > 0, 1.0, end.next_present),
            next_state=end.next_state,
        )

    def _windows(
        self, rows: Rows, first: np.ndarray, gamma: np.ndarray, n_step: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their last slots [P, B], and rewards and discounts [P, A, B]."""
        last = np.empty_like(first)
        reward, discount = np.zeros((2, len(first), rows.flags.shape[1], first.shape[1]), np.float32)
        waits = not (self.one_value or self.recurrent)
        chains = (rows.flags, rows.successor, rows.reward, rows.reward_scaling)
        _cut(*chains, first, gamma, n_step, waits, last, reward, discount)
        return last, reward, discount

    def _warn_once(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            log.warning(message)


@compile_cached
def _cut(
    flags: np.ndarray,
    successor: np.ndarray,
    reward: np.ndarray,
    scaling: np.ndarray,
    first: np.ndarray,
    gamma: np.ndarray,
    n_step: int,
    waits: bool,
    out_last: np.ndarray,
    out_reward: np.ndarray,
    out_discount: np.ndarray,
) -> None:
    for p in range(first.shape[0]):
        for b in range(first.shape[1]):
            start = first[p, b]
            out_last[p, b], length = _end(flags, successor, start, n_step, waits)
            for a in range(flags.shape[1]):
                if flags[start, a] & ACTED:
                    earned = _earn(flags, successor, reward, scaling, start, a, length, gamma[p])
                    out_reward[p, a, b], out_discount[p, a, b] = earned


@compile_cached
def _end(flags: np.ndarray, successor: np.ndarray, start: int, n_step: int, waits: bool) -> tuple[int, int]:
    """A window's last slot and its length."""
    row = start
    length = 1
    wanted = n_step
    while successor[row] >= 0:
        for a in range(flags.shape[1]):
            own = flags[start, a] & ACTED > 0
            if flags[row, a] & TRUNCATED and (own or length < n_step):  # its last observation is here alone
                return row, length
            if waits and own and length == wanted and flags[row, a] & PAUSED:
                wanted += _steps_until_back(flags, successor, row, a)
        if length >= wanted:
            break
        row = successor[row] % len(flags)
        length += 1
    return row, length


@compile_cached
def _steps_until_back(flags: np.ndarray, successor: np.ndarray, row: int, agent: int) -> int:
    """0 for a paused agent that is not known to come back."""
    steps = 0
    while flags[row, agent] & PAUSED and successor[row] >= 0:
        row = successor[row] % len(flags)
        steps += 1
    return steps if flags[row, agent] & GOES_ON else 0


@compile_cached
def _earn(
    flags: np.ndarray,
    successor: np.ndarray,
    reward: np.ndarray,
    scaling: np.ndarray,
    row: int,
    agent: int,
    length: int,
    gamma: float,
) -> tuple[float, float]:
    """An agent's discounted reward over `length` steps and any absence after them, and its next discount."""
    total = 0.0
    weight = 1.0
    discount = 0.0
    shifts = 0.0  # the weight of the steps of its life, in which rewards are shifted
    away = 0.0  # and of those of a pause that may prove to be no part of it
    presumed_finished = False
    finished = False
    while True:
        flag = flags[row, agent]
        if finished and flag & ACTED:  # a new life
            break
        total += weight * reward[row, agent]
        away += weight
        weight *= gamma
        length -= 1
        if not finished:
            if flag & (ACTED | GOES_ON):
                shifts += away
                away = 0.0
            presumed_finished = flag & PAUSED > 0 and (presumed_finished or flag & TERMINATED > 0)
            finished = flag & TRUNCATED > 0 or flag & (PAUSED | GOES_ON) == 0
            discount = weight if flag & (PAUSED | GOES_ON) and not presumed_finished else 0.0
            if flag & GOES_ON and not finished and length <= 0:
                break
        if successor[row] < 0:
            break
        row = successor[row] % len(flags)
    return (total - shifts * scaling[0, agent]) * scaling[1, agent], discount
