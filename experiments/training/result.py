"""What a finished run returns, and keeps in `result.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """A finished run's folder, and what its `result.json` holds.

    The returns are those of the best checkpoint on fresh episodes, which had no part in choosing it.
    With `eval.keep: last`, the last checkpoint counts as the best.

    Attributes:
        dir: The run's folder, as `load` and `resume` take it.
        steps: Environment steps of training, over all copies and members.
        eval_steps: Environment steps spent on evaluation.
        updates: Gradient updates, counted over all members.
        transfer_updates: Further updates spent on transfers between members.
        wall_seconds: Elapsed time, summed over the start and every resume.
        cpu_seconds: Processor time likewise, with that of workers and actors.
        return_mean: An episode's return, averaged over episodes and over all agents but fixed opponents.
        return_ci: The ends of its 95% Student interval over episodes; both None for a single episode.
        episodes: How many episodes that is.
        role_returns: The mean return of each role's agents.
        best_step: The step of the best checkpoint.
        best_member: The member that led it.
        member_steps: The training steps that each member played.
        actor_steps: The training steps that each actor played; one entry for a run without actors.
        info: The mean of each number in the environment's `info`, as `KEY` and by agent as `KEY/AGENT`.
        cut_off: How many of the episodes had not ended after `eval.max_length` steps. They count with what
            they had by then. None if the run was stored without it.
        side_returns: The mean return of each side's agents; empty unless agents compete.
        side_ci: The ends of each one's 95% interval.
        vs_random: Where several sides learn, each one's mean return when the others play at random.
    """

    dir: Path
    steps: int
    eval_steps: int
    updates: int
    transfer_updates: int
    wall_seconds: float
    cpu_seconds: float
    return_mean: float
    return_ci: list[float | None]
    episodes: int
    role_returns: dict[str, float]
    best_step: int
    best_member: int
    member_steps: list[int]
    actor_steps: list[int]
    info: dict[str, float] = field(default_factory=dict)
    cut_off: int | None = None
    side_returns: dict[str, float] = field(default_factory=dict)
    side_ci: dict[str, list[float | None]] = field(default_factory=dict)
    vs_random: dict[str, float] = field(default_factory=dict)


def stored_result(result: Result) -> dict[str, Any]:
    """Without the folder, which may move."""
    return {name: value for name, value in vars(result).items() if name != "dir"}
