"""Measures how far apart the members are, and how well each critic fits, on batches that train nothing."""

from typing import NamedTuple

import numpy as np

from ..marl.algorithms.imitation import Outputs
from ..marl.replay.member_memories import remembered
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
    batch = replay.sample(population.gamma[:1], _size(replay), Rng(seed, population.rng.device))
    outputs = population.outputs(batch)
    divergence = population.cohorts[0].divergence  # the same for every cohort
    members = np.argsort(population.order)
    rows = [divergence(batch, Outputs(*own), outputs) for own in zip(*outputs, strict=True)]
    matrices = (np.array([row.tolist() for row in part]) for part in zip(*rows, strict=True))
    kl, q_error = (matrix[members][:, members] for matrix in matrices)
    sound = bounded(outputs.policy, SANE_Q) & bounded(outputs.q, SANE_Q)
    return Distances(kl, q_error, sound.cpu().numpy()[members])


def td_errors(population: Population, replay: Material, seed: int) -> np.ndarray | None:
    """Each member's mean absolute error against its own targets, which needs no teacher to mean something.

    None where there are no Q values, or they are learned only from sequences that `replay` does not hold.
    """
    settings = population.settings(0)
    if not population.cohorts[0].HAS_Q or settings.takes_sequences != isinstance(replay, StoredSequences):
        return None
    batch = replay.sample(population.gamma, _size(replay), Rng(seed, population.rng.device))
    generator = population.rng.generator  # targets draw actions, and training must not notice
    state = generator.get_state()
    generator.manual_seed(seed)
    errors = population.errors(remembered(batch, population.order, population.size))
    generator.set_state(state)
    return errors.mean(1).cpu().numpy()[np.argsort(population.order)]


def _size(replay: Material) -> int:
    return AUDIT_SEQUENCES if isinstance(replay, StoredSequences) else AUDIT_ROWS
