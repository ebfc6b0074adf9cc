"""`covey crossplay`: every run with every other, on the same episodes."""

import logging
from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from ...envs.check.sides import find_sides
from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...envs.vector.vec_env import VecEnv
from ...marl.acting.evaluation import evaluate_contestant
from ...marl.acting.matches import Match
from ...marl.acting.players import AtRandom, Contestant, Reseated, lineup
from ...marl.kernels.calling import computing
from ...marl.rng import derive_seed
from ...populations.ratings import ratings
from ..config.games import RANDOM, with_seats
from ..config.reading import merge
from ..config.resolving import open_envs
from ..config.schema import Config
from ..config.validation import validate
from ..storage.run_folder import RunFolder
from .contestants import learned
from .resizing import seating_of
from .stored import read_policies
from .summary import interval_of
from .trusted_code import policy_parts

log = logging.getLogger("covey")

MOST_RUNS = 64  # the episodes grow with the square
RESAMPLES = 200


class Estimate(TypedDict):
    mean: float
    ci: list[float | None]


class Crossplay(TypedDict):
    """`docs/games.md` describes each key."""

    env: str
    runs: list[str]
    episodes: int
    competitive: bool
    sides: dict[str, list[str]]
    payoffs: dict[str, list[list[Estimate | None]]]
    ratings: list[Estimate | None]
    self_play: float | None
    cross_play: float | None


class Entrant(NamedTuple):
    contestant: Contestant
    agents: set[int]  # that it can play


def crossplay(
    runs: Sequence[str], checkpoint: str, episodes: int | None, seed: int, settings: dict[str, Any]
) -> Crossplay:
    """The first run gives the environment, to which `settings` are changes. `random` may stand for a run."""
    folders = [run for run in runs if not _is_random(run)]
    if not folders or not 2 <= len(runs) <= MOST_RUNS:
        raise InputError(
            f"give from 2 to {MOST_RUNS} runs; the word random may stand for all but one of them"
        )
    configs = [_config_of(run) for run in folders]
    _warn_if_unlike(folders, configs)
    config = validate(Config, merge(configs[0].given(), settings)).for_evaluation()
    episodes = episodes or config.eval.final_episodes
    copies = min(episodes, config.eval.copies)
    with computing(), open_envs(config.without_game(), None, copies, seed, state=False) as envs:
        spec = envs.spec
        entrants = [_entrant(run, checkpoint, spec, config.env) for run in runs]
        sides = _sides(config, envs, told="sides" in settings)
        parts = sides or _halves(spec)

        @cache
        def play(team: tuple[int, ...]) -> np.ndarray | None:
            """The returns [episodes, A] when entrant `team[n]` plays part n, if they all can."""
            seated = [(agents, entrants[who]) for agents, who in zip(parts.values(), team, strict=True)]
            if not all(entrant.agents.issuperset(agents) for agents, entrant in seated):
                return None
            everybody = lineup(spec, *((agents, entrant.contestant) for agents, entrant in seated))
            rules = derive_seed(seed, "covey crossplay"), config.eval.max_length, config.eval.deterministic
            return evaluate_contestant(envs, everybody, episodes, *rules).returns

        returns = {}  # by part, and by who plays it and who the rest
        for (place, part), own, other in product(enumerate(parts), range(len(runs)), range(len(runs))):
            played = play(tuple(own if n == place else other for n in range(len(parts))))
            if played is not None and (sides or place == 0):
                returns[part, own, other] = (played[:, parts[part]] if sides else played).mean(1)
    if not returns:
        raise InputError("no two of these runs have learned all the agents between them; add random")
    if episodes > 1 and config.eval.deterministic and not any(np.ptp(each) for each in returns.values()):
        log.warning(
            "every pairing had one result in all its episodes; for intervals, give eval.deterministic=false"
        )
    return {
        "env": config.env,
        "runs": list(runs),
        "episodes": episodes,
        "competitive": bool(sides),
        "sides": {name: [spec.agents[i].name for i in agents] for name, agents in parts.items()},
        "payoffs": {
            part: [[_estimate(returns.get((part, i, j))) for j in range(len(runs))] for i in range(len(runs))]
            for part in dict.fromkeys(part for part, _, _ in returns)
        },
        "ratings": _ratings(returns, list(sides), len(runs)),
        "self_play": None if sides else _mean([x for (_, i, j), x in returns.items() if i == j]),
        "cross_play": None if sides else _mean([x for (_, i, j), x in returns.items() if i != j]),
    }


