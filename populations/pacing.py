"""Lets cohorts differ in how often they update, and on how many rows."""

from typing import Any

import numpy as np

from ..marl.settings import LearnerSettings


class Pacing:
    """The sampler cuts batches for the `fastest` settings, and each cohort takes its share of them."""

    def __init__(self, fastest: LearnerSettings, size: int) -> None:
        self.fastest = fastest
        self.credit = np.zeros(size)  # by member: the part of an update that it has earned and not made
        self.skipped = np.zeros(size, np.int64)
        self.skipped_when_read = np.zeros(size, np.int64)

    def takes_part(self, members: list[int], settings: LearnerSettings) -> bool:
        """Asked once for each batch and cohort."""
        self.credit[members] += settings.update_rate / self.fastest.update_rate
        due = bool(self.credit[members[0]] > 1 - 1e-9)
        if due:
            self.credit[members] -= 1
        else:
            self.skipped[members] += 1
        return due

    def rows(self, settings: LearnerSettings) -> slice:
        return slice(settings.batch_size if settings.batch_size < self.fastest.batch_size else None)

    def read_skipped(self) -> np.ndarray:
        """By member, since the last call."""
        recent = self.skipped - self.skipped_when_read
        self.skipped_when_read[:] = self.skipped
        return recent

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).copy() for name in ("credit", "skipped", "skipped_when_read")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in state.items():
            getattr(self, name)[:] = array
