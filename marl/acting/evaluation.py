"""Plays whole episodes with a fixed policy. The same seed gives every policy the same episodes."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...envs.vector.info import Info
from ...envs.vector.vec_env import VecEnv
from ..nn.policy import Player, Policy
from ..rng import Rng, derive_seed

NOBODY = -1  # in a seat


class Evaluation(NamedTuple):
    returns: np.ndarray  # [episodes, A], of the true reward
    steps: int
    info: list[Info]  # of each episode
    cut_off: int  # how many had not ended after `max_length` steps, and count with what they had by then


class SeatedPlayer(Player):
    """Plays where the policy's agent i is the environment's agent `seats[i]`. None keeps the order.

    A larger team fills the policy's seats several times over, each time as a further copy.
    """

    def __init__(
        self, policy: Policy, copies: int, rng: Rng | None = None, seats: Sequence[int] | None = None
    ) -> None:
        self.turns = 1 if seats is None else len(seats) // policy.team.size
        super().__init__(policy, copies * self.turns, rng)
        self.seats = None if seats is None else np.array(seats)
        order = np.arange(policy.team.size) if self.seats is None else self.seats
        self.seat_of = np.argsort(order)[np.count_nonzero(order == NOBODY) :]  # of each of the agents

    def forget(self, copies: np.ndarray | slice = slice(None)) -> None:
        self.memory.reshape(len(self.memory) // self.turns, self.turns, *self.memory.shape[1:])[copies] = 0

    def memory_by_agent(self) -> list[np.ndarray]:
        """Views of the first copy's, in the environment's order."""
        return [self.memory[divmod(seat, self.policy.team.size)] for seat in self.seat_of]

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray) -> np.ndarray:
        if self.seats is None:
            return super().act(obs, mask, alive)
        obs, mask, alive = (x.take(self.seats, 1) for x in (obs, mask, alive))
        seated = obs, mask, alive & (self.seats != NOBODY)
        actions = super().act(*(x.reshape(*self.memory.shape[:2], *x.shape[2:]) for x in seated))
        return actions.reshape(*alive.shape, -1).take(self.seat_of, 1)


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
    """Each copy plays a fixed number of episodes: taking the first to finish would favour short ones."""
    copies = envs.num_envs
    finished = []
    infos: list[Info] = []
    steps = 0
    cut_off = 0
    for turn, first in enumerate(range(0, episodes, copies)):
        step = envs.reset(seed=seed + turn)
        player = SeatedPlayer(policy, copies, rng, seats)
        count = min(copies, episodes - first)
        playing = np.arange(copies) < count
        returns = np.zeros((copies, envs.spec.num_agents))
        info: dict[int, Info] = {}
        for _ in range(max_length):
            step = envs.step(player.act(step.obs, step.mask, step.alive), playing)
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
