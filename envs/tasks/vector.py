"""A `VecEnv` whose copies all move in one call of a compiled task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..spaces.spec import Roles
from ..vector.arrays import StepArrays
from ..vector.seeding import episode_seed
from ..vector.vec_env import VecEnv
from ..vector.wrappers import Wrappers
from .task import GOES_ON, TERMINATED, Task


class CompiledVec(VecEnv):
    compiled = True

    def __init__(self, task: Task, seed: int, wrappers: Wrappers, roles: Roles | None, state: bool) -> None:
        spec = task.spec if roles is None else task.spec.with_roles(roles)
        spec = replace(spec, state_size=task.state_size if state else 0)
        super().__init__(spec, StepArrays(spec, task.num_envs), seed, wrappers)
        self.task = task
        self.length = min(task.episode_length, wrappers.time_limit or task.episode_length)
        self.buffers.step.alive.fill(True)
        self.buffers.step.mask[:] = spec.full_mask()

    def close(self) -> None:
        """A simulator holds nothing but arrays."""

    def _reset(self) -> None:
        self._next_episode(self.buffers.active)
        self._show_turn()

    def _advance(self) -> None:
        buffers = self.buffers
        step = buffers.step
        self.task.step(buffers.active, buffers.actions, step.obs, step.true_reward)
        buffers.age += buffers.active
        np.greater_equal(buffers.age, self.length, out=step.done)
        ending = self.task.ending
        if ending is not None:
            step.done[buffers.active & (ending != GOES_ON)] = True
        if self.spec.state_size:
            self.task.global_state(buffers.active, step.state)
        if np.count_nonzero(step.done):
            if ending is not None:
                step.terminated[step.done & (ending == TERMINATED)] = True
            step.truncated[step.done] = ~step.terminated[step.done]
            step.final_state[step.done] = step.state[step.done]
            step.final_obs[step.done] = step.obs[step.done]
            if self.spec.turns:
                self._show_turn()
                step.final_mask[step.done] = step.mask[step.done]
            self._next_episode(step.done)
        self._show_turn()

    def _show_turn(self) -> None:
        if self.spec.turns:
            step = self.buffers.step
            self.task.show_turn(step.obs, step.alive, step.mask)
            np.logical_and(~step.alive, self.buffers.age[:, None] > 0, out=step.paused)

    def _next_episode(self, which: np.ndarray) -> None:
        buffers = self.buffers
        copies = np.flatnonzero(which)
        buffers.episode[copies] += 1
        buffers.earlier[copies] += buffers.age[copies]
        buffers.age[copies] = 0
        seeds = episode_seed(self.seed, copies.astype(np.uint64), buffers.episode[copies].astype(np.uint64))
        self.task.state["random"][copies] = seeds.view(np.int64)
        self.task.reset(which, buffers.step.obs)
        if self.spec.state_size:
            self.task.global_state(which, buffers.step.state)

    def _save(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self.task.state.items()}

    def _restore(self, state: Mapping[str, Any]) -> bool:
        if any(np.shape(state.get(name, ())) != array.shape for name, array in self.task.state.items()):
            return False
        for name, array in self.task.state.items():
            array[:] = state[name]
        return True

    def _render(self, copy: int) -> np.ndarray:
        return self.task.draw(copy)
