"""Who acts in an episode, who has paused and who has finished."""

import math
from collections.abc import Sequence

from ..vector.arrays import Step
from ..vector.wrappers import Wrappers
from .adapters import Outcome


class Lives:
    """The agents of one copy. It writes that copy's `alive`, `paused`, `terminated` and `truncated`.

    An agent that is gone with no flag has paused. Once the environment says nothing of it at all, it is also
    presumed to have terminated, which its return takes back.
    """

    def __init__(self, step: Step, copy: int, wrappers: Wrappers, limit_step: int | None) -> None:
        """From `limit_step` on, the environment is known to report its time limit as a termination."""
        self.step = step
        self.copy = copy
        self.follow_absent = wrappers.follow_absent
        self.time_limit = wrappers.time_limit or math.inf
        given = wrappers.termination_is_time_limit
        self.termination_is_limit_from = (limit_step if given is None else given) or math.inf
        self.begin([False] * step.alive.shape[1])

    def begin(self, present: Sequence[bool], *, turns: bool = False) -> None:
        """With `turns`, the others are in the game too, and can be paid before their first move."""
        self.alive = list(present)
        self.unfinished = list(present)  # has acted, and its ending is yet to be flagged
        self.earning = [here or turns for here in present]  # its rewards count
        self.paused = [False] * len(present)
        self.step.alive[self.copy] = self.alive
        self.step.paused[self.copy] = False

    def advance(self, outcome: Outcome, age: int) -> tuple[bool, list[bool]]:
        """Whether the episode is over, and who has an observation of this step."""
        acted = self.alive
        scene, _, terminated, truncated, _ = outcome
        alive = [here and not (terminated[n] or truncated[n]) for n, here in enumerate(scene.present)]
        over = age >= self.time_limit or not any(alive)
        if not over and alive == acted and not any(self.paused):
            return False, acted
        ended = [self._settle(agent, outcome, alive, over, age) for agent in range(len(alive))]
        self.alive = [False] * len(alive) if over else alive
        if not over:
            self.step.alive[self.copy] = alive
        self.step.paused[self.copy] = self.paused
        return over, [any(reasons) for reasons in zip(acted, self.alive, ended, strict=True)]

    def _settle(self, agent: int, outcome: Outcome, alive: list[bool], over: bool, age: int) -> bool:
        """Moves one agent's life on, and tells whether it got a flag."""
        terminated = outcome.terminated[agent]
        truncated = outcome.truncated[agent]
        unfinished = self.unfinished[agent] or (self.paused[agent] and bool(truncated))
        unflagged = not (alive[agent] or terminated or truncated)
        away = self.follow_absent and unflagged and (unfinished or self.paused[agent])
        vouched_for = away and terminated is not None
        self.paused[agent] = away and not over
        self.unfinished[agent] = not over and (alive[agent] or (vouched_for and unfinished))
        self.earning[agent] = alive[agent] or (self.follow_absent and self.earning[agent])
        if not unfinished or self.unfinished[agent]:
            return False
        episode_is_cut = any(alive) or any(outcome.truncated)
        is_cut = episode_is_cut if vouched_for else not (terminated or unflagged)
        out_of_time = not any(alive) and age >= self.termination_is_limit_from
        (self.step.truncated if is_cut or out_of_time else self.step.terminated)[self.copy, agent] = True
        return True
