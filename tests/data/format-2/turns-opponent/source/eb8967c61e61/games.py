"""Tiny games whose right play and rewards are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    """`order` says whose move each is. After move t, agent a is paid 10 ** a * (t + 1), or its negative."""

    metadata = {"name": "turns"}

    def __init__(self, order="abba", truncates=False):
        self.order, self.truncates = order, truncates
        self.possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = list(self.possible_agents)
        self.agent_selection = self.order[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.array([self.time], np.float32)

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self.time += 1
        self.rewards = {"a": self.time, "b": -10 * self.time}
        self._accumulate_rewards()
        if self.time < len(self.order):
            self.agent_selection = self.order[self.time]
        else:
            (self.truncations if self.truncates else self.terminations).update(a=True, b=True)


class Nim(Turns):
    """Take one or two of up to eight stones; who takes the last wins. The mask is in `info`."""

    def observation_space(self, agent):
        return spaces.Discrete(9)

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        super().reset()
        self.stones = int(np.random.default_rng(seed).integers(1, 9))
        self._show()

    def _show(self):
        self.infos = {
            agent: {"action_mask": np.array([1, self.stones > 1], np.int8)} for agent in self.agents
        }

    def observe(self, agent):
        return self.stones

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert 1 <= action <= min(2, self.stones)
        self.stones -= action
        self.agent_selection = other = "b" if mover == "a" else "a"
        self._show()
        if not self.stones:
            self.rewards = {mover: 1, other: -1}
            self.terminations.update(a=True, b=True)
            self._accumulate_rewards()


class Pennies(ParallelEnv):
    """Both see a cue. Each hunter earns 1 if it names the prey's choice, and the prey loses their mean."""

    metadata = {"name": "pennies"}

    def __init__(self, hunters=1, shared=False):
        self.possible_agents = [*(f"hunter_{n}" for n in range(hunters)), "prey_0"]
        self.shared = shared

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def _observe(self):
        return dict.fromkeys(self.possible_agents, int(self.rng.integers(3)))

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self._observe(), {}

    def step(self, actions):
        self.time += 1
        rewards = {name: float(x == actions["prey_0"]) for name, x in actions.items() if name != "prey_0"}
        rewards["prey_0"] = np.mean(list(rewards.values())) * (1 if self.shared else -1)
        over = self.time == 5
        self.agents = [] if over else self.agents
        return self._observe(), rewards, dict.fromkeys(rewards, False), dict.fromkeys(rewards, over), {}


def follows_cue(observation):
    return observation


def next_to_cue(observation):
    return (observation + 1) % 3


def takes_any(observation, mask, rng):
    return 1 + rng.choice(np.flatnonzero(mask))
