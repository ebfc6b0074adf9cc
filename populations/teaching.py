"""Carries out a transfer or a revival: teaches the students, perturbs their settings, and audits that."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ..marl.replay.buffer import ReplayBuffer
from ..marl.rng import Rng, derive_seed
from ..marl.settings import LearnerSettings
from . import transfer
from .audit import Distances, distances
from .lesson import Lesson, Means, Outcome, finish
from .material import Material
from .pairing import Class, Pairing, as_event
from .population import Population
from .pull import LastingPull
from .scores import Scores
from .search import perturbed
from .settings import PopulationSettings
from .transfer import Former

Event = dict[str, Any]
Evaluate = Callable[[Sequence[int]], np.ndarray]
Method = Callable[[Lesson], object]

# A student with new weights is warned of if its lesson leaves its Q error this many times larger.
WRECKED = 10


class Teaching:
    """`evaluate(members)` gives their scores on common seeds. `healthy` is always a mask [P]."""

    def __init__(
        self,
        population: Population,
        replay: Material,
        scores: Scores,
        settings: PopulationSettings,
        seed: int,
        evaluate: Evaluate,
        own_method: Method | None = None,
    ) -> None:
        self.population = population
        self.replay = replay
        self.scores = scores
        self.plan = settings.transfer
        self.search = settings.search
        self.changing = list(settings.changing(population.settings(0)))
        self.seed = seed
        self.evaluate = evaluate
        self.own_method = own_method
        # Generators of its own, so that a transfer changes nothing for the members that it does not touch.
        self.choices = np.random.default_rng(derive_seed(seed, "teachers"))
        self.rng = Rng(derive_seed(seed, "transfers"), population.rng.device)
        self.pairing = Pairing(self.plan, self.choices)
        self.pull = LastingPull(population, self.plan)
        self.updates = 0
        self.last_teacher = np.full(population.size, -1)
        self.follow_ups: list[dict[str, Any]] = []  # the step and the class of each transfer to audit again

    def distances(self, step: int) -> Distances:
        return distances(self.population, self.replay, derive_seed(self.seed, "audit", step))

    def transfer(self, step: int, healthy: np.ndarray, chances: np.ndarray) -> list[Event]:
        """An event for each class."""
        plan = self.plan
        members = np.flatnonzero(healthy).tolist()
        scores = self.scores.values()
        measured = self.distances(step)
        if plan.evaluate_first:
            scores[members] = self.scores.evaluated[members] = self.evaluate(members)
        classes = self.pairing.classes(scores, healthy, measured.sound)
        if isinstance(classes, str):
            return [{"event": "transfer_skipped", "step": step, "reason": classes}]
        if plan.has_teacher and not plan.inherit_returns:
            self.scores.new_round()
        events = []
        for group in classes:
            event: Event = {"event": "transfer", "step": step, "method": plan.method, **as_event(group, plan)}
            event |= {"scores": scores.tolist(), "probabilities": chances.tolist()}
            event |= self._audit(measured, healthy, group, "before")
            began = time.process_time()
            outcome = self._teach(group, scores, step)
            self.updates += outcome.updates
            event |= {"updates": outcome.updates, "cpu_seconds": time.process_time() - began}
            if self.own_method is not None:
                event["taught"] = outcome.taught
            if outcome.retuned:
                event["settings"] = [self.population.values(each, outcome.retuned) for each in group.students]
            measured = self.distances(step)
            events.append(event | self._audit(measured, healthy, group, "after"))
            self._warn_if_wrecked(events[-1])
            if plan.audit_after:
                self.follow_ups.append({"step": step, **group._asdict()})
        return events

    def follow_up_due(self, step: int) -> bool:
        return bool(self.follow_ups) and step >= self.follow_ups[0]["step"] + (self.plan.audit_after or 0)

    def follow_up(self, step: int, healthy: np.ndarray) -> Event:
        """Audits the oldest transfer that waits for it."""
        waiting = self.follow_ups.pop(0)
        group = Class(waiting["teachers"], waiting["students"])
        event = {
            "event": "audit",
            "step": step,
            "transfer_step": waiting["step"],
            **as_event(group, self.plan),
        }
        return event | self._audit(self.distances(step), healthy, group, "later")

    def revive(self, member: int, step: int, healthy: np.ndarray) -> Event:
        """Starts a diverged member afresh, taught by the best one, or by any while none has a score."""
        population = self.population
        sound = healthy & self.distances(step).sound
        able = sound if sound.any() else healthy
        teacher = self.pairing.teacher(self.scores.values(), able, "best")
        if teacher is None:
            teacher = int(self.choices.choice(np.flatnonzero(able)))
        transfer.reinitialize(population, member, self.choices)
        population.forget_losses(member)
        if population.can_copy(teacher, member):
            population.copy(teacher, member)
        elif not population.settings(member).why_not_distilled():
            whole = self.plan.model_copy(update={"parts": "both", "loss": "plain"})
            former = {member: None} if whole.recover else {}
            if whole.recover:
                transfer.take_temperature(population, member, population.rows(teacher))
            self.updates += transfer.distill(
                population, teacher, [member], self.replay, whole, self.rng, former
            )
        self.last_teacher[member] = teacher
        event = {"event": "revived", "step": step, "member": member, "teacher": teacher}
        if self.search and self.changing:  # its own have had their chance
            inherited = population.values(teacher, self.changing)
            population.change(member, self._perturbed(population.settings(teacher), inherited))
            event["settings"] = population.values(member, self.changing)
        return event

    def _teach(self, group: Class, scores: np.ndarray, step: int) -> Outcome:
        population = self.population
        plan = self.plan
        teachers, students = group
        if plan.method == "extra_updates":
            replay = cast(ReplayBuffer, self.replay)  # the method is refused for sequences
            return Outcome(transfer.extra_updates(population, replay, plan, self.rng), [], [])
        former = {}
        if plan.reinitialize or not teachers:
            recovers = plan.recover and bool(teachers)
            for student in students:
                rows = transfer.reinitialize(population, student, self.choices, keep_temperature=recovers)
                if recovers:
                    former[student] = rows
            self.scores.outdate(students, step)
        if not teachers:
            self.scores.demote(students, scores)
            return Outcome(0, [], [])
        if self.own_method is None:
            outcome = self._built_in(group, former)
        else:
            means = Means(population, self.replay, plan, self.rng, former)
            lesson = Lesson(teachers[0], students, scores, step, self.choices, means)
            self.own_method(lesson)
            outcome = finish(lesson)
        if plan.inherit_returns:
            self.scores.inherit(teachers[0], outcome.taught)
        else:
            self.scores.outdate(outcome.taught, step)
        self.last_teacher[outcome.taught] = teachers[0] if len(teachers) == 1 else -1
        self.pull.start(teachers, outcome.taught, step)
        return outcome

    def _built_in(self, group: Class, former: Former) -> Outcome:
        population = self.population
        teachers, students = group
        inherited = population.values(teachers[0], self.changing)
        distilled = []
        for student in students:
            if self.plan.method != "distill" and population.can_copy(teachers[0], student):
                population.copy(teachers[0], student)
            else:
                population.change(student, inherited)  # so that the teacher's Q values suit it
                distilled.append(student)
        updates = transfer.distill(population, teachers, distilled, self.replay, self.plan, self.rng, former)
        for student in students:
            population.change(student, self._perturbed(population.settings(teachers[0]), inherited))
        return Outcome(updates, students, self.changing)

    def _perturbed(self, teacher: LearnerSettings, values: dict[str, Any]) -> dict[str, Any]:
        """A value that would leave what its key allows stays the teacher's."""
        changed = perturbed(values, self.search, self.plan.perturb_factor, self.plan.redraw, self.choices)
        allows = self.population.variety.allows
        return {key: value if allows(teacher, key, value) else values[key] for key, value in changed.items()}

    def _audit(self, measured: Distances, healthy: np.ndarray, group: Class, when: str) -> Event:
        teachers, students = group
        audit: Event = {f"diversity_{when}": measured.diversity(healthy)}
        if teachers:
            audit[f"kl_{when}"] = measured.kl[teachers][:, students].mean(0).tolist()
        if teachers and self.population.cohorts[0].HAS_Q:
            audit[f"q_error_{when}"] = measured.q_error[teachers][:, students].mean(0).tolist()
        if self.plan.audit_returns:
            audit[f"return_{when}"] = self.evaluate(students).tolist()
        return audit

    def _warn_if_wrecked(self, event: Event) -> None:
        if not (self.plan.reinitialize and "q_error_after" in event):
            return
        errors = zip(event["students"], event["q_error_before"], event["q_error_after"], strict=True)
        for student, before, after in errors:
            if after > WRECKED * before:
                more = "more epochs" if self.plan.recover else "population.transfer.recover=true"
                logging.getLogger("covey").warning(
                    f"population.transfer.reinitialize: at step {event['step']:,} it raised the Q error of "
                    f"member {student} from {before:.3g} to {after:.3g}; give {more}"
                )

    def state_dict(self) -> dict[str, Any]:
        return {
            "rng": self.choices.bit_generator.state,
            "noise": self.rng.state_dict(),
            "updates": self.updates,
            "last_teacher": self.last_teacher.copy(),
            "turn": self.pairing.turn,
            "pull": self.pull.state_dict(),
            "follow_ups": list(self.follow_ups),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.last_teacher[:] = state["last_teacher"]
        self.choices.bit_generator.state = state["rng"]
        self.rng.load_state_dict(state["noise"])
        if "turn" in state:
            self.pairing.turn = state["turn"]
            self.pull.load_state_dict(state["pull"])
            self.follow_ups = list(state["follow_ups"])
