"""Estimates a run's memory, and refuses one that cannot fit."""

from collections.abc import Sequence
from operator import attrgetter

import torch

from ...envs.errors import InputError, amount
from ...envs.machine import usable_memory
from ...envs.spaces.spec import Spec
from ...marl.footprint import footprint
from ...marl.replay.buffer import least_capacity, row_bytes
from ...marl.settings import LearnerSettings
from ...marl.settings.on_policy import OnPolicySettings
from .schema import Config

PROGRAM_BYTES = 400 << 20  # Python with torch and the compiled kernels
SAVING_BYTES = 200 << 20  # the most that is held of a replay's rows while they are written


def estimate(config: Config, spec: Spec, members: list[LearnerSettings]) -> dict[str, int]:
    """The bytes that a resolved run takes at its peak beyond `PROGRAM_BYTES`, by the key that drives them.

    The replay counts as full, since a run can be extended. The environment's own memory is not known.
    """
    learner = config.learner
    footprints = [footprint(member, spec) for member in members]
    weights, update, acting, review = (4 * sum(counts) for counts in zip(*footprints, strict=True))
    row = row_bytes(spec)
    floats = 4 * (spec.num_agents * spec.obs_size + spec.state_size)
    capacity = config.replay.capacity
    stored = capacity * row + len(members) * max(member.replay_bytes(spec, capacity) for member in members)
    per_copy = acting + 4 * max(row, floats)
    needs = {
        "replay.capacity": stored + min(stored, SAVING_BYTES),
        # Weights, targets, Adam's moments and gradients; and the first four thrice more while they are saved.
        "learner.hidden": 17 * weights,
        "learner.batch_size": learner.batch_size * update,
        "num_envs": config.num_envs * per_copy,
        "eval.copies": _evaluated(config) * per_copy,
    }
    if isinstance(learner, OnPolicySettings):
        rollout = learner.rollout * config.num_envs // len(members)
        needs["learner.batch_size"] = min(learner.batch_size, rollout) * update
        needs["learner.rollout"] = rollout * (acting + review)
    if league := config.league_settings:  # each policy as it is stored, as it plays, and while it is saved
        needs["league.size"] = league.size * (2 * weights + config.num_envs * acting) // len(members)
    if len(members) > 1 and config.population.transfer.method in ("distill", "copy_or_distill"):
        needs["population.transfer.batch_size"] = (
            config.population.transfer.batch_size * update // len(members)
        )
    return needs


def check_memory(
    config: Config, spec: Spec, members: list[LearnerSettings], sides: Sequence[Config] = ()
) -> None:
    """`sides` are the configs of those that have a learner of their own."""
    if config.replay.capacity < (least := least_capacity(spec, config.num_envs)):
        raise InputError(
            f"replay.capacity: {config.replay.capacity} is too small for num_envs={config.num_envs}; "
            f"give at least {least}"
        )
    memory = usable_memory()
    _check(
        config,
        estimate(config, spec, members),
        PROGRAM_BYTES + sum(sum(estimate(side, spec, [side.learner]).values()) for side in sides),
        memory,
        f"it may use {_gibibytes(memory)} of this machine",
    )


def check_gpu_memory(config: Config, spec: Spec, members: list[LearnerSettings]) -> None:
    """A GPU holds a mirror of the whole replay too. Others may be using it, so only what is free counts."""
    device = config.device
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    _check(config, estimate(config, spec, members), 0, free, f"device={device} has {_gibibytes(free)} free")


def _check(config: Config, needs: dict[str, int], overhead: int, memory: int, available: str) -> None:
    total = overhead + sum(needs.values())
    if total <= memory:
        return
    key = max(needs, key=lambda key: needs[key])
    value = amount(attrgetter(key)(config))
    message = f"{key}: with {value}, the run needs about {_gibibytes(total)}, and {available}"
    message += f"; give a smaller {key}"
    critic = getattr(config.learner, "critic", None)
    if key.startswith("learner.") and critic in ("concat", "central"):
        message += f", or learner.critic=uniform: a {critic} critic grows with the square of the team's size"
    raise InputError(message)


def _evaluated(config: Config) -> int:
    return min(config.eval.copies, max(config.eval.episodes, config.eval.final_episodes))


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size < 2**40 else f"{amount(size >> 30)} GiB"
