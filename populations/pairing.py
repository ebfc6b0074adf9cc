"""Who is taught at a transfer, and by whom."""

from typing import Any, NamedTuple

import numpy as np

from .settings import TransferSettings


class Class(NamedTuple):
    """Students with the same teachers. An ensemble lists the best first, and some methods have none."""

    teachers: list[int]
    students: list[int]


class Pairing:
    """`scores` [P] are NaN where there is none. `healthy` and `sound` are masks [P]; a member that is healthy
    and not sound has just been broken by an update."""

    def __init__(self, plan: TransferSettings, rng: np.random.Generator) -> None:
        self.plan = plan
        self.rng = rng
        self.turn = 0  # the member from which the search for the next student `in_turn` starts

    def classes(self, scores: np.ndarray, healthy: np.ndarray, sound: np.ndarray) -> list[Class] | str:
        """Or the reason why there are none."""
        plan = self.plan
        able = healthy & sound & ~np.isnan(scores)
        if plan.has_teacher and not able.any():
            return "no member has a score yet"
        members = np.flatnonzero(healthy).tolist()
        students = members
        if plan.students == "in_turn":
            students = [next((member for member in members if member >= self.turn), members[0])]
            self.turn = students[0] + 1
        elif plan.students == "worst":
            students = sorted(
                self._ranked(np.where(sound, scores, -np.inf), healthy)[::-1][: self._count(members)]
            )
        if plan.students != "all" and plan.teacher != "ensemble":
            able[students] = False
        if not students:
            return "no member has a score yet"
        if not plan.has_teacher:
            return [Class([], students)]
        if len(members) == 1:
            return "there is no healthy student"
        if not able.any():
            return "no other member has a score yet"
        if plan.teacher == "ensemble":
            return [Class(self._ranked(scores, able), students)]
        if plan.teacher == "best" and plan.students == "worst":
            best = self._ranked(scores, able)[: self._count(members)]
            return self._drawn_from(best, students, np.where(sound, scores, -np.inf)) or "no member is behind"
        teacher = self.teacher(scores, able, plan.teacher)
        assert teacher is not None
        return [Class([teacher], [student for student in students if student != teacher])]

    def teacher(self, scores: np.ndarray, able: np.ndarray, which: str) -> int | None:
        """Among the `able` members that have a score; ties are broken at random."""
        members = np.flatnonzero(able & ~np.isnan(scores))
        if not len(members):
            return None
        if which != "random":
            own = scores[members]
            members = members[own == (own.max() if which == "best" else own.min())]
        return int(self.rng.choice(members))

    def _count(self, members: list[int]) -> int:
        return max(1, int(self.plan.share * len(members)))

    def _ranked(self, scores: np.ndarray, among: np.ndarray) -> list[int]:
        """Those with a score, the best first. Ties are broken at random."""
        members = self.rng.permutation(np.flatnonzero(among & ~np.isnan(scores)))
        return members[np.argsort(-scores[members], kind="stable")].tolist()

    def _drawn_from(self, best: list[int], students: list[int], scores: np.ndarray) -> list[Class]:
        """While scores are level, as before a rare reward is found, copying would only cost variety."""
        classes: dict[int, list[int]] = {}
        for student in students:
            if better := [teacher for teacher in best if scores[teacher] > scores[student]]:
                classes.setdefault(int(self.rng.choice(better)), []).append(student)
        return [Class([teacher], own) for teacher, own in classes.items()]


def as_event(group: Class, plan: TransferSettings) -> dict[str, Any]:
    if plan.teacher == "ensemble" and group.teachers:
        return {"teacher": None, "teachers": group.teachers, "students": group.students}
    return {"teacher": group.teachers[0] if group.teachers else None, "students": group.students}
