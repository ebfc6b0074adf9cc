"""The settings that a fork must keep, as its parent's state rests on them. Does not import torch."""

from operator import attrgetter
from typing import Any

from ...envs.errors import InputError
from ...marl.settings import Mark
from .schema import Config

_KEPT = (
    "env_args",
    "wrappers",
    "roles",
    "sides",
    "opponents",
    "league",
    "num_envs",
    "replay.capacity",
    "replay.start",
    "replay.prioritized",
    "population.count",
    "teachers.only",
    "teachers.replay",
)
# Members have these in common, but no stored state depends on them.
_FREE = ("update_every", "lr_scale", "horizon_scale", "bonus_lr", "quantiles")


def check_fork(parent: Config, config: Config) -> None:
    """Raises InputError if a run with `config` cannot go on from one with `parent`."""
    if (parent.learner.FAMILY, parent.learner.OWN_ALGORITHM) != (
        config.learner.FAMILY,
        config.learner.OWN_ALGORITHM,
    ):
        _refuse("algo", parent.algo, config.algo)
    then, now = _kept(parent, parent.seed), _kept(config, config.seed)
    for key, value in then.items():
        if now[key] != value:
            _refuse(key.replace("population.count", "population.size"), value, now[key])


def _kept(config: Config, seed: int) -> dict[str, Any]:
    kept = {key: attrgetter(key)(config) for key in _KEPT}
    kept |= {f"wrappers.{key}": value for key, value in kept.pop("wrappers").model_dump().items()}
    kept["actors"] = "1 or more" if config.actors else 0
    learner = config.learner
    kept |= {f"learner.{key}": x for key, x in learner.marked_values(Mark.COMMON).items() if key not in _FREE}
    try:
        members = config.population.learners(learner, seed)
    except ValueError as error:
        raise InputError(str(error)) from None
    for key in learner.structure:
        values = [str(member.structure[key]).rpartition(":")[2] for member in members]  # a file may move
        kept[f"learner.{key}"] = values[0] if len(set(values)) == 1 else ", ".join(values)
    return kept


def _refuse(key: str, then: object, now: object) -> None:
    raise InputError(
        f"{key}: a fork cannot change this from {then} to {now}, as the stored state rests on it; "
        "leave it as it was, or start from the weights alone with init_from"
    )