def _is_random(run: str) -> bool:
    return run.lower() == RANDOM and not Path(run).is_dir()


def _config_of(run: str) -> Config:
    with RunFolder.open(run) as folder:
        return validate(Config, folder.config).for_evaluation()


def _warn_if_unlike(runs: Sequence[str], configs: Sequence[Config]) -> None:
    for run, config in zip(runs, configs, strict=True):
        if keys := [
            key for key in ("env", "env_args", "wrappers") if getattr(config, key) != getattr(configs[0], key)
        ]:
            log.warning(
                f"{run} was trained with another {' and '.join(keys)}, and plays with those of {runs[0]}"
            )


def _entrant(run: str, checkpoint: str, spec: Spec, env: str) -> Entrant:
    if _is_random(run):
        return Entrant(partial(AtRandom, spec), set(range(spec.num_agents)))
    stored = read_policies(run, checkpoint)
    trained = Spec.from_json(stored["spec"])
    try:
        seating = seating_of(stored, spec, env)
    except InputError as error:
        raise InputError(f"{run} does not fit: {str(error).removeprefix('env: ')}") from None
    with policy_parts(run, stored, trusted=True).in_use():  # like the environment's code
        team = learned(stored)
    return Entrant(partial(Reseated, team, seating), set(seating.players_of(trained.learning)))


def _sides(config: Config, envs: VecEnv, *, told: bool) -> dict[str, list[int]]:
    """A run of an earlier release has none, so they are looked for."""
    if not (config.sides or told):
        config = config.changed({"sides": find_sides(envs)})
    return with_seats(envs.spec, config).sides


def _halves(spec: Spec) -> dict[str, list[int]]:
    """Of a team that cooperates: its first role and the others, or else its first agents and its last."""
    if spec.num_agents < 2:
        raise InputError(
            "the task has one agent, and so nobody to play with; compare runs with `covey report`"
        )
    role, first = next(iter(spec.roles.items()))
    if len(spec.roles) == 1:
        role, first = "first half", range(spec.num_agents // 2)
    return {role: list(first), "the rest": [agent for agent in range(spec.num_agents) if agent not in first]}


def _estimate(returns: np.ndarray | None) -> Estimate | None:
    return None if returns is None else {"mean": float(returns.mean()), "ci": interval_of(returns)}


def _mean(returns: list[np.ndarray]) -> float | None:
    return float(np.mean(returns)) if returns else None


def _ratings(
    returns: dict[tuple[str, int, int], np.ndarray], sides: list[str], count: int
) -> list[Estimate | None]:
    """Of the runs that play every side. The intervals come from resampling the episodes."""
    rated = [run for run in range(count) if sides and all((side, run, run) in returns for side in sides)]
    estimates: list[Estimate | None] = [None] * count
    if len(rated) < 2:
        return estimates
    episodes = len(next(iter(returns.values())))
    wins = np.zeros((len(rated), len(rated), episodes))
    for (a, i), (b, j) in combinations(enumerate(rated), 2):
        own, theirs = (np.stack([returns[side, *pair] for side in sides]) for pair in ((i, j), (j, i)))
        wins[a, b] = Match(own, theirs).wins
        wins[b, a] = 1 - wins[a, b]
    draws = np.random.default_rng(0).multinomial(episodes, np.full(episodes, 1 / episodes), RESAMPLES)
    ends = np.quantile([ratings(wins @ counts) for counts in draws], [0.025, 0.975], axis=0)
    for run, rating, interval in zip(rated, ratings(wins.sum(-1)).tolist(), ends.T.tolist(), strict=True):
        estimates[run] = {"mean": rating, "ci": interval if episodes > 1 else [None, None]}
    return estimates
