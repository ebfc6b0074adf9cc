"""Tiny environments with a known right action, each built around one way that trainers go wrong.

    covey train env=tests/support/probes.py:relay algo=maac steps=20000

Every step reports `info["right"]`: whether the action just taken was the best one. After
training, `accuracy` of the latest checkpoint should be near 1. An illegal action raises.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CUES = 3
ONE_HOT = spaces.Box(0, 1, (CUES,))


def one_hot(cue: int) -> np.ndarray:
    return np.eye(CUES, dtype=np.float32)[cue]


class Role(NamedTuple):
    """An agent that is shown a cue and is paid for the action that goes with it."""

    action_space: spaces.Space = spaces.Discrete(CUES)
    answer: Callable[[int], Any] = int
    observation_space: spaces.Space = ONE_HOT
    show: Callable[[int], Any] = one_hot
    joins: int = 0
    leaves: int | None = None

    def grade(self, cue: int, action: Any) -> tuple[float, bool]:
        space = self.action_space
        if not space.contains(np.asarray(action, space.dtype)):
            raise ValueError(f"{action!r} is outside {space}")
        if isinstance(space, spaces.Box):
            miss = np.abs((action - self.answer(cue)) / (space.high - space.low)).max()
            return float(1 - 2 * miss), bool(miss < 0.1)
        right = np.array_equal(action, self.answer(cue))
        return float(right), right


class Quiz(ParallelEnv):
    """Agents answer cues for `length` steps."""

    metadata = {"name": "quiz"}
    render_mode = None

    def __init__(self, roles: dict[Any, Role], length: int = 8) -> None:
        self.roles, self.length = roles, length
        self.possible_agents = list(roles)
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return self.roles[agent].observation_space

    def action_space(self, agent):
        return self.roles[agent].action_space

    def observe(self, agents):
        self.cues = {a: int(self.rng.integers(CUES)) for a in agents}
        return {a: self.roles[a].show(self.cues[a]) for a in agents}, {a: {} for a in agents}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.time = 0
        self.agents = [a for a, role in self.roles.items() if role.joins == 0]
        return self.observe(self.agents)

    def step(self, actions):
        if set(actions) != set(self.agents):
            raise ValueError(f"actions for {list(actions)}, but the agents are {self.agents}")
        grades = {a: self.roles[a].grade(self.cues[a], actions[a]) for a in self.agents}
        self.time += 1
        present = self.agents + [a for a, role in self.roles.items() if role.joins == self.time]
        observations, infos = self.observe(present)
        for agent, (_, right) in grades.items():
            infos[agent]["right"] = right
        rewards = {a: grades[a][0] if a in grades else 0.0 for a in present}
        terminated = {a: self.roles[a].leaves == self.time for a in present}
        truncated = {a: self.time == self.length and not terminated[a] for a in present}
        self.agents = [a for a in present if not (terminated[a] or truncated[a])]
        return observations, rewards, terminated, truncated, infos


class Solo(gym.Env):
    """A quiz of one agent, through the Gymnasium API."""

    def __init__(self, role: Role) -> None:
        self.quiz = Quiz({"solo": role})
        self.observation_space, self.action_space = role.observation_space, role.action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return tuple(part["solo"] for part in self.quiz.reset(seed))

    def step(self, action):
        return tuple(part["solo"] for part in self.quiz.step({"solo": action}))


class Masked(Quiz):
    """The cued action is often forbidden; the best legal one is then the next along."""

    def __init__(self, in_info: bool) -> None:
        space = spaces.Dict(observation=ONE_HOT, action_mask=spaces.MultiBinary(CUES))
        role = Role(observation_space=ONE_HOT if in_info else space)
        super().__init__({"left": role, "right": role})
        self.in_info = in_info

    def observe(self, agents):
        observations, infos = super().observe(agents)
        self.banned = {a: int(self.rng.integers(CUES)) for a in agents}
        for agent, banned in self.banned.items():
            mask = (1 - one_hot(banned)).astype(np.int8)
            if self.in_info:
                infos[agent]["action_mask"] = mask
            else:
                observations[agent] = {"observation": observations[agent], "action_mask": mask}
            if self.cues[agent] == banned:
                self.cues[agent] = (banned + 1) % CUES
        return observations, infos

    def step(self, actions):
        if any(action == self.banned[agent] for agent, action in actions.items()):
            raise ValueError("a masked action was taken")
        return super().step(actions)


class TimeLimit(gym.Env):
    """Cash in (3, terminated) or stay (1, truncated). Staying is worth 1 / (1 - gamma)."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, continuous: bool = False) -> None:
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        stay = bool(np.sum(action) > 0)
        return np.ones(1, np.float32), 1.0 if stay else 3.0, not stay, stay, {"right": stay}


