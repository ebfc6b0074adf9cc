"""What results and `covey eval` say of a set of episodes."""

import logging
import math
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from ...envs.spaces.spec import Spec
from ...envs.vector.info import Info, Rule
from ...marl.acting.evaluation import Evaluation
from ...marl.acting.objective import InfoMeans


class Summary(TypedDict):
    return_mean: float
    return_ci: list[float | None]  # the 95% Student interval; None at both ends for one episode
    episodes: int
    role_returns: dict[str, float]
    side_returns: dict[str, float]
    side_ci: dict[str, list[float | None]]
    info: Info
    cut_off: int


def summarise(played: Evaluation, spec: Spec, rules: Mapping[str, Rule]) -> Summary:
    each = learners_returns(played.returns, spec).mean(1)
    info = InfoMeans(rules, played.info)
    if partial := info.partial():
        logging.getLogger("covey").warning(
            f"info: only some episodes report {', '.join(partial):.200}, and the mean is over those; "
            "to count the others as 0, name the key in log.info.sum"
        )
    return {
        "return_mean": float(each.mean()),
        "return_ci": interval_of(each),
        "episodes": len(each),
        "role_returns": role_returns(played.returns.mean(0), spec),
        "side_returns": side_returns(played.returns.mean(0), spec),
        "side_ci": {side: interval_of(played.returns[:, own].mean(1)) for side, own in spec.sides.items()},
        "info": info.read(),
        "cut_off": played.cut_off,
    }


def interval_of(values: np.ndarray) -> list[float | None]:
    """The 95% Student interval of their mean; None at both ends for one value."""
    count = len(values)
    if count < 2:
        return [None, None]
    from scipy.special import stdtrit  # slow to import, and a run's first step need not wait for it

    half = float(stdtrit(count - 1, 0.975) * values.std(ddof=1)) / math.sqrt(count)
    return [float(values.mean()) - half, float(values.mean()) + half]


def learners_returns(returns: np.ndarray, spec: Spec) -> np.ndarray:
    """Of all agents' [..., A], those that make up "the return": a fixed opponent's are no part of it."""
    return returns.take(spec.learning, -1)


def side_returns(returns: np.ndarray, spec: Spec) -> dict[str, float]:
    return {side: float(returns[agents].mean()) for side, agents in spec.sides.items()}


def role_returns(returns: np.ndarray, spec: Spec) -> dict[str, float]:
    """From each agent's mean return [A]."""
    return {role: float(returns[list(agents)].mean()) for role, agents in spec.roles.items()}
