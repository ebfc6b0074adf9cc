"""What a user's own transfer method is handed. Its public attributes are documented, and stay."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..marl.algorithms.unrolling import learned_rows
from ..marl.rng import Rng
from . import transfer
from .material import Material
from .population import Population
from .settings import TransferSettings


class Means(NamedTuple):
    population: Population
    replay: Material
    settings: TransferSettings
    rng: Rng
    former: transfer.Former | None = None


class Transitions(NamedTuple):
    """Rows of the replay, each [B, agents, ...]. Rewards are scaled, and summed over `replay.n_step`."""

    observations: Tensor
    actions: Tensor
    mask: Tensor
    present: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor


class Outcome(NamedTuple):
    updates: int
    taught: list[int]  # the students whose weights have changed
    retuned: list[str]  # the keys that were set for anybody


class Lesson:
    """One transfer: `teacher`, `students`, everybody's `scores`, the `step`, and a seeded `rng`."""

    def __init__(
        self,
        teacher: int,
        students: Sequence[int],
        scores: np.ndarray,
        step: int,
        rng: np.random.Generator,
        _means: tuple[Any, ...],
    ) -> None:
        self.teacher = teacher
        self.students = list(students)
        self.scores = scores.tolist()
        self.step = step
        self.rng = rng
        self._means = Means(*_means)
        self._population = self._means.population
        self._allowed = set(students)
        # A student's weights when its targets were last known to suit them, once it has handed them out.
        self._lent: dict[int, dict[str, Tensor]] = {}
        self._taught: set[int] = set()
        self._retuned: dict[str, None] = {}
        self._updates = 0

    def weights(self, member: int) -> dict[str, Tensor]:
        """The member's networks by name, `policy...` or `critic...`. A student's may be changed in place."""
        if member not in self._allowed:
            return self._copied(member)
        if member not in self._lent:
            self._lent[member] = self._copied(member)
        return self._views(member)

    def settings(self, member: int) -> dict[str, Any]:
        """The member's present `learner` section, and its `n_step`, which is None if it has the replay's."""
        return self._population.values(member)

    def retune(self, student: int, **settings: Any) -> None:
        """Give a student other settings, as in `retune(1, lr=1e-4)`."""
        self._population.change(self._student(student), settings)
        self._retuned |= dict.fromkeys(settings)

    def batch(self, size: int | None = None) -> Transitions:
        """Random rows of the replay, by default `transfer.batch_size`, with the teacher's gamma."""
        population, replay, plan, rng, _ = self._means
        cohort, row = population.place(self.teacher)
        drawn = replay.sample(cohort.gamma[row : row + 1], size or plan.batch_size, rng)
        rows = learned_rows(drawn, cohort.members[row]).map(lambda x: x[0].movedim(-1, 0))
        return Transitions(
            rows.obs, rows.action, rows.mask, rows.present, rows.reward, rows.discount, rows.next_obs
        )

    def distill(self, students: Sequence[int] | None = None) -> None:
        """Distil the teacher into these students, or all, as `population.transfer` says."""
        chosen = [self._student(member) for member in (self.students if students is None else students)]
        population, replay, plan, rng, former = self._means
        if reason := population.settings(self.teacher).why_not_distilled():
            raise ValueError(f"{reason}; use copy")
        self._updates += transfer.distill(population, self.teacher, chosen, replay, plan, rng, former)
        self._taught.update(chosen)

    def copy(self, student: int) -> None:
        """Make a student of the teacher's shape a copy of it."""
        self._population.copy(self.teacher, self._student(student))
        self._taught.add(student)
        if student in self._lent:
            self._lent[student] = self._copied(student)

    def _student(self, member: int) -> int:
        if member not in self._allowed:
            raise ValueError(f"member {member} is not one of the students, {sorted(self._allowed)}")
        return member

    def _views(self, member: int) -> dict[str, Tensor]:
        cohort, row = self._population.place(member)
        return {name: x.detach()[row] for name, x in cohort.named_parameters() if x.requires_grad}

    def _copied(self, member: int) -> dict[str, Tensor]:
        return {name: x.clone() for name, x in self._views(member).items()}


def finish(lesson: Lesson) -> Outcome:
    """Lets the target networks follow the weights that were edited, and no others."""
    for member, before in lesson._lent.items():
        cohort, row = lesson._population.place(member)
        edited = [name for name, x in lesson._views(member).items() if not torch.equal(x, before[name])]
        for part in {name.partition(".")[0] for name in edited}:
            cohort.synchronise_targets(row, part)
            lesson._taught.add(member)
    return Outcome(lesson._updates, sorted(lesson._taught), list(lesson._retuned))
