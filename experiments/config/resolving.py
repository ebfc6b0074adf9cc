"""Completes a config once its environment is known: defaults by task, each `auto`, and whether it fits."""

import logging
from functools import cache
from typing import Any

import torch
from pydantic import ValidationError

from ...envs.check.trial import try_out
from ...envs.errors import InputError
from ...envs.make import make_vec, suggest_workers
from ...envs.paths import user_path
from ...envs.spaces.spec import Spec
from ...envs.tasks.catalogue import twin_of
from ...envs.vector.vec_env import VecEnv
from ...marl.encoders import convolutions
from ...marl.kernels.lanes import FEATURES, HAS_BF16
from ...marl.kernels.mlp import BF16_FROM, PANEL
from ...marl.settings import LearnerSettings
from ...marl.settings.on_policy import OnPolicySettings
from ...populations.checks import check_population
from ...populations.members import EXPLORATION, Member
from ...populations.scores import Scores
from .defaults import completed, for_first_look, idle_keys
from .functions import Factory, anchored, own_functions
from .games import (
    check_game,
    side_config,
    uses_state,
    with_opponents_anchored,
    with_seats,
    with_side_learners,
    with_sides,
)
from .length import warn_of_length
from .memory import check_memory
from .own_parts import with_own_parts
from .schema import Config

log = logging.getLogger("covey")

# `workers: auto` gives at most this many copies a process each.
MOST_ISOLATED = 32


def open_envs(config: Config, factory: Factory | None, copies: int, seed: int, **options: Any) -> VecEnv:
    """Copies of the run's environment. `factory` stands in for an `env` that has no name."""
    if factory is None and config.env.startswith("<"):
        raise InputError(
            f"env: the run was trained on {config.env}, which cannot be imported by name; give it again, "
            "as resume(run, env=factory) in Python or as env=file.py:factory on the command line"
        )
    workers = 0 if config.workers == "auto" else config.workers
    envs = make_vec(
        factory or config.env,
        copies,
        seed,
        env_args=config.env_args,
        wrappers=config.wrappers.model_dump(exclude_none=True),
        roles=config.roles,
        timeout=config.env_timeout,
        **{"workers": workers, "state": uses_state(config), **options},
    )
    try:
        envs.spec = with_seats(envs.spec, config)
    except InputError:
        envs.close()
        raise
    if rules := config.log.info.rules:
        envs.set_info_rules(rules)
    return envs


def resolve(given: Config, factory: Factory | None = None) -> Config:
    """A config with every value filled in. Raises InputError if the run could not start."""
    given = _with_whole_seats(with_own_parts(with_opponents_anchored(given)))
    _mention_twin(given.env)
    # In a worker if the user asked for any, in case the environment cannot live in this process.
    with open_envs(for_first_look(given), factory, 1, given.seed, state=False) as one:
        given = with_sides(given, one)
        spec = with_seats(one.spec, given)
        compiled = one.compiled or one.vectorised  # either way, a step is nearly free
        wrappers = one.wrappers.completed(atari=False)
        trial = try_out(one)
    for warning in trial.warnings:
        log.warning(f"env {given.env}: {warning}")
    if given.sides_apart:
        given = with_side_learners(given, spec.with_joint_actions(one.wrappers.joint_actions), compiled)
        spec = with_seats(spec, given)
    config = completed(given, spec, compiled)
    if uses_state(config) and spec.api == "parallel" and not compiled:  # only the defaults can tell
        with open_envs(config, factory, 1, config.seed) as one:
            spec = one.spec
    spec = spec.with_joint_actions(config.wrappers.joint_actions)
    config = completed(given, spec, compiled)

    members = _checked_members(config, spec)
    for key, need in idle_keys(given, spec, compiled).items():
        log.warning(f"{key} has no effect without {need}")
    check_game(config, spec)
    check_memory(config, spec, members, [side_config(config, side) for side in config.sides_apart])
    own_functions(config.population)
    _warn_if_alone(config)

    config = config.changed(
        {
            "env": anchored(config.env),
            "wrappers.atari": wrappers.atari,
            "wrappers.frame_stack": wrappers.frame_stack,
            "wrappers.clip_reward": wrappers.clip_reward,
            "callbacks": [anchored(name) for name in config.callbacks],
            "init_from": config.init_from and str(user_path(config.init_from).resolve()),
            "fork_from": config.fork_from and str(user_path(config.fork_from).resolve()),
            "teachers.runs": [str(user_path(run).resolve()) for run in config.teachers.runs],
            "threads": 1 if config.threads == "auto" else config.threads,
            "population.size": len(members),
            "population.selection.rule": anchored(config.population.selection.rule),
            "population.transfer.method": anchored(config.population.transfer.method),
        }
    )
    config = _isolated(config, trial.clash, one.batched)
    config = config.changed({"workers": _workers(config, factory, one)})
    warn_of_length(config)
    return resolve_device(config)


def _with_whole_seats(config: Config) -> Config:
    """On-policy members each have an equal number of the copies to themselves."""
    members = config.population.count
    on_policy = isinstance(config.learner, OnPolicySettings)
    if not (on_policy and "num_envs" in config.model_fields_set and config.num_envs % members):
        return config
    copies = config.num_envs + -config.num_envs % members
    log.warning(
        f"num_envs: {config.num_envs} becomes {copies}, so that {members} on-policy members share them evenly"
    )
    return config.changed({"num_envs": copies})


