"""Whether a constant may be taken off a task's rewards, and whether a penalty among them is heavy."""

from typing import Any

import numpy as np

from .vector.arrays import Step

# A penalty is heavy if it is over this many times the ordinary rewards.
HEAVY = 20.0
# A median over this many times what there is to gain above it is a constant that hides the rest.
DOMINANT = 2.0
# How an episode ended, where that is not the step at which all its agents terminated.
TRUNCATED = 0


class Endings:
    """Watches for anything that makes a constant in the rewards matter.

    A constant adds the same to every policy's return as long as all agents act at every step, and episodes
    are either all truncated or all terminated at one and the same step.
    """

    def __init__(self) -> None:
        self.even = True  # False for good once it is not so
        self.ending: int | None = None  # of all episodes so far
        self.age = np.zeros(0, np.int64)  # the steps seen of each copy's episode

    def watch(self, acted: np.ndarray, step: Step, lengths: np.ndarray | None, *, opening: bool) -> None:
        """`lengths` are of the episodes that `step` ends. It is `opening` unless it follows the last one."""
        if not self.even:
            return
        self.age = np.ones(len(acted), np.int64) if opening else self.age + 1
        leaving = step.terminated  # without the rest of their team
        if lengths is not None:
            terminated = step.done & step.terminated.all(1)
            leaving = leaving != terminated[:, None]
            endings = np.where(terminated[step.done], lengths, TRUNCATED)
            if self.ending is None:
                self.ending = int(endings[0])
            self.even = bool((endings == self.ending).all())
            self.age[step.done] = 0
        overdue = self.ending and self.age.max() >= self.ending
        if overdue or np.count_nonzero(acted) < acted.size or np.count_nonzero(leaving):
            self.even = False

    def state_dict(self) -> dict[str, Any]:
        return {"even": self.even, "ending": self.ending, "age": self.age.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.even = state["even"]
        self.ending = state["ending"]
        self.age = state["age"].copy()


def shift_for(median: np.ndarray, highest: np.ndarray, *, even: bool) -> np.ndarray:
    """What to take off the rewards. A median that hides nothing stays: a small cost helps exploration."""
    return np.where(even & (np.abs(median) > DOMINANT * (highest - median)), median, 0.0)


def ordinary_size(median: np.ndarray, highest: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """What there is to gain in a step, or to be paid in a usual one once `shift` is taken off."""
    return np.maximum(highest - median, np.abs(median - shift))


def is_heavy(penalty: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """Whether a reward that lies `penalty` under the median drowns out the others, if there are any."""
    return (ordinary > 0) & (penalty > HEAVY * ordinary)
