"""The ranges of `population.search`, and how a setting is drawn and perturbed. Does not import torch."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from ..marl.settings import Section

# Where no range is given, a perturbed setting stays under these.
CEILINGS = {"tau": 1.0, "entropy_share": 0.99, "entropy_target": 0.68}
# A factor or a logarithm is of the distance of these from 1, which is the inverse of a horizon.
DISCOUNTS = ("gamma", "gae_lambda")
# A new draw may only raise these. A copy of the best member that has all but stopped learning keeps that
# score, so on a plateau it outranks those that still learn, and its rate would spread to everybody.
RATES = ("lr", "critic_lr")


class Sparse(Section):
    """A section of optional keys, of which a stored config shows those that have a value."""

    @model_serializer(mode="wrap")
    def _without_nulls(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}


class Range(Sparse):
    log: list[float] | None = None
    uniform: list[float] | None = None
    choice: list[Any] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.model_dump()) != 1:
            raise ValueError("give exactly one of log, uniform and choice")
        if self.choice == []:
            raise ValueError("the list is empty; give at least one choice")
        if self.choice is None and not (len(self.ends) == 2 and self.ends[0] < self.ends[1]):
            raise ValueError(f"{self.ends} is not a range; give [low, high], the lower first")
        if self.log and self.log[0] <= 0:
            raise ValueError(f"a log range cannot start at {self.log[0]:g}; give ends above 0, or uniform")
        return self

    @property
    def ends(self) -> list[Any]:
        """The low and the high end, or all the choices."""
        return self.log or self.uniform or self.choice or []

    def at(self, key: str, share: float, whole: bool) -> Any:
        """The value that `share` of all draws lie under. With `whole`, a whole number."""
        if self.choice:
            return self.choice[min(int(share * len(self.choice)), len(self.choice) - 1)]
        low, high = self.ends
        if self.log and key in DISCOUNTS and high < 1:
            return self._held(1 - (1 - low) * ((1 - high) / (1 - low)) ** share, whole)
        if whole:  # so that each end is as likely as its neighbour
            low, high = max(low - 0.5, low / 2), high + 0.5
        return self._held(low * (high / low) ** share if self.log else low + share * (high - low), whole)

    def moved(self, key: str, value: Any, factor: float) -> Any:
        """A neighbour of `value` in the range. A `factor` under 1 goes the other way."""
        direction = 1 if factor > 1 else -1
        if self.choice:
            place = self.choice.index(value) + direction if value in self.choice else 0
            return self.choice[min(max(place, 0), len(self.choice) - 1)]
        if isinstance(value, str):  # a listed member's schedule, which has no neighbours in a range
            return value
        whole = isinstance(value, int)
        if self.log or (key in DISCOUNTS and value < 1):
            return self._held(_scaled(key, value, factor), whole)
        low, high = self.ends
        stride = (high - low) * (1 - min(factor, 1 / factor)) / 2
        return self._held(value + direction * (max(1, stride) if whole else stride), whole)

    def _held(self, value: float, whole: bool) -> float:
        low, high = self.ends
        if whole:
            return min(max(round(value), math.ceil(low)), math.floor(high))
        return float(min(max(value, low), high))


def spread_shares(count: int, rng: np.random.Generator) -> list[float]:
    """One from each of `count` equal parts of [0, 1), shuffled: a column of a Latin hypercube."""
    return ((rng.permutation(count) + rng.random(count)) / count).tolist()


def perturbed(
    values: Mapping[str, Any],
    search: Mapping[str, Range],
    factor: float,
    redraw: float,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Each value goes up or down by the factor. One with a range stays in it, or is drawn from it anew."""
    changed = {}
    for key, value in values.items():
        own_factor = factor ** int(rng.choice([-1, 1]))
        if key not in search:
            changed[key] = min(_scaled(key, value, own_factor), CEILINGS.get(key, math.inf))
            continue
        changed[key] = search[key].moved(key, value, own_factor)
        if rng.random() < redraw:
            drawn = search[key].at(key, rng.random(), isinstance(value, int))
            if key not in RATES or drawn > value:
                changed[key] = drawn
    return changed


def _scaled(key: str, value: float, factor: float) -> float:
    if key in DISCOUNTS:
        return max(0.0, 1 - (1 - value) * factor)
    if isinstance(value, int):  # it moves by at least 1
        return max(1, math.ceil(value * factor) if factor > 1 else math.floor(value * factor))
    return value * factor
