"""Finds before a run starts what would otherwise show only at its first evaluation."""

import logging

import numpy as np

from ...envs.errors import InputError, did_you_mean
from ...envs.vector.info import Info
from ...envs.vector.vec_env import VecEnv
from ...marl.acting.collection import LocalCollector
from ...marl.acting.objective import is_summed
from ...marl.nn.team import Team
from ...marl.rng import Rng
from ..config.functions import Factory
from ..config.resolving import open_envs
from ..config.schema import Config
from ..policies.resizing import seats_for


def check_evaluation(config: Config, factory: Factory | None) -> None:
    if config.eval.env_args:
        _check_team_fits(config, factory)
    rules = config.log.info.rules
    kind, _, objective = config.eval.objective.partition("/")
    if kind != "info" and not rules:
        return
    with open_envs(config.for_evaluation(), factory, 1, config.seed, state=False) as envs:
        reported = list(_info_of_a_random_episode(envs, config.eval.max_length))

    def hint(key: str) -> str:
        return did_you_mean(key, reported) or f"; it reports {', '.join(reported) or 'no numbers':.300}"

    if kind == "info" and objective not in reported and not is_summed(objective, rules):
        raise InputError(
            f"eval.objective: a trial episode of {config.env} had no {objective!r} in its info"
            f"{hint(objective)}\n"
            f"If only some episodes have it, count the others as 0 with log.info.sum=[{objective}]"
        )
    for key, rule in rules.items():
        if key not in reported:
            logging.getLogger("covey").warning(
                f"log.info.{rule}: a trial episode of {config.env} had no {key!r} in its info{hint(key)}"
            )


def _check_team_fits(config: Config, factory: Factory | None) -> None:
    with open_envs(config, factory, 1, config.seed, state=False) as envs:
        trained = Team.of(envs.spec, config.learner)
    try:
        with open_envs(config.for_evaluation(), factory, 1, config.seed, state=False) as envs:
            seats_for(trained, envs.spec, config.env)
    except InputError as error:
        raise InputError(f"eval.env_args: with these, {error}") from None


def _info_of_a_random_episode(envs: VecEnv, max_length: int) -> Info:
    collector = LocalCollector(envs, lambda count: np.zeros(count, int), Rng(0), 0)
    for _ in range(max_length):
        if episodes := collector.collect(None).episodes:
            return episodes.info[0]
    return envs.running_info().get(0, {})
