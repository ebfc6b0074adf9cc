"""Who attends to whom: an attention critic's weights on the replay's latest steps.

A run stores them when it ends, so that its report needs neither the networks nor the environment.
"""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...envs.make import builtin_name
from ...marl.algorithms.actor_critic import ActorCritic
from ...marl.kernels.calling import computing
from ...marl.nn.critics import AttentionCritic
from ..storage.files import write_atomically
from ..storage.run_folder import ATTENTION
from .run_state import RunState

LATEST_STEPS = 10_000
MOST_STEPS = 1000  # evenly spaced among those
MOST_PAIRS = 1_000_000  # of agents, over all of these steps
MOST_AGENTS = 2000  # a map grows with their square


def store_attention(state: RunState, folder: Path) -> None:
    """Does nothing for another critic, an untrained one, an LSTM or a huge team. A failure only warns."""
    config = state.config
    if getattr(config.learner, "critic", None) != "attention" or config.learner.lstm or config.teachers.only:
        return
    if state.replay.spec.num_agents > MOST_AGENTS:
        return
    try:
        content = json.dumps(_summary(state), allow_nan=False)
        write_atomically(folder / ATTENTION, f"{content}\n".encode())
    except Exception as error:
        logging.getLogger("covey").warning(f"the run has no attention map ({type(error).__name__}: {error})")


def watch(state: RunState) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leader's weights [i, j, heads, N], the observations [A, D, N], and who is present [A, N].

    Of twin critics, the weights are the first one's.
    """
    replay = state.replay
    learner, row = state.population.place(state.evaluator.leader)
    assert isinstance(learner, ActorCritic) and isinstance(learner.critic, AttentionCritic)
    latest = min(len(replay), LATEST_STEPS)
    count = max(1, min(latest, MOST_STEPS, MOST_PAIRS // replay.spec.num_agents**2))
    rows = replay.transitions.stop - latest + torch.arange(count, device=replay.device) * latest // count
    members = len(learner.members)
    with computing(fused=False), torch.no_grad():
        batch = replay.batch(rows.repeat(members, 1), torch.ones(members, device=replay.device))
        weights = learner.critic.attention(*learner.inputs(batch).critic)
    return weights[row, 0].cpu().numpy(), batch.obs[row].cpu().numpy(), batch.present[row].cpu().numpy()


def by_pair(weights: np.ndarray, obs: np.ndarray) -> np.ndarray:
    """Rover-Tower's weights, with the towers renumbered at each step so that tower k guides rover k."""
    pairs = len(obs) // 2
    rovers = np.repeat(np.arange(pairs)[:, None], obs.shape[-1], 1)
    order = np.concatenate([rovers, pairs + obs[:pairs, :pairs].argmax(1)])  # [A, N]
    weights = np.take_along_axis(weights, order[:, None, None], 0)
    return np.take_along_axis(weights, order[None, :, None], 1)


def rover_weights(paired: np.ndarray) -> dict[str, np.ndarray]:
    """From `by_pair`, the weight by head that a rover gives to one agent of each kind."""
    pairs = len(paired) // 2
    mean = paired.mean(-1)
    own = np.eye(pairs, dtype=bool)
    rovers = mean[:pairs, :pairs]
    towers = mean[:pairs, pairs:]
    kinds = {"its own tower": towers[own], "another tower": towers[~own], "another rover": rovers[~own]}
    return {kind: weights.mean(0) for kind, weights in kinds.items() if len(weights)}


def _summary(state: RunState) -> dict[str, Any]:
    weights, obs, present = watch(state)
    agents = [agent.name for agent in state.replay.spec.agents]
    rovers = {}
    if builtin_name(state.config.env) == "rover_tower":
        weights = by_pair(weights, obs)
        agents = [f"{role} {pair}" for role in ("rover", "tower of") for pair in range(len(agents) // 2)]
        rovers = {kind: by_head.tolist() for kind, by_head in rover_weights(weights).items()}
    mean = (weights.mean(2) * present[:, None]).sum(-1) / present.sum(-1, keepdims=True).clip(1)
    matrix = mean.astype(float).round(6).tolist()
    return {"agents": agents, "steps": obs.shape[-1], "weights": matrix, "rovers": rovers}
