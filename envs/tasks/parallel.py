"""One copy of a compiled task as a PettingZoo environment."""

import secrets
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ..errors import InputError
from ..vector.seeding import episode_seed
from .task import GOES_ON, TERMINATED, Task


class CompiledEnv(ParallelEnv):
    """After `reset(seed=s)` it plays the episodes of copy 0 of `make_vec(name, seed=s)`."""

    def __init__(self, name: str, task: Task, render_mode: str | None) -> None:
        if task.spec.turns:
            raise InputError(f"{name}: its agents take turns; for that API, use PettingZoo's own game")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f'render_mode: {render_mode!r} is not offered; use "rgb_array"')
        self.metadata = {
            "name": name,
            "render_modes": ["rgb_array"],
            "render_fps": 10,
            "is_parallelizable": True,
        }
        self.task = task
        self.render_mode = render_mode
        team = task.spec.agents
        self.possible_agents = [agent.name for agent in team]
        self.agents = []
        self.observation_spaces = {agent.name: agent.observation_space for agent in team}
        self.action_spaces = {agent.name: agent.action_space for agent in team}
        joined = sum(agent.obs_size for agent in team)
        self.state_space = spaces.Box(-np.inf, np.inf, (task.state_size or joined,))
        self._obs = np.zeros((1, len(team), task.spec.obs_size), np.float32)
        self._which = np.ones(1, bool)
        self._seed = secrets.randbits(63)
        self._episode = -1
        self._age = 0

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._seed = int(seed)
            self._episode = -1
        self._episode += 1
        self._age = 0
        self.task.state["random"].view(np.uint64)[0] = episode_seed(self._seed, 0, self._episode)
        self.task.reset(self._which, self._obs)
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents = self.agents
        if not agents:
            raise InputError("no episode is running; call reset() first")
        chosen = np.zeros((1, len(agents), self.task.spec.action_size), np.float32)
        for row, agent in zip(chosen[0], agents, strict=True):
            action = _encoded(agent, self.action_spaces[agent], actions.get(agent))
            row[: action.size] = action
        reward = np.zeros((1, len(agents)))
        self.task.step(self._which, chosen, self._obs, reward)
        self._age += 1
        ending = GOES_ON if self.task.ending is None else int(self.task.ending[0])
        terminated = ending == TERMINATED
        over = ending != GOES_ON or self._age >= self.task.episode_length
        if over:
            self.agents = []
        return (
            self._observations(),
            dict(zip(agents, reward[0].tolist(), strict=True)),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, over and not terminated),
            {agent: {} for agent in agents},
        )

    def state(self) -> np.ndarray:
        """The task's global state, or else every agent's observation, end to end."""
        if not self.task.state_size:
            return np.concatenate(list(self._observations().values()))
        state = np.zeros((1, self.task.state_size), np.float32)
        self.task.global_state(self._which, state)
        return state[0]

    def render(self) -> np.ndarray:
        return self.task.draw(0)

    def _observations(self) -> dict[str, np.ndarray]:
        return {a.name: self._obs[0, n, : a.obs_size].copy() for n, a in enumerate(self.task.spec.agents)}


def _encoded(agent: str, space: spaces.Space, action: Any) -> np.ndarray:
    """As a learner would give it: a choice's number, or amounts in [-1, 1]."""
    if isinstance(space, spaces.Box):
        if np.shape(action) != space.shape or not np.isfinite(action).all():
            raise InputError(f"agent {agent}: the action is {action!r}; give a point of {space}")
        return 2 * (action - space.low) / (space.high - space.low) - 1
    assert isinstance(space, spaces.Discrete)
    if action not in range(space.n):
        raise InputError(f"agent {agent}: the action is {action!r}; give 0 to {space.n - 1}")
    return np.array(action)
