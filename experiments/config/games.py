"""Settles a game's part of a config once its agents are known: sides, opponents, and the sides' learners."""

import logging
from typing import Any

from ...envs.check.sides import find_sides, parties
from ...envs.errors import InputError
from ...envs.paths import user_path
from ...envs.spaces.seating import for_side, seated
from ...envs.spaces.spec import Spec
from ...envs.vector.vec_env import VecEnv
from ...marl.rng import derive_seed
from ...marl.user_parts import is_own
from .defaults import completed
from .functions import anchored
from .reading import flatten, merge
from .schema import Config
from .validation import validate

log = logging.getLogger("covey")

RANDOM = "random"
# What a side's own learner has in common with the run.
_COMMON = {"env", "num_envs", "steps", "device"}


def with_seats(spec: Spec, config: Config) -> Spec:
    if not (config.sides or config.opponents):
        return spec
    sides = {name: side.agents or [name] for name, side in (config.sides or {}).items()}
    return seated(spec, sides, config.opponents or {}, config.sides_apart)


def with_sides(config: Config, envs: VecEnv) -> Config:
    """With the sides that random play in `envs` shows, unless the user has said."""
    if "sides" in config.model_fields_set:
        return config
    sides = find_sides(envs)
    if sides:
        log.warning(
            f"env {config.env}: the rewards of {' and '.join(map('+'.join, sides))} oppose each other, so "
            "each is a side with results of its own; if they do not compete, give sides=null"
        )
    elif config.league and len(named := parties(envs.spec)) == 2:
        sides = [[name] for name in named]
    return config.changed({"sides": sides})


def with_opponents_anchored(config: Config) -> Config:
    opponents = {name: _anchored(name, player) for name, player in (config.opponents or {}).items()}
    return config.changed({"opponents": opponents}) if opponents else config


def _anchored(name: str, player: str) -> str:
    if player.strip().lower() == RANDOM:
        return RANDOM
    if user_path(player).is_dir():
        return str(user_path(player).resolve())
    if is_own(player):
        return anchored(player)
    hint = (
        f"name its function too, as in {player}:play" if player.endswith(".py") else "there is no such folder"
    )
    raise InputError(f"opponents.{name}: {player}: {hint}; give random, a run's folder, or file.py:function")


def with_side_learners(given: Config, spec: Spec, compiled: bool) -> Config:
    """With every setting of each side's own learner. `spec` has its seats.

    If all sides have one, the first's becomes the run's own.
    """
    run = given.given()
    apart = [name for name in given.sides_apart if name in spec.learning_sides]
    if idle := sorted(set(given.sides_apart) - set(apart)):
        raise InputError(f"sides.{idle[0]}: its agents are all opponents, which do not learn; leave one out")
    wanted = {name: _side_given(given, name) for name in apart}
    if apart and not spec.played_by("learner"):
        first = apart.pop(0)
        run = {key: x for key, x in run.items() if key not in ("learner", "replay")} | wanted[first]
        run["sides"][first] = {"agents": run["sides"][first].get("agents", [])}
    copies = completed(validate(Config, run), spec, compiled).num_envs
    for name in apart:
        try:
            own = validate(Config, wanted[name] | {"env": given.env, "num_envs": copies})
            own = completed(own, for_side(spec, name), compiled)
            own.learner.check(spec, own.replay, copies)
        except (InputError, ValueError) as error:
            raise InputError(f"sides.{name}.{error}") from None
        run["sides"][name] |= own.model_dump(include={"algo", "learner", "replay"})
    return validate(Config, run)


def _side_given(config: Config, name: str) -> dict[str, Any]:
    """With the run's algorithm, a side starts from the run's settings; with another, from its defaults."""
    side = (config.sides or {})[name]
    own = {"algo": side.algo or config.algo, "learner": side.learner, "replay": side.replay}
    for key, value in flatten(side.model_dump(include={"algo", "learner"})):
        schedule = str(value).partition(":")[2][:1].isdigit()
        if is_own(value) and not schedule and value != dict(flatten(config.model_dump())).get(key):
            raise InputError(
                f"sides.{name}.{key}: code of your own can be only the run's {key}; give it there"
            )
    if own["algo"].lower() != config.algo.lower():
        return own
    return merge({key: x for key, x in config.given().items() if key in ("learner", "replay")}, own)


def side_config(config: Config, name: str) -> Config:
    """Of a side's own learner, from a resolved config."""
    own = (config.sides or {})[name].model_dump(exclude={"agents"})
    seed = derive_seed(config.seed, "side", name)
    return validate(Config, config.model_dump(include=_COMMON) | own | {"seed": seed})


def uses_state(config: Config) -> bool:
    """Whether any learner reads the environment's global state."""
    sides = (config.sides or {}).values()
    return config.learner.uses_state or any(
        side.learner.get("critic") == "central" or side.learner.get("mixer") == "qmix" for side in sides
    )


def check_game(config: Config, spec: Spec) -> None:
    """Refuses what a game cannot do, and warns of what would mislead in it."""
    contest = len(spec.learning_sides) > 1
    if config.league and not contest:
        raise InputError(
            "league: it needs two sides that learn, and "
            + ("opponents play all others" if spec.sides else "none were found")
            + "; name them, as in sides=[red,blue], or leave league out"
        )
    given = {"opponents": config.opponents, "league": config.league, "sides": config.sides_apart}
    for key in (key for key, value in given.items() if value):
        if config.actors:
            raise InputError(
                f"actors: they play one learner's weights alone, and so cannot serve {key}; give 0"
            )
        if config.teachers.only:
            raise InputError(f"teachers.only: a policy that only imitates cannot be trained with {key}")
    if contest and config.ranks_by_return:
        _warn_of_mean_returns(config)


def _warn_of_mean_returns(config: Config) -> None:
    """Where matches cannot take the place of the mean over all sides."""
    instead = "eval.objective=role/ROLE"
    if config.actors:
        log.warning("actors: their evaluators play no matches, so the best checkpoint is simply the latest")
    if config.population.count > 1 and (config.actors or config.population.score.source == "training"):
        log.warning(
            "population: members are ranked by the mean return of all sides, which says nothing of their "
            f"strength; give population.score.source=evaluation and actors=0, or {instead}"
        )
    if config.stop_at_return is not None:
        log.warning(f"stop_at_return: it is compared with the mean over all sides; give {instead}")