class Faulty(Solo):
    """Breaks at its `after`-th step: raises, exits, hangs, nan_reward, nan_obs or wrong_shape."""

    def __init__(self, fault: str = "raises", after: int = 300) -> None:
        super().__init__(Role())
        self.fault, self.steps_left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            match self.fault:
                case "raises":
                    raise RuntimeError("the simulator broke")
                case "exits":
                    os._exit(7)
                case "hangs":
                    time.sleep(600)
                case "nan_reward":
                    reward = float("nan")
                case "nan_obs":
                    observation = observation * np.nan
                case "wrong_shape":
                    observation = observation[:-1]
        return observation, reward, *rest


LOPSIDED = Role(
    spaces.Box(np.array([0.0, -100.0]), np.array([1.0, 5.0]), dtype=np.float64),
    lambda cue: np.array([0.2 + 0.3 * cue, -20.0 - 30.0 * cue]),
)


def lopsided() -> gym.Env:
    """Continuous float64 actions whose bounds are neither equal nor symmetric."""
    return Solo(LOPSIDED)


def shifted() -> gym.Env:
    """Discrete spaces that do not start at 0, one of them inside a nested Dict."""
    space = spaces.Dict(
        clock=spaces.Box(0, 1, (), np.float64),
        inner=spaces.Dict(cue=spaces.Discrete(CUES, start=10), code=spaces.MultiDiscrete([3, 4])),
    )

    def show(cue: int) -> dict[str, Any]:
        return {"clock": np.array(0.5), "inner": {"cue": cue + 10, "code": np.array([1, 3])}}

    return Solo(Role(spaces.Discrete(CUES, start=-1), lambda cue: cue - 1, space, show))


def one_buffer() -> gym.Env:
    """Returns the same array at every step, overwritten in place."""
    sampler = one_hot(0)

    def show(cue: int) -> np.ndarray:
        sampler[:] = one_hot(cue)
        return sampler

    return Solo(Role(show=show))


def relay() -> ParallelEnv:
    """One agent leaves early and one joins late; in between, one is alone."""
    late = Role(answer=lambda cue: (cue + 1) % CUES, joins=5)
    return Quiz({"early": Role(leaves=3), "steady": Role(), "late": late})


def mixed() -> ParallelEnv:
    """A team whose agents differ in observation size, action count and action kind."""
    wide = Role(
        spaces.Discrete(7),
        lambda cue: 2 * cue + 1,
        spaces.Box(0, 1, (2, CUES)),
        lambda cue: np.stack([one_hot(cue), one_hot(0)]),
    )
    return Quiz({"plain": Role(), "wide": wide, "steering": LOPSIDED})


mask_in_observation = partial(Masked, in_info=False)
mask_in_info = partial(Masked, in_info=True)


def accuracy(env: gym.Env | ParallelEnv, policy: Any, episodes: int = 100) -> float:
    """The share of right actions of the agent that does worst."""
    marks: dict[Any, list[bool]] = {}
    for episode in range(episodes):
        observation, info = env.reset(seed=episode)
        policy.reset()
        over = False
        while not over:
            if isinstance(env, ParallelEnv):
                actions = policy.act({a: observation[a] for a in env.agents}, info)
                observation, _, _, _, info = env.step(actions)
                graded, over = {a: info[a] for a in actions}, not env.agents
            else:
                observation, _, terminated, truncated, info = env.step(policy.act(observation, info))
                graded, over = {"solo": info}, terminated or truncated
            for agent, report in graded.items():
                marks.setdefault(agent, []).append(report["right"])
    return min(float(np.mean(agent_marks)) for agent_marks in marks.values())
