"""Copies of an external environment, stepped one by one into their rows of the buffers."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..vector.arrays import StepArrays
from ..vector.info import EpisodeInfo, Info, Rule
from ..vector.seeding import episode_seed
from .adapters import Adapter, Scene
from .group import ExternalGroup, Record
from .lives import Lives
from .suites import forgetter, time_limit_step

# An episode longer than this cannot be resumed; the bound keeps memory flat when episodes never end.
MAX_REPLAY_STEPS = 100_000
LARGEST_REWARD = float(np.finfo(np.float32).max)


class Copy:
    """One environment and its row of the buffers."""

    def __init__(self, adapter: Adapter, index: int, buffers: StepArrays) -> None:
        self.adapter = adapter
        self.index = index
        self.buffers = buffers
        self.codec = adapter.codec
        self.forget = forgetter(adapter.env)
        self.obs = buffers.step.obs[index]
        self.mask = buffers.step.mask[index]
        self.state = buffers.step.state[index]
        self.reward = buffers.step.true_reward[index]
        self.actions = buffers.actions[index]
        self.rows = [(a, self.obs[i, : a.size], self.mask[i]) for i, a in enumerate(self.codec.agents)]
        self.lives = Lives(buffers.step, index, adapter.wrappers, time_limit_step(adapter.env))
        self.info = EpisodeInfo(adapter.spec)
        self.age = 0
        self.played = bytearray()
        self.checksum = 0

    def next_episode(self, seed: int) -> None:
        self.buffers.earlier[self.index] += self.buffers.age[self.index]
        self.buffers.episode[self.index] += 1
        self._begin(seed)

    def step(self, seed: int) -> Info | None:
        """The numbers of the episode's `info`, if it ended."""
        if not self._move():
            return None
        step = self.buffers.step
        step.done[self.index] = True
        step.final_obs[self.index] = self.obs
        step.final_mask[self.index] = self.mask
        step.final_state[self.index] = self.state
        info = self.info.read()
        self.next_episode(seed)
        return info

    def replay(self, seed: int, record: Record) -> bool:
        """Plays the current episode again, and tells whether it went as before."""
        actions = np.frombuffer(record.actions, np.float32).reshape(-1, *self.actions.shape)
        if len(actions) != self.buffers.age[self.index]:
            return False
        try:
            self._begin(seed)
            for action in actions:
                self.actions[:] = action
                self.reward.fill(0)
                self.buffers.calls[self.index] += 2  # each step gets the whole timeout
                if self._move():
                    return False
        except Exception:  # an episode that went another way may well refuse the old actions
            return False
        return self.checksum == record.checksum

    def _begin(self, seed: int) -> None:
        self.age = self.buffers.age[self.index] = 0
        self.played = bytearray()
        self.checksum = 0
        # 31 bits fit every library's idea of a seed.
        seed = episode_seed(seed, self.index, int(self.buffers.episode[self.index])) >> 33
        if self.forget:
            self.forget(seed)
        scene = self.adapter.reset(seed)
        if not any(scene.present):
            raise InputError("the environment has no agents after reset")
        self.lives.begin(scene.present, turns=self.adapter.spec.turns)
        self.info.clear()
        self.state.fill(0)
        self._show(scene, self.lives.alive)

    def _move(self) -> bool:
        """Takes one step, and tells whether it ended the episode."""
        acted = self.lives.alive
        self.age = self.buffers.age[self.index] = self.age + 1
        if self.age <= MAX_REPLAY_STEPS:
            self.played += self.actions.tobytes()
        outcome = self.adapter.step(self.codec.decode(self.actions, acted))
        for agent, reward in enumerate(outcome.rewards):
            if self.lives.earning[agent]:
                if not (isinstance(reward, float) and abs(reward) < LARGEST_REWARD):
                    reward = self._number(reward, agent, acted[agent])
                self.reward[agent] = reward
        self.info.add(outcome.info)
        over, shown = self.lives.advance(outcome, self.age)
        self._show(outcome.scene, shown)
        self.checksum = zlib.crc32(self.reward, self.checksum)
        return over

    def _show(self, scene: Scene, shown: list[bool]) -> None:
        """An agent that is paused, or that leaves without an observation, keeps its latest."""
        for index, (agent, row, mask) in enumerate(self.rows):
            observation = scene.observations[index]
            acts = self.lives.alive[index]
            if not shown[index]:
                if not self.lives.paused[index]:
                    row.fill(0)
                    mask[:] = agent.full_mask
            elif observation is not None:
                agent.encode(observation, scene.infos[index], row, mask, acts)
            elif acts:
                raise InputError(f"agent {agent.name}: it has to act, but was given no observation")
        self.codec.require_finite(self.obs)
        self.checksum = zlib.crc32(self.mask, zlib.crc32(self.obs, self.checksum))
        if self.adapter.state:
            self.adapter.state.write(self.state)
            self.checksum = zlib.crc32(self.state, self.checksum)

    def _number(self, reward: Any, agent: int, acted: bool) -> float:
        try:
            number = float(reward if isinstance(reward, int | np.generic) else np.asarray(reward).item())
        except (TypeError, ValueError):
            number = math.nan
        if math.isnan(number) and not acted:  # a placeholder for an absent agent
            return 0.0
        if not abs(number) < LARGEST_REWARD:
            raise InputError(
                f"agent {self.codec.agents[agent].name}: the reward is {reward!s:.80}; "
                "a reward must be one finite number, neither NaN nor infinite"
            )
        return number


class Copies(ExternalGroup):
    """The copies that one process steps, numbered from `first`."""

    def __init__(self, adapters: Sequence[Adapter], first: int, another: Callable[[], ExternalGroup]) -> None:
        super().__init__(adapters[0].spec, [adapter.env for adapter in adapters], another)
        self.adapters = adapters
        self.first = first
        self.warnings = adapters[0].warnings

    def attach(self, buffers: StepArrays) -> None:
        super().attach(buffers)
        self.copies = [
            Copy(adapter, index, buffers) for index, adapter in enumerate(self.adapters, self.first)
        ]

    def reset(self, seed: int) -> None:
        for copy in self.copies:
            self.guard.call(copy.index, copy.next_episode, seed)

    def step(self, seed: int) -> dict[int, Info]:
        active = self.buffers.active
        ended = {}
        for copy in self.copies:
            if active[copy.index] and (info := self.guard.call(copy.index, copy.step, seed)):
                ended[copy.index] = info
        return ended

    def running_info(self) -> dict[int, Info]:
        return {copy.index: copy.info.read() for copy in self.copies}

    def set_info_rules(self, rules: Mapping[str, Rule]) -> None:
        for copy in self.copies:
            copy.info.rules = rules

    def records(self) -> list[Record]:
        return [Record(bytes(copy.played), copy.checksum) for copy in self.copies]

    def replay(self, seed: int, records: Sequence[Record]) -> bool:
        return all(
            self.guard.call(copy.index, copy.replay, seed, records[copy.index]) for copy in self.copies
        )

    def render(self, index: int) -> Any:
        copy = self.copies[index - self.first]
        return self.guard.call(index, copy.adapter.env.render)
