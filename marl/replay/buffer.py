"""The replay buffer. Drawing a batch costs the same however full it is."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...envs.spaces.spec import Spec
from ..acting.collection import Chunk
from ..kernels.calling import applies
from ..kernels.windows import ACTED
from ..rng import Rng
from ..statistics import Moments
from .absences import Absences
from .batch import Batch
from .linking import write_transitions
from .table import Column, Table
from .watching import WATCHED, note_opponents, with_opponents
from .windows import PREVIOUS, STATE, Mirror, Rows, cut_compiled, cut_plain

# `since` hands out at most this many numbers of images.
MOST_PIXELS = 4_000_000


def _frames(spec: Spec) -> int:
    """How many rows of `states` an observation is spread over."""
    return 1 if spec.noisy or spec.whole_stacks else spec.frames


def _columns(spec: Spec) -> dict[str, dict[str, Column]]:
    """Under a frame stack, `obs` is the newest frame, and `frames` are the row numbers of all of them."""
    agents = spec.num_agents
    frames = _frames(spec)
    states = {
        "obs": Column((agents, spec.obs_size // frames), "u1" if spec.byte_images else "f4"),
        "mask": Column((agents, max(1, spec.choices)), "?"),
    }
    if frames > 1:
        states["frames"] = Column((frames,), "i8")
    if spec.state_size:
        states["state"] = Column((1, spec.state_size), "f4")
    transitions = {
        "links": Column((4,), "i8"),
        "action": Column((agents, spec.action_size), "f4"),
        "reward": Column((agents,), "f4"),
        "flags": Column((agents,), "u1"),
    }
    return {"states": states, "transitions": transitions}


def row_bytes(spec: Spec) -> int:
    columns = [column for table in _columns(spec).values() for column in table.values()]
    return 8 + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in columns)


def least_capacity(spec: Spec, copies: int) -> int:
    """What holds the newest transition of every copy, whatever happens."""
    return 4 * copies + _reach(_frames(spec), copies)


def _reach(frames: int, copies: int) -> int:
    """How many rows before a state its oldest frame can lie: a step adds at most two for each copy."""
    return 2 * copies * (frames - 1)


class ReplayBuffer:
    """Holds the last `capacity` states and the transitions between them.

    An episode's final observation is a state too, so there are slightly fewer transitions than that.
    """

    def __init__(
        self, spec: Spec, capacity: int, n_step: int = 1, device: torch.device | str = "cpu"
    ) -> None:
        self.spec = spec
        self.capacity = capacity
        self.n_step = n_step
        self.device = torch.device(device)
        self.tables = {name: Table(capacity, columns) for name, columns in _columns(spec).items()}
        self.states = self.tables["states"]
        self.transitions = self.tables["transitions"]
        self.links = self.transitions.columns["links"]
        # The transition that follows each in its episode, or -1. Not saved: PREVIOUS says the same.
        self.successor = np.zeros(capacity, np.int64)
        self.oldest = 0  # the first transition whose state is still held
        self.current = self.previous = np.zeros(0, np.int64)  # each copy's latest state and transition
        # Rewards are drawn as (reward - shift) * scale. [2, A].
        self.reward_scaling = np.stack([np.zeros(spec.num_agents, "f4"), np.ones(spec.num_agents, "f4")])
        # Global states likewise. [2, 1, S].
        self.state_moments = Moments([[0]], spec.state_size)
        self.state_scaling = np.stack(self.state_moments.standardising()).astype("f4")
        self.frames = _frames(spec)
        self.reach = 0
        self.absences = Absences()
        self.shows_opponents = False  # whether batches have `watched`
        self.rows = Rows(
            **self.states.columns,
            **self.transitions.columns,
            successor=self.successor,
            reward_scaling=self.reward_scaling,
            state_scaling=self.state_scaling if spec.state_size else None,
        )
        self.mirror = Mirror(self.rows, self.tables, self.device)

    def __len__(self) -> int:
        return self.transitions.stop - self.oldest

    def add(self, chunk: Chunk) -> None:
        step = chunk.step
        copies = len(chunk.member)
        states_before = self.states.stop
        if chunk.opening is not None:
            self._open(*chunk.opening)
            self.absences.cut_chains("ray.chunk")
            self.current = np.arange(self.states.stop - copies, self.states.stop)
            self.previous = np.full(copies, -1)
        earlier = self.rows.frames[self.current % self.capacity, 1:] if self.frames > 1 else None
        write_transitions(
            *self.transitions.columns.values(),
            self.successor,
            self.transitions.stop,
            self.states.stop,
            self.current,
            self.previous,
            chunk.member,
            chunk.acted,
            chunk.action,
            step.reward,
            step.alive,
            step.terminated,
            step.truncated,
            step.paused,
            step.done,
        )
        if chunk.watched is not None:
            slots = np.arange(self.transitions.stop, self.transitions.stop + copies) % self.capacity
            note_opponents(self.rows.flags, slots, *chunk.watched)
        self.transitions.grow(copies)
        if len(ended := step.done.nonzero()[0]):
            state = step.final_state[ended] if self.spec.state_size else None
            before = None if earlier is None else earlier[ended]
            self._append(step.final_obs[ended], step.final_mask[ended], state, before)
            if earlier is not None:  # an episode's first stack repeats one frame
                earlier[ended] = self.current[ended, None]
        self._append(step.obs, step.mask, step.state, earlier)
        self.absences.note(chunk)
        self.reach = max(self.reach, _reach(self.frames, copies))
        if self.states.start:
            self._drop_oldest(self.states.stop - states_before)

    def _open(self, obs: np.ndarray, mask: np.ndarray, state: np.ndarray | None = None) -> None:
        """States that follow none held. The older frames of a stack get rows that no transition starts in."""
        rows = self.states.stop + np.arange(self.frames * len(obs)).reshape(self.frames, -1).T
        for frames in range(1, self.frames + 1):
            self._append(obs[..., : frames * self.rows.obs.shape[2]], mask, state, rows[:, :-1])

    def _append(
        self, obs: np.ndarray, mask: np.ndarray, state: np.ndarray | None, earlier: np.ndarray | None
    ) -> None:
        """`earlier` [E, frames - 1] are the rows that hold all but the newest frame of `obs`."""
        rows = {"obs": obs, "mask": mask}
        if self.frames > 1 and earlier is not None:
            rows["obs"] = obs[..., -self.rows.obs.shape[2] :]
            rows["frames"] = np.column_stack([earlier, self.states.stop + np.arange(len(obs))])
        if self.spec.state_size and state is not None:
            rows["state"] = state[:, None]
        self.states.append(rows)

    def _drop_oldest(self, added: int) -> None:
        """States are numbered in the order of their transitions, and each starts at most one."""
        self.oldest = max(self.oldest, self.transitions.start)
        doubtful = self.oldest, min(self.oldest + added + self.reach, self.transitions.stop)
        first_state = self.states.start + self.reach
        for ring, _ in self.transitions.spans(*doubtful):
            self.oldest += int(np.count_nonzero(self.links[ring, STATE] < first_state))

    def sample(self, gamma: Tensor, size: int, rng: Rng, recency: float = 1) -> Batch:
        """`size` transitions, drawn with replacement, for each member's discount in `gamma` [P]."""
        return self.batch(self.draw((len(gamma), size), rng, recency), gamma)

    def draw(self, shape: tuple[int, int], rng: Rng, recency: float = 1) -> Tensor:
        """Transitions' numbers. An age, as a share of all, is a uniform number to the power of `recency`."""
        stop = self.transitions.stop
        if recency == 1:
            return rng.integers(self.oldest, stop, shape)
        return stop - 1 - (rng.uniform(shape).double() ** recency * (stop - self.oldest)).long()

    def batch(self, rows: Tensor, gamma: Tensor, n_step: int | None = None) -> Batch:
        """The windows that start at the transitions numbered `rows` [P, B], by default of its `n_step`."""
        n_step = n_step or self.n_step
        batch = self._cut(rows, gamma, n_step)
        if self.absences.seen:
            steps_at = partial(self._cut, gamma=gamma, n_step=1)
            batch = self.absences.mend(batch, self.rows, rows, gamma, n_step, steps_at)
        if self.shows_opponents:
            first = rows.cpu().numpy() % self.capacity
            batch = with_opponents(batch, self.rows, first, self.absences.ends(self.rows, first, n_step))
        return batch

    def _cut(self, rows: Tensor, gamma: Tensor, n_step: int) -> Batch:
        if applies(gamma):
            return cut_compiled(self.rows, rows, gamma, n_step)
        return cut_plain(self.mirror.refreshed(), rows, gamma, n_step)

    def since(self, start: int, most_states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """From transition `start` on: evenly spaced observations and all rewards, each with whose count."""
        rows = self._slots_since(start)
        acted = self.rows.flags[rows] & ACTED > 0
        if self.spec.image:
            most_states = min(most_states, 1 + MOST_PIXELS // (self.spec.num_agents * self.spec.obs_size))
        some = _spaced(len(rows), most_states)
        obs = self.rows.observed(self.links[rows[some], STATE] % self.capacity)
        rewards = self.rows.reward[rows]
        seen = self.rows.flags[rows[some]] & (ACTED | WATCHED if self.shows_opponents else ACTED) > 0
        return obs.astype(np.float32, copy=False), seen, rewards, acted | (rewards != 0)

    def rescale_state(self, start: int, most_states: int) -> None:
        """Takes the global states from transition `start` on into the statistics that standardise them."""
        if not self.spec.state_size:
            return
        rows = self._slots_since(start)
        states = self.rows.state[self.links[rows[_spaced(len(rows), most_states)], STATE] % self.capacity]
        weight = (self.transitions.stop - start) / len(states)
        self.state_moments.add(states, np.ones((len(states), 1), bool), weight=weight, robust=True)
        self.state_scaling[:] = self.state_moments.standardising()

    def _slots_since(self, start: int) -> np.ndarray:
        return np.arange(max(start, self.oldest), self.transitions.stop) % self.capacity

    def state_dict(self) -> dict[str, Any]:
        """All but the rows of `tables`, which a checkpoint stores in segments."""
        return {
            "oldest": self.oldest,
            "reach": self.reach,
            "absences": self.absences.seen,
            "state_moments": self.state_moments.state_dict(),
            "current": self.current.copy(),
            "previous": self.previous.copy(),
            "reward_scaling": self.reward_scaling.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call once `tables` are filled."""
        self.oldest = state["oldest"]
        self.reward_scaling[:] = state["reward_scaling"]
        self.current = state["current"].copy()
        self.previous = state["previous"].copy()
        self.reach = state["reach"]
        self.absences.seen = state.get("absences", False)
        self.absences.linked = True
        self.load_state_moments(state)
        rows = np.arange(self.transitions.start, self.transitions.stop)
        previous = self.links[rows % self.capacity, PREVIOUS]
        held = previous >= self.transitions.start
        self.successor[rows % self.capacity] = -1
        self.successor[previous[held] % self.capacity] = rows[held]
        self.mirror.forget()

    def load_state_moments(self, state: dict[str, Any]) -> None:
        """Takes from a `state_dict` only how global states are standardised, on which weights depend."""
        self.state_moments.load_state_dict(state["state_moments"])
        self.state_scaling[:] = self.state_moments.standardising()


def _spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)
