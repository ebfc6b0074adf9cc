"""Measures how far apart the members are, on one batch that plays no part in training."""

from typing import NamedTuple

import numpy as np

from ..marl.algorithms.imitation import Outputs
from ..marl.rng import Rng
from .material import Material, StoredSequences
from .peers import SANE_Q, bounded
from .population import Population

AUDIT_ROWS = 256
AUDIT_SEQUENCES = 32


class Distances(NamedTuple):
    """[i, j] is KL(member i || member j), and the mean squared difference of their Q values."""

    kl: np.ndarray
    q_error: np.ndarray
    sound: np.ndarray  # [P]: False for a member whose last update broke it, which no loss has shown yet

    def diversity(self, members: np.ndarray) -> float:
        """The mean KL over ordered pairs of different sound `members` (a mask)."""
        members = members & self.sound
        count = int(members.sum())
        return float(self.kl[members][:, members].sum() / max(1, count * (count - 1)))


def distances(population: Population, replay: Material, seed: int) -> Distances:
    """The same seed, with the same replay, gives the same batch."""
    size = AUDIT_SEQUENCES if isinstance(replay, StoredSequences) else AUDIT_ROWS
    batch = replay.sample(population.gamma[:1], size, Rng(seed, population.rng.device))
    outputs = population.outputs(batch)
    divergence = population.cohorts[0].divergence  # the same for every cohort
    members = np.argsort(population.order)
    rows = [divergence(batch, Outputs(*own), outputs) for own in zip(*outputs, strict=True)]
    matrices = (np.array([row.tolist() for row in part]) for part in zip(*rows, strict=True))
    kl, q_error = (matrix[members][:, members] for matrix in matrices)
    sound = bounded(outputs.policy, SANE_Q) & bounded(outputs.q, SANE_Q)
    return Distances(kl, q_error, sound.cpu().numpy()[members])
