"""On-policy members learn only from their own play, so each has copies of the environment to itself."""

from typing import Any

import numpy as np

from ..marl.acting.collection import Actor, Chunk, LocalCollector


class SeatedCollector(LocalCollector):
    """Of `size` members, member i plays the copies i, i + size, ..., as `RolloutSampler` expects."""

    def __init__(self, size: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.size = size

    def collect(self, actor: Actor | None, rate: float = 0.0) -> Chunk:
        self.member[:] = np.arange(len(self.member)) % self.size
        return super().collect(actor, rate)
