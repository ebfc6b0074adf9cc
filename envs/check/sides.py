"""Finds from random play whether agents' rewards oppose each other, and who then is on whose side."""

import logging
import math
import time
from collections.abc import Sequence

import numpy as np

from ..errors import RunError
from ..spaces.spec import Spec
from ..vector.vec_env import VecEnv
from .trial import global_generators_kept

# Play stops after the first number of steps, or after any multiple of the second at which all is clear.
MOST_STEPS = 1000
LOOK_EVERY = 100
# Two parties whose rewards have a cosine beyond the first are with or against each other.
RELATED = 0.25
CLEARLY_RELATED = 0.8
# One reward that happens to follow another's by a step looks like opposition, but hardly this often.
LEAST_EVIDENCE = 4
QUIET_SECONDS = 10


def parties(spec: Spec) -> dict[str, tuple[int, ...]]:
    """Those who may be sides: the roles, or else each of two agents or of a turn-based game's."""
    if len(spec.roles) == 1 and (spec.num_agents == 2 or spec.turns):
        return {agent.name: (index,) for index, agent in enumerate(spec.agents)}
    return spec.roles


@global_generators_kept()
def find_sides(envs: VecEnv) -> list[list[str]]:
    """Each side as the names of its parties; empty if none oppose. `envs` needs a reset afterwards.

    Rewards that random play never earns cannot show anything. A fault is left for the run to meet and place.
    """
    named = parties(envs.spec)
    if len(named) < 2:
        return []
    rng = np.random.default_rng(0)
    rewards = []
    cosine = np.eye(len(named))
    speak_at = time.monotonic() + QUIET_SECONDS
    try:
        step = envs.reset(seed=0)
        for count in range(1, MOST_STEPS + 1):
            step = envs.step(envs.spec.random_actions(step.mask, rng))
            rewards.append(step.true_reward[0].copy())
            if time.monotonic() > speak_at:
                speak_at = math.inf
                logging.getLogger("covey").warning(
                    f"playing up to {MOST_STEPS:,} random steps to see whether the agents compete; "
                    "to skip this in a run, give sides=null or name the sides"
                )
            if count % LOOK_EVERY == 0:
                cosine = _cosines(np.array(rewards), list(named.values()), envs.spec.turns)
                if (np.abs(cosine) > CLEARLY_RELATED).all():
                    break
    except RunError:
        return []
    allied = (cosine > RELATED) | np.eye(len(named), dtype=bool)
    side_of = np.linalg.matrix_power(allied, len(named)).argmax(1)  # the first of each one's allies' allies
    if not (cosine[side_of[:, None] != side_of] < -RELATED).any():
        return []
    return [
        [name for name, side in zip(named, side_of, strict=True) if side == n] for n in np.unique(side_of)
    ]


def _cosines(rewards: np.ndarray, groups: Sequence[tuple[int, ...]], turns: bool) -> np.ndarray:
    """Between the groups' rewards, from each agent's [steps, A]; 0 where there is too little to tell.

    It is their changes that are compared, since two rewards that drift slowly correlate by chance. In a
    turn-based game the changes of any two would oppose, as the agents are paid in turn.
    """
    series = np.stack([rewards[:, group].mean(1) for group in groups])
    if not turns:
        series = np.diff(series)
    moves = (series != 0).astype(float)
    lengths = np.linalg.norm(series, axis=1)
    cosine = series @ series.T / np.outer(lengths, lengths).clip(min=1e-300)
    return np.where(moves @ moves.T >= (1 if turns else LEAST_EVIDENCE), cosine, 0)
