"""A few steps before a run starts: is the API Gymnasium's, and can copies share a process?"""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..errors import InputError, RunError
from ..external.adapters import OldApi
from ..external.group import ExternalGroup
from ..external.vec_env import ExternalVec
from ..vector.arrays import StepArrays
from ..vector.vec_env import VecEnv

STEPS = 8
# An environment that ignores its seed can repeat itself by luck, but hardly this often.
CONFIRMATIONS = 10


class Trial(NamedTuple):
    clash: str | None = None  # why two copies cannot live in one process
    warnings: tuple[str, ...] = ()


def try_out(envs: VecEnv) -> Trial:
    """Tries one copy, alone and then beside another. `envs` is of no use afterwards.

    Raises InputError for an API of another form. Other faults are left for the run to meet and place.
    """
    if not isinstance(envs, ExternalVec):
        return Trial()
    try:
        alone = envs.apply(_alone)
    except RunError:
        return Trial()
    if isinstance(alone, str):
        raise InputError(f"env: {alone}")
    checksum, warnings = alone
    try:
        return Trial(envs.apply(_clash, checksum), warnings)
    except RunError as error:
        cause = str(error).partition(": ")[2].partition("\n")[0]
        return Trial(f"with a second copy in its process, {cause}", warnings)


def _alone(group: ExternalGroup) -> tuple[int, tuple[str, ...]] | str:
    """The checksum of its play and the warnings; or what is wrong with its API."""
    try:
        return _play(group), tuple(sorted(group.warnings))
    except RunError as error:
        if isinstance(error.__context__, OldApi):
            return str(error.__context__)
        raise


def _clash(group: ExternalGroup, alone: int) -> str | None:
    try:
        with global_generators_kept():
            other = group.another()
    except InputError as error:
        return f"a second copy in one process fails ({error.__cause__ or error})"
    if other.envs[0] is group.envs[0]:  # a slip of the factory, which a run refuses
        return None
    try:
        buffers = StepArrays(other.spec, 1)
        buffers.calls = group.buffers.calls  # which the timeout watches
        other.attach(buffers)
        for _ in range(CONFIRMATIONS):
            if _play_or_fail(group, other) == alone or _play_or_fail(group) != alone:
                return None
        return "copies in one process share state, so that each changes what the others see"
    finally:
        other.close()


def _play_or_fail(group: ExternalGroup, other: ExternalGroup | None = None) -> int | None:
    try:
        return _play(group, other)
    except RunError:
        return None


def _play(group: ExternalGroup, other: ExternalGroup | None = None) -> int:
    """A checksum of what `group` shows and pays, while `other` plays other episodes between its steps."""
    checksum = 0
    with global_generators_kept():
        others = _steps(other, seed=1) if other else iter(())
        for _ in _steps(group, seed=0):
            step = group.buffers.step
            checksum = zlib.crc32(step.true_reward.data, zlib.crc32(step.obs.data, checksum))
            # Drawing from a global generator spoils a run's repeatability, but not what it learns.
            with global_generators_kept():
                next(others, None)
    return checksum


def _steps(group: ExternalGroup, seed: int) -> Iterator[None]:
    buffers = group.buffers
    rng = np.random.default_rng(seed)
    buffers.episode.fill(-1)
    buffers.active.fill(True)
    buffers.outcome.fill(0)
    group.reset(seed)
    yield
    for _ in range(STEPS):
        buffers.actions[:] = group.spec.random_actions(buffers.step.mask, rng)
        buffers.outcome.fill(0)
        group.step(seed)
        yield


@contextmanager
def global_generators_kept() -> Iterator[None]:
    generators = [(np.random.set_state, np.random.get_state()), (random.setstate, random.getstate())]
    if torch := sys.modules.get("torch"):
        generators.append((torch.set_rng_state, torch.get_rng_state()))
    try:
        yield
    finally:
        for restore, state in generators:
            restore(state)
