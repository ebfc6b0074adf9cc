"""Numbers that change with the step: `0.1`, `const:0.1` or `linear:STEPS,FIRST,LAST`."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple


class Scales(NamedTuple):
    """What the schedules `learner.lr_scale` and `learner.horizon_scale` are at some step."""

    lr: float = 1.0
    horizon: float = 1.0

    def gamma(self, given: float) -> float:
        """The discount whose horizon, 1 / (1 - gamma), is the scaled one. At a scale of 1 it is `given`."""
        return max(0.0, given + (1 - given) * (1 - 1 / self.horizon))


@cache
def parse_schedule(schedule: float | str) -> tuple[float, float, float]:
    """(steps, first, last). Raises ValueError."""
    kind, _, rest = str(schedule).strip().lower().rpartition(":")
    try:
        numbers = [float(number) for number in rest.split(",")]
    except ValueError:
        numbers = []
    if all(map(math.isfinite, numbers)):
        if kind in ("", "const") and len(numbers) == 1:
            return 1, numbers[0], numbers[0]
        if kind == "linear" and len(numbers) == 3 and numbers[0] > 0:
            return numbers[0], numbers[1], numbers[2]
    raise ValueError(
        f"{schedule!r} is not a schedule; give a number such as 0.5, const:0.5 or linear:STEPS,FIRST,LAST"
    )


def value_at(schedule: float | str, step: int) -> float:
    steps, first, last = parse_schedule(schedule)
    return first + (last - first) * min(1.0, step / steps)


def check_schedule(key: str, schedule: float | str, allowed: Callable[[float], bool], wanted: str) -> None:
    """Raises ValueError unless both ends are `allowed`, which `wanted` says in words."""
    try:
        if not all(map(allowed, parse_schedule(schedule)[1:])):
            raise ValueError(f"{schedule} is out of range; give values {wanted}")
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
