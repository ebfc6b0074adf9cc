"""The batches on which members are taught and audited."""

from typing import Protocol

from torch import Tensor

from ..marl.replay.batch import Batch
from ..marl.replay.sequences import SequenceSampler
from ..marl.rng import Rng


class Material(Protocol):
    """A `ReplayBuffer`, or `StoredSequences`. Its items are numbered from `oldest` on."""

    @property
    def oldest(self) -> int: ...

    def __len__(self) -> int: ...

    def sample(self, gamma: Tensor, size: int, rng: Rng) -> Batch: ...

    def batch(self, rows: Tensor, gamma: Tensor) -> Batch: ...


class StoredSequences:
    """For recurrent members. All get the same sequences, with everybody's memory: see `remembered`."""

    def __init__(self, sampler: SequenceSampler) -> None:
        self.sampler = sampler

    @property
    def oldest(self) -> int:
        return self.sampler.oldest

    def __len__(self) -> int:
        return self.sampler.starts.stop - self.oldest

    def sample(self, gamma: Tensor, size: int, rng: Rng) -> Batch:
        return self.batch(rng.integers(self.oldest, self.sampler.starts.stop, (1, size)), gamma)

    def batch(self, rows: Tensor, gamma: Tensor) -> Batch:
        return self.sampler.cut(rows[0].cpu().numpy() % self.sampler.starts.capacity, gamma)
