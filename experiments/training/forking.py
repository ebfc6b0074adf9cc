"""`fork_from`: a new run that goes on from another's latest checkpoint, with its replay, its logs and all."""

import shutil
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ...envs.errors import InputError
from ...marl.settings.learner import OffPolicySettings
from ...populations.members import N_STEP
from ..config.forks import check_fork
from ..config.schema import Config
from ..config.validation import validate
from ..storage.checkpoints import Checkpoints
from ..storage.files import writing
from ..storage.run_folder import RunFolder
from .metrics import Row, settings_event
from .run_state import RunState
from .runner import Snapshot
from .teachers import read_teachers

# Where a checkpoint holds the generators that another `seed` replaces.
_GENERATORS = (
    ("population", "noise"),
    ("controller", "rng"),
    ("controller", "teaching", "rng"),
    ("controller", "teaching", "noise"),
    ("loop", "buffer", "noise"),
    ("loop", "source", "noise"),
    ("loop", "source", "rng"),
)
# With another value of one of these, the parent's best score is no measure for the fork.
_SCORING = {"objective", "minimize", "keep", "env_args", "deterministic", "max_length"}


@dataclass(frozen=True)
class Fork:
    parent: Path
    log_position: dict[str, int]
    events: tuple[Row, ...]
    same_episodes: bool  # False if the environment could not be replayed

    def copy_logs(self, run: Path) -> None:
        """Whole. Opening them at `log_position` drops what the parent has logged since its checkpoint."""
        with writing(run):
            for name in ("metrics.jsonl", "events.jsonl"):
                if (self.parent / name).is_file():
                    shutil.copyfile(self.parent / name, run / name)
            (run / "tensorboard").mkdir(exist_ok=True)
            for file in (self.parent / "tensorboard").glob("events.out.tfevents.covey*"):
                shutil.copyfile(file, run / "tensorboard" / file.name)


def take_over(state: RunState, run: str) -> Fork:
    """Puts `state` where `run` is, but for what their configs have differently. `run` is only read."""
    config = state.config
    try:
        with RunFolder.open(run) as folder:
            parent = validate(Config, folder.config)
    except InputError as error:
        raise InputError(f"fork_from: {error}") from None
    check_fork(parent, config)
    saved: Snapshot = Checkpoints(folder.path).load("latest", state.tables, partial(_check_fit, state))
    training = saved["training"]
    retuned = _retune(training["population"]["members"], parent, config)
    if config.seed != parent.seed:
        _reseed(training, state.state_dict())
    if config.eval.model_dump(include=_SCORING) != parent.eval.model_dump(include=_SCORING) or (
        config.population.score.role != parent.population.score.role
    ):
        training["judge"].pop("ladder", None)
        training["judge"] |= {"best": {}, "best_score": state.evaluator.best_score}
    if config.callbacks != parent.callbacks:
        training.pop("callbacks", None)
    if config.teachers.runs != parent.teachers.runs:
        training["teachers"] = read_teachers(config, state.population.spec)
    same_episodes = state.load_state_dict(training)

    state.callbacks.stopped_by = None
    step = state.loop.steps
    for member in retuned:
        cohort, row = state.population.place(member)
        cohort.restore_constants(row)
    if _pace(config) != _pace(parent):
        state.sampler.origin = [max(step, config.replay.start), state.loop.updates]
    if _schedule(config) != _schedule(parent):
        state.controller.reschedule(config.num_envs)
    events = (settings_event(state.population, step),) if retuned and state.population.variety.varied else ()
    return Fork(folder.absolute, saved["logs"], events, same_episodes)


def _check_fit(state: RunState, saved: Snapshot) -> None:
    config = state.config
    if saved["policies"]["spec"] != state.population.spec.to_json():
        raise InputError(
            f"env: {config.env} has other agents or spaces than {config.fork_from} was trained on"
        )
    done = saved["policies"]["step"]
    if config.steps <= done - config.num_envs * max(1, config.actors):
        raise InputError(
            f"steps: {config.steps} is the fork's total, but it starts at step {done}; give more"
        )


def _retune(saved: list[dict[str, Any]], parent: Config, config: Config) -> list[int]:
    """A member keeps what it has been tuned to, unless the fork would have started it with something else.

    Returns the members that have changed.
    """
    retuned = []
    for member, (then, now) in enumerate(
        zip(_starts(parent, parent.seed), _starts(config, parent.seed), strict=True)
    ):
        changes = {key: value for key, value in now.items() if value != then.get(key, value)}
        if changes:
            retuned.append(member)
        if N_STEP in changes:
            saved[member][N_STEP] = changes.pop(N_STEP)
        saved[member]["settings"] |= changes
    return retuned


def _starts(config: Config, seed: int) -> list[dict[str, Any]]:
    learners = config.population.learners(config.learner, seed)
    n_steps = config.population.variety(config.learner, config.replay.n_step, seed).n_steps
    return [learner.model_dump() | {N_STEP: n} for learner, n in zip(learners, n_steps, strict=True)]


def _reseed(training: dict[str, Any], fresh: dict[str, Any]) -> None:
    for *path, name in _GENERATORS:
        if name in (own := reduce(getitem, path, fresh)):  # actors have theirs elsewhere
            reduce(getitem, path, training)[name] = own[name]


def _pace(config: Config) -> tuple[float, ...]:
    fastest = config.population.variety(config.learner, config.replay.n_step, config.seed).fastest
    learner = fastest or config.learner
    if isinstance(learner, OffPolicySettings):
        return learner.updates_per_step, learner.update_every
    return learner.update_rate, learner.batch_size


def _schedule(config: Config) -> dict[str, Any]:
    return config.population.transfer.model_dump(include={"method", "trigger", "every", "delay", "least_gap"})
