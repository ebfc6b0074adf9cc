"""Makes a lesson last: for a while, a student's updates also pull it towards its teachers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .population import Population
from .settings import TransferSettings


class LastingPull:
    """Its weight falls in a straight line from `plan.pull` at the transfer to 0."""

    def __init__(self, population: Population, plan: TransferSettings) -> None:
        self.population = population
        self.plan = plan
        self.shares = np.zeros((population.size, population.size))  # [teacher, student]
        self.began = np.zeros(population.size, np.int64)  # by student

    def start(self, teachers: Sequence[int], students: Sequence[int], step: int) -> None:
        if not self.plan.pull:
            return
        self.shares[:, teachers] = 0  # a teacher is no longer anybody's student
        self.shares[:, students] = 0
        self.shares[np.ix_(teachers, students)] = 1 / len(teachers)
        self.began[students] = step
        self.move_to(step)

    def move_to(self, step: int) -> None:
        plan = self.plan
        if not plan.pull:
            return
        left = (1 - (step - self.began) / (plan.pull_steps or plan.every)).clip(min=0)
        parts = np.array([plan.parts != "critics", plan.parts != "policy"])
        self.population.set_pull(parts[:, None, None] * (plan.pull * left * self.shares))

    def state_dict(self) -> dict[str, Any]:
        return {"shares": self.shares.copy(), "began": self.began.copy()} if self.plan.pull else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.shares[:] = state["shares"]
            self.began[:] = state["began"]
