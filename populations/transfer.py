"""What can be done to students: distil, copy, reinitialise, or update them some more."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..marl.algorithms.learner import Learner
from ..marl.algorithms.optimizer import gradients_of
from ..marl.nn.adam import Adam
from ..marl.recording.tape import Tapes
from ..marl.replay.batch import Batch
from ..marl.replay.buffer import ReplayBuffer
from ..marl.replay.member_memories import remembered
from ..marl.replay.sampler import member_windows
from ..marl.rng import Rng
from ..marl.stacking.stack import is_user_buffer
from .material import Material
from .population import Population
from .settings import TransferSettings

# The lesson of a student with new weights is repeated until one lowers the loss by less than this share of
# the last one's, or this often.
LEAST_GAIN = 0.2
MOST_LESSONS = 10

# The students that have just been reinitialised, each with its state from before, if that was sound.
Former = Mapping[int, Mapping[str, Tensor] | None]


class _Model(NamedTuple):
    """What students imitate: a row of `learner` each, which is a copy of one of `members`."""

    learner: Learner
    members: list[int]
    policy: bool
    critics: bool


def row_numbers(replay: Material, members: int, settings: TransferSettings, rng: Rng) -> Iterator[Tensor]:
    """One transfer's budget: in each epoch, a fixed number of samples or the whole replay, shuffled."""
    for _ in range(settings.epochs):
        if settings.batches == "replay":
            for rows in (rng.permutation(len(replay)) + replay.oldest).split(settings.batch_size):
                yield rows.repeat(members, 1)
        else:
            for _ in range(settings.batches):
                yield rng.integers(replay.oldest, replay.oldest + len(replay), (members, settings.batch_size))


def batches(replay: Material, gamma: Tensor, settings: TransferSettings, rng: Rng) -> Iterator[Batch]:
    return (replay.batch(rows, gamma) for rows in row_numbers(replay, len(gamma), settings, rng))


def distill(
    population: Population,
    teachers: int | Sequence[int],
    students: Sequence[int],
    replay: Material,
    settings: TransferSettings,
    rng: Rng,
    former: Former | None = None,
) -> int:
    """Returns the updates spent, summed over students. Works on copies, so a teacher stays as it began.

    The loss is the mean of each teacher's. Up to a constant, that is the KL from the mixture of their
    policies, and the squared distance from the mean of their Q values.
    """
    former = former or {}
    teachers = [teachers] if isinstance(teachers, int) else teachers
    classes: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for student in students:
        # Q values that mean something else are still a better start than none.
        lost = student in former and former[student] is None
        objective = population.settings(student).objective
        comparable = tuple(lost or population.settings(each).objective == objective for each in teachers)
        classes[population.cohort_of[student], student in former, lost, *comparable].append(student)

    policy = settings.parts != "critics"
    has_q = population.cohorts[0].HAS_Q
    lessons = []
    for (_, fresh, lost, *comparable), members in classes.items():
        models = [
            _model(
                population,
                [teacher] * len(members),
                former,
                rng,
                policy,
                has_q and settings.parts != "policy" and bool(same),
            )
            for teacher, same in zip(teachers, comparable, strict=True)
        ]
        critics_left = has_q and not any(model.critics for model in models)
        if fresh and not lost and (critics_left or not policy):  # what no teacher gives, they had themselves
            models.append(_model(population, members, former, rng, not policy, critics_left))
        lessons.append((members, models, MOST_LESSONS if fresh else 1))
    return sum(
        _teach(population, members, models, most, replay, settings, rng) for members, models, most in lessons
    )


def _model(
    population: Population, members: list[int], former: Former, rng: Rng, policy: bool, critics: bool
) -> _Model:
    learner = population.subset(members, rng)
    for row, member in enumerate(members):
        learner.set_rows(row, former.get(member) or {})
    return _Model(learner, members, policy, critics)


def _teach(
    population: Population,
    students: list[int],
    models: list[_Model],
    most_lessons: int,
    replay: Material,
    settings: TransferSettings,
    rng: Rng,
) -> int:
    policy = any(model.policy for model in models)
    critics = any(model.critics for model in models)
    taught = _Model(population.subset(students, rng), students, policy, critics)
    step = _imitation_step(taught, models, population.size, settings)
    tapes = Tapes()
    updates = 0
    last_loss = torch.inf
    for _ in range(most_lessons):
        loss = 0.0
        for batch in batches(replay, taught.learner.gamma, settings, rng):
            loss = loss + tapes.call(step, batch)
            updates += len(students)
        if last_loss - loss < LEAST_GAIN * abs(last_loss):
            break
        last_loss = loss
    for place, student in enumerate(students):
        cohort, row = population.place(student)
        cohort.set_rows(row, taught.learner.rows(place))
        if policy:
            cohort.synchronise_targets(row, "policy")
        if critics:
            cohort.synchronise_targets(row, "critic")
    return updates


def _imitation_step(
    students: _Model, models: list[_Model], size: int, settings: TransferSettings
) -> Callable[..., Tensor]:
    """A step of a new Adam, given the fields of a batch. It returns the loss."""
    kl_weight = settings.kl_weight if settings.loss == "rlbc" else 1.0
    weights = students.learner.imitated(policy=students.policy, critics=students.critics)
    adam = Adam(weights)
    lr = torch.full_like(students.learner.lr, settings.lr)

    def step(*fields: Tensor) -> Tensor:
        batch = Batch(*fields)
        first, *rest = (
            students.learner.imitation_loss(
                remembered(batch, students.members, size),
                model.learner,
                policy=model.policy,
                critics=model.critics,
                kl_weight=kl_weight,
                shown=remembered(batch, model.members, size),
            )
            for model in models
            if model.policy or model.critics
        )
        loss = sum(rest, first) / (1 + len(rest))
        adam.step(weights, gradients_of(loss, weights), lr)
        return loss.detach()

    return step


def reinitialize(
    population: Population, member: int, rng: np.random.Generator, *, keep_temperature: bool = False
) -> dict[str, Tensor] | None:
    """Returns the member's state from before, if that was finite."""
    cohort, row = population.place(member)
    former = {name: tensor.clone() for name, tensor in cohort.rows(row).items()}
    cohort.initialise(row, int(rng.integers(2**63)))
    if not all(is_user_buffer(name) or tensor.isfinite().all() for name, tensor in former.items()):
        return None
    if keep_temperature:
        take_temperature(population, member, former)
    return former


def take_temperature(population: Population, member: int, source: Mapping[str, Tensor]) -> None:
    """Q values hold the entropy's worth, so they fit only with the temperature that they were learned at."""
    cohort, row = population.place(member)
    cohort.set_rows(row, {name: source[name] for name in source.keys() & {"log_temperature"}})
    cohort.restore_constants(row)


def extra_updates(population: Population, replay: ReplayBuffer, settings: TransferSettings, rng: Rng) -> int:
    """The control: distillation's budget, spent on ordinary updates. Returns them, summed over members."""
    updates = 0
    for rows in row_numbers(replay, population.size, settings, rng):
        batch = member_windows(replay, rows, population.gamma, population.n_steps)
        population.extra_update(batch, policy_only=settings.parts == "policy")
        updates += population.size
    return updates
