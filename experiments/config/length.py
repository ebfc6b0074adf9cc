"""Warns of a run that is too short or too long for its other settings."""

import logging

from ...marl.schedules import parse_schedule
from ...marl.settings.on_policy import OnPolicySettings
from .schema import Config

log = logging.getLogger("covey")

# Rates that have decayed to this share of their first value have all but ended the learning. That is pointed
# out if the run is this many times as long as the decay.
SPENT_RATE = 0.1
OVERRUN = 1.5


def warn_of_length(config: Config) -> None:
    _warn_if_nothing_is_learned(config)
    _warn_if_nothing_is_tuned(config)
    warn_if_rates_run_out(config)


def warn_if_rates_run_out(config: Config) -> None:
    steps, first, last = parse_schedule(config.learner.lr_scale)
    if last < first and last <= SPENT_RATE * first and config.steps >= OVERRUN * steps:
        log.warning(
            f"learner.lr_scale: it is down to {last:g} by step {steps:,.0f} of {config.steps:,}, so little "
            f"is learned after that; for a new run or a fork, give linear:{config.steps},{first:g},{last:g}"
        )


def _warn_if_nothing_is_tuned(config: Config) -> None:
    population = config.population
    first = config.replay.start + population.transfer.first_wait
    if population.search and population.transfer.has_teacher and config.steps <= first:
        log.warning(
            f"population.search: steps={config.steps} ends before the first transfer at step {first}, "
            "so members keep their draws; give more steps, or a smaller population.transfer.every"
        )


def _warn_if_nothing_is_learned(config: Config) -> None:
    rollout = 0
    if isinstance(config.learner, OnPolicySettings) and not config.teachers.only:
        rollout = config.learner.rollout * config.num_envs
    if config.steps < config.replay.start + max(1, rollout):
        log.warning(
            f"nothing will be learned: steps={config.steps} ends within replay.start={config.replay.start}"
            + (f" and the first rollout of {rollout}" if rollout else "")
        )
