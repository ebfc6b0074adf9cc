"""`VecEnv`: many copies of one task as arrays [E, A, ...], whatever steps them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..errors import InputError, RunError
from ..spaces.spec import Spec
from .arrays import Step, StepArrays
from .frame_stack import FrameStack
from .info import Info, Rule
from .wrappers import DelayedReward, ObservationNoise, Wrappers, whole_number


class VecEnv(ABC):
    """Copies of a task that step together and reset in the step that ends their episode.

    The arrays of a returned `Step` are overwritten by the next call: copy what you keep.
    Episode k of copy c depends on (seed, c, k) and the actions alone, unless the copies are `batched`.
    """

    compiled: bool  # a built-in simulator
    batched = False  # a Gymnasium vector environment
    vectorised = False  # and one that is no mere loop over single environments

    def __init__(self, spec: Spec, buffers: StepArrays, seed: int, wrappers: Wrappers) -> None:
        self._step = buffers.step
        self._stack = None
        if (wrappers.frame_stack or 1) > spec.frames:  # a lone agent's are stacked by Gymnasium's wrapper
            self._stack = FrameStack(wrappers.frame_stack or 1, spec, buffers, self.batched)
            self._step = self._stack.step
            spec = self._stack.spec
        if wrappers.observation_noise and (spec.image or spec.frames > 1):
            spec = replace(spec, noisy=True)
        self.spec = spec
        self.buffers = buffers
        self.num_envs = len(buffers.age)
        self.wrappers = wrappers
        self.final_info: dict[int, Info] = {}  # of the episodes that the latest step ended, by copy
        self._delay = DelayedReward(wrappers.delay_reward, buffers) if wrappers.delay_reward > 1 else None
        self._noise = None
        if wrappers.observation_noise:
            self._noise = ObservationNoise(wrappers.observation_noise, spec, buffers, self._step)
            self._step = self._step._replace(obs=self._noise.obs, final_obs=self._noise.final_obs)
        self._continuous = np.broadcast_to(spec.slot_choices == 0, buffers.actions.shape).copy()
        self._highest = np.full(buffers.actions.shape, np.finfo(np.float32).max, np.float32)
        self._lowest = -self._highest
        np.copyto(self._lowest, 0, where=~self._continuous)
        np.copyto(self._highest, spec.slot_choices - 1, where=~self._continuous)
        self.rewind(seed)

    @property
    def current(self) -> Step:
        """The latest `Step`."""
        return self._step if self._started else self.reset()

    def rewind(self, seed: int) -> None:
        """Makes the next episode of every copy its first."""
        self.seed = whole_number("seed", seed, 0)
        self._started = False
        self.buffers.episode.fill(-1)
        self.buffers.age.fill(0)
        self.buffers.earlier.fill(0)

    def reset(self, seed: int | None = None) -> Step:
        """Starts the next episode in every copy or, given a seed, the first ones of that seed."""
        if seed is not None:
            self.rewind(seed)
        step = self.buffers.step
        self.buffers.outcome.fill(0)
        for array in (step.reward, step.final_obs, step.final_state, self._step.final_obs):
            array.fill(0)
        step.final_mask[:] = self.spec.full_mask()
        self.buffers.active.fill(True)
        self._reset()
        if self._stack:
            self._stack.push(fresh=self.buffers.active)
        if self._delay:
            self._delay.owed.fill(0)
        if self._noise:
            self._noise.add(self.seed)
        self._started = True
        return self._step

    def step(self, actions: Any, active: Any = None) -> Step:
        """`actions`: float [E, A, W], or int [E, A] for a discrete team; those of absent agents are ignored.

        Copies where `active` (bool [E]) is False stand still, with no reward and not `done`.
        """
        if not self._started:
            self.reset()
        buffers = self.buffers
        if active is None:
            buffers.active.fill(True)
        elif np.shape(active) == (self.num_envs,):
            buffers.active[:] = active
        else:
            raise InputError(
                f"active has shape {np.shape(active)}; give one flag for each of {self.num_envs} copies"
            )
        self._take(np.asarray(actions))
        buffers.outcome.fill(0)
        resetting = self._stack and ~buffers.step.alive.any(1)  # a batched simulator can take a step for that
        self._advance()
        if self._stack:
            self._stack.push(fresh=buffers.step.done | resetting)
        if self._delay:
            self._delay.pay()
        else:
            buffers.step.reward[:] = buffers.step.true_reward
        if self.wrappers.clip_reward:
            buffers.step.reward.clip(-1, 1, out=buffers.step.reward)
        if self._noise:
            self._noise.add(self.seed)
        return self._step

    def state_dict(self) -> dict[str, Any]:
        """All that `load_state_dict` needs, as JSON values and arrays that share nothing with this object."""
        if not self._started:
            self.reset()
        return {
            "seed": self.seed,
            "arrays": {name: array.copy() for name, array in self._arrays().items()},
            "noise": self._noise.state_dict() if self._noise else None,
            "copies": self._save(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """True if every copy is back where it was; if not, all have started on their next episode."""
        arrays = self._arrays()
        saved = state["arrays"]
        shapes = {name: tuple(array.shape) for name, array in saved.items()}
        same_shapes = shapes == {name: array.shape for name, array in arrays.items()}
        if not same_shapes or bool(state["noise"]) != bool(self._noise):
            raise InputError(
                f"the saved environments (observations {shapes.get('obs')}) do not fit these "
                f"({self._step.obs.shape}); use the env, env_args, wrappers and num_envs they were saved with"
            )
        self.seed = int(state["seed"])
        for name, array in arrays.items():
            array[:] = saved[name]
        restored = self._restore(state["copies"])
        for name, array in arrays.items():  # a replay writes over them
            array[:] = saved[name]
        if not restored:
            self.reset()
        elif self._noise:
            self._noise.load_state_dict(state["noise"])
        self._started = True
        return restored

    def running_info(self) -> dict[int, Info]:
        """The numbers in `info` of the episodes under way, by copy. A copy without any may be left out."""
        return {}

    def set_info_rules(self, rules: Mapping[str, Rule]) -> None:  # noqa: B027
        """How the steps' numbers make an episode's, by key. Call it before the first step."""

    def render(self, copy: int = 0) -> np.ndarray:
        """A picture of one copy, uint8 [H, W, 3]."""
        if not 0 <= copy < self.num_envs:
            raise InputError(f"copy: {copy} must be between 0 and {self.num_envs - 1}")
        if not self._started:
            self.reset()
        return self._render(copy)

    @abstractmethod
    def close(self) -> None:
        """Frees the environments and their processes. Closing twice is harmless."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _reset(self) -> None:
        """Starts every copy's next episode."""

    @abstractmethod
    def _advance(self) -> None:
        """Steps the active copies with `buffers.actions`. Rewards and flags are zero on entry."""

    @abstractmethod
    def _save(self) -> dict[str, Any]:
        """The state that is not in the buffers."""

    @abstractmethod
    def _restore(self, state: Mapping[str, Any]) -> bool:
        """Undoes `_save`; the buffers are already restored."""

    @abstractmethod
    def _render(self, copy: int) -> np.ndarray: ...

    def _arrays(self) -> dict[str, np.ndarray]:
        buffers = self.buffers
        clocks = {"episode": buffers.episode, "age": buffers.age, "earlier": buffers.earlier}
        step = {name: array for name, array in buffers.step._asdict().items() if array.size}
        del step["paused"]  # playing the episode again restores it
        if self._stack:
            step |= {"stacks": self._stack.step.obs, "final_stacks": self._stack.step.final_obs}
        return step | clocks | ({"owed": self._delay.owed} if self._delay else {})

    def _take(self, given: np.ndarray) -> None:
        """Checks the actions, before any copy moves, and puts them in the buffers."""
        actions = self.buffers.actions
        kind = given.dtype.kind
        one_choice = self.spec.all_discrete and self.spec.branches == 1
        if given.shape == actions.shape and kind in "fiu":
            actions[:] = given
        elif given.shape == actions.shape[:2] and kind in "fiu" and one_choice:
            actions[..., 0] = given
        else:
            indices = f" or integers of shape {actions.shape[:2]}" if one_choice else ""
            raise InputError(
                f"actions are {given.dtype} of shape {given.shape}; give floats of shape {actions.shape} "
                f"(copies, agents, slots){indices}"
            )
        if self.spec.choices:
            valid = (actions >= self._lowest) & (actions <= self._highest)
            if kind == "f":
                valid &= (np.rint(actions) == actions) | self._continuous
        else:
            valid = np.isfinite(actions)
        if np.count_nonzero(valid) != valid.size:
            self._refuse_if_used(~valid)

    def _refuse_if_used(self, invalid: np.ndarray) -> None:
        buffers = self.buffers
        acting = buffers.step.alive & buffers.active[:, None]
        for copy, index, slot in np.argwhere(invalid & acting[..., None]):
            agent = self.spec.agents[index]
            action = buffers.actions[copy, index, slot]
            if slot >= len(agent.branches) + agent.action_size:
                continue
            place = f"copy {copy}, agent {agent.name}, step {buffers.earlier[copy] + buffers.age[copy] + 1}"
            if not np.isfinite(action):
                raise RunError(f"{place}: the action is {action}; the policy's outputs are not finite")
            raise InputError(
                f"{place}: the action is {action:g}, but the choices are 0 to {agent.branches[slot] - 1}"
            )
        buffers.actions[invalid] = 0
