"""Plays whole episodes with a fixed policy. The same seed gives every policy the same episodes."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...envs.vector.info import Info
from ...envs.vector.vec_env import VecEnv
from ..nn.policy import Player, Policy
from ..rng import Rng, derive_seed
from .players import Contestant
from .seating import Seating

# From obs, mask and alive to actions.
Act = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Evaluation(NamedTuple):
    returns: np.ndarray  # [episodes, A], of the true reward
    steps: int
    info: list[Info]  # of each episode
    cut_off: int  # how many had not ended after `max_length` steps, and count with what they had by then


class SeatedPlayer(Player):
    """`seats` are those of a `Seating`. None keeps the policy's own order."""

    def __init__(
        self, policy: Policy, copies: int, rng: Rng | None = None, seats: Sequence[int] | None = None
    ) -> None:
        self.seats = seats
        self.seating = Seating(seats or range(policy.team.size), policy.team.size)
        super().__init__(policy, copies * self.seating.turns, rng)

    def forget(self, copies: np.ndarray | slice = slice(None)) -> None:
        turns = self.seating.turns
        self.memory.reshape(len(self.memory) // turns, turns, *self.memory.shape[1:])[copies] = 0

    def memory_by_agent(self) -> list[np.ndarray]:
        """Views of the first copy's, in the environment's order."""
        return [self.memory[divmod(seat, self.seating.size)] for seat in self.seating.seat_of]

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray) -> np.ndarray:
        if self.seats is None:
            return super().act(obs, mask, alive)
        return self.seating.unseated(super().act(*self.seating.seated(obs, mask, alive)))


def action_rng(policy: Policy, seed: int, deterministic: bool) -> Rng | None:
    """What a policy draws its actions from in the episodes of `seed`, unless it takes its best."""
    return None if deterministic else Rng(derive_seed(seed, "actions"), policy.scaling.mean.device)


def evaluate(
    envs: VecEnv,
    policy: Policy,
    episodes: int,
    seed: int,
    max_length: int,
    rng: Rng | None = None,
    seats: Sequence[int] | None = None,
) -> Evaluation:
    return _play(
        envs, lambda _: SeatedPlayer(policy, envs.num_envs, rng, seats).act, episodes, seed, max_length
    )


def evaluate_contestant(
    envs: VecEnv, contestant: Contestant, episodes: int, seed: int, max_length: int, deterministic: bool
) -> Evaluation:
    def begin(turn: int) -> Act:
        player = contestant(envs.num_envs, derive_seed(seed, "actions", turn))
        return partial(player.act, deterministic=deterministic)

    return _play(envs, begin, episodes, seed, max_length)


def _play(envs: VecEnv, begin: Callable[[int], Act], episodes: int, seed: int, max_length: int) -> Evaluation:
    """Each copy plays a fixed number of episodes: taking the first to finish would favour short ones."""
    copies = envs.num_envs
    finished = []
    infos: list[Info] = []
    steps = 0
    cut_off = 0
    for turn, first in enumerate(range(0, episodes, copies)):
        step = envs.reset(seed=seed + turn)
        act = begin(turn)
        count = min(copies, episodes - first)
        playing = np.arange(copies) < count
        returns = np.zeros((copies, envs.spec.num_agents))
        info: dict[int, Info] = {}
        for _ in range(max_length):
            step = envs.step(act(step.obs, step.mask, step.alive), playing)
            returns += step.true_reward
            info |= envs.final_info
            steps += int(playing.sum())
            playing = playing & ~step.done
            if not playing.any():
                break
        else:
            cut_off += int(playing.sum())
            info |= {copy: so_far for copy, so_far in envs.running_info().items() if playing[copy]}
        finished.append(returns[:count])
        infos += [info.get(copy, {}) for copy in range(count)]
    if cut_off:
        logging.getLogger("covey").warning(
            f"{cut_off} of {episodes} evaluation episodes were cut off after eval.max_length={max_length} "
            "steps; if the environment has no time limit, give it one with wrappers.time_limit"
        )
    return Evaluation(np.concatenate(finished), steps, infos, cut_off)
