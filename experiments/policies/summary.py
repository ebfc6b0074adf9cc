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
    info: Info
    cut_off: int


def summarise(played: Evaluation, spec: Spec, rules: Mapping[str, Rule]) -> Summary:
    each = played.returns.mean(1)
    count = len(each)
    mean = float(each.mean())
    interval: list[float | None] = [None, None]
    if count > 1:
        from scipy.special import stdtrit  # slow to import, and a run's first step need not wait for it

        half = float(stdtrit(count - 1, 0.975) * each.std(ddof=1)) / math.sqrt(count)
        interval = [mean - half, mean + half]
    info = InfoMeans(rules, played.info)
    if partial := info.partial():
        logging.getLogger("covey").warning(
            f"info: only some episodes report {', '.join(partial):.200}, and the mean is over those; "
            "to count the others as 0, name the key in log.info.sum"
        )
    return {
        "return_mean": mean,
        "return_ci": interval,
        "episodes": count,
        "role_returns": role_returns(played.returns.mean(0), spec),
        "info": info.read(),
        "cut_off": played.cut_off,
    }


def role_returns(returns: np.ndarray, spec: Spec) -> dict[str, float]:
    """From each agent's mean return [A]."""
    return {role: float(returns[list(agents)].mean()) for role, agents in spec.roles.items()}