def _warn_if_alone(config: Config) -> None:
    population = config.population
    for key, name in (
        ("selection.rule", population.selection.rule),
        ("transfer.method", population.transfer.method),
    ):
        if ":" in name and population.count == 1:
            log.warning(
                f"population.{key}: {name} is never called with one member; give population.size=2 or more"
            )


@cache  # so that it is said once
def _mention_twin(env: str) -> None:
    if twin := twin_of(env):
        log.warning(
            f"env {env}: covey has a compiled twin of this task, which is far faster: env={twin.name}"
        )


def resolve_device(config: Config) -> Config:
    """With `device` and `precision` settled. `auto` is the CPU: its kernels are the measured path."""
    device = "cpu" if config.device == "auto" else config.device
    if device != "cpu" and (torch.device(device).index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device: {device}, but torch finds {found} CUDA devices; give device=cpu")
    precision = "fp32" if config.precision == "auto" else config.precision
    if precision == "bf16" and not (device == "cpu" and HAS_BF16):
        log.warning("precision=bf16 needs device=cpu and a CPU with AVX-512 BF16; computing in fp32")
        precision = "fp32"
    if precision == "bf16" and (reason := _why_bf16_does_not_pay(config)):
        log.warning(f"precision=bf16 will not be faster here, as {reason}; give precision=fp32")
    return config.changed({"device": device, "precision": precision})


def _why_bf16_does_not_pay(config: Config) -> str | None:
    """Judged by the CPU's features and never by a timing, so that the same machine always says the same."""
    if "+sse4a" not in FEATURES:  # which AMD's processors alone have
        return "Intel's processors take longer over these bf16 products than over fp32 (1.5 times on a Xeon)"
    members = config.population.learners(config.learner, config.seed)
    if max(max(member.hidden, getattr(member, "critic_width", 0)) for member in members) < BF16_FROM:
        return f"it serves only layers at least {BF16_FROM} wide"
    if config.learner.batch_size < PANEL and not config.learner.takes_sequences:
        return f"it serves only batches of at least {PANEL}"
    return None


def check_workers(config: Config, factory: Factory | None) -> None:
    """For a resumed run with fewer workers than it had: refuses them if each copy needs its own."""
    with open_envs(config, factory, 1, config.seed) as one:
        _isolated(config, try_out(one).clash, one.batched)


def _isolated(config: Config, clash: str | None, batched: bool) -> Config:
    """With a worker for each copy, if `clash` says why copies cannot share a process."""
    needed = 1 if batched else max(config.num_envs, config.eval.copies)
    if clash is None or (config.workers != "auto" and config.workers >= needed):
        return config
    fewer = "; a smaller num_envs and eval.copies need fewer" if needed > 1 else ""
    if config.workers != "auto" or needed > MOST_ISOLATED:
        raise InputError(
            f"env {config.env}: {clash}; give workers={needed}, so that each copy has a process{fewer}"
        )
    log.warning(f"env {config.env}: {clash}, so each copy gets its own process (workers={needed}){fewer}")
    return config.changed({"workers": needed})


def _checked_members(config: Config, spec: Spec) -> list[LearnerSettings]:
    """Each member's settings, once they are known to suit the task."""
    try:
        population = config.population
        members = population.learners(config.learner, config.seed)
        check_population(population, config.learner, config.replay, config.teachers, config.seed)
        _check_actors(config)
        copies = config.num_envs // (len(members) if isinstance(config.learner, OnPolicySettings) else 1)
        # No draw from a range may be refused later, so its ends are tried too.
        ends = [{key: value} for key, bounds in population.search.items() for value in bounds.ends]
        for member in [*members, *(Member(**end).over(members[0]) for end in ends)]:
            convolutions(member.encoder, spec)
            member.check(spec, config.replay, copies)
        if isinstance(config.learner, OnPolicySettings):
            config.learner.check_capacity(spec, config.replay, config.num_envs)
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    except ValueError as error:
        raise InputError(str(error)) from None
    Scores(len(members), config.population.score, spec)
    return members


def _check_actors(config: Config) -> None:
    """Actors are sent weights alone, and their packets cut every episode into pieces."""
    if not config.actors:
        return
    variety = config.population.variety(config.learner, config.replay.n_step, config.seed)
    if config.learner.lstm and config.population.count > 1:
        raise ValueError("actors: recurrent members must follow whole episodes; give actors=0, or one member")
    if keys := sorted(variety.varied.intersection(EXPLORATION) | {"observation_clip"} & {*variety.changing}):
        raise ValueError(
            f"actors: they cannot give members their own {keys[0]}; leave that out, or give actors=0"
        )


def _workers(config: Config, factory: Factory | None, one: VecEnv) -> int:
    if one.compiled:
        return 0
    if config.workers != "auto":
        return config.workers
    if config.actors or config.num_envs == 1 or one.batched:
        return 0
    with open_envs(config, factory, config.num_envs, config.seed) as envs:
        return suggest_workers(envs)
