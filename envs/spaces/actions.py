"""One agent's action: from a learner's row to what the environment takes, and masks the other way.

A row holds the index of one choice for each of the action's *branches*, and then its amounts, in [-1, 1].
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from ..errors import InputError

# Up to this many combinations of an action's discrete parts are one branch: in `make_vec`, and in a new run.
JOINT_ACTIONS = 1024
LEARNED_JOINTLY = 64
# Of an action with several branches, each padded to the largest.
MOST_OUTPUTS = 100_000


class Actions:
    """`label` names the value in errors, as in `agent rover_0: action`."""

    branches: tuple[int, ...] = ()  # the number of choices in each
    size = 0  # the number of amounts
    label: str

    def decode(self, row: np.ndarray) -> Any:
        raise NotImplementedError

    def encode(self, action: Any) -> np.ndarray:
        """Undoes `decode`, for an action in the space."""
        raise NotImplementedError

    def allowed(self, mask: Any) -> np.ndarray:
        """A flag for each choice of each branch, end to end, as the environment's `mask` has it."""
        return _flat_mask(mask, sum(self.branches), self.label) != 0

    def legal(self, mask: Any) -> np.ndarray:
        """As `allowed`; but as in Gymnasium, a branch with nothing to choose takes its first value."""
        flags = self.allowed(mask)
        if len(self.branches) > 1 and flags.any():
            firsts = np.cumsum([0, *self.branches[:-1]])
            flags[firsts] |= ~np.logical_or.reduceat(flags, firsts)
        return flags


class BoxActions(Actions):
    """[-1, 1] stretched over the bounds."""

    def __init__(self, space: spaces.Box, label: str) -> None:
        low = space.low.astype(np.float64).ravel()
        high = space.high.astype(np.float64).ravel()
        self.rounded = space.low.dtype.kind != "f"
        # A type's largest number is a common way to write "no bound".
        limit = 2.0**53 if self.rounded else float(np.finfo(np.float32).max)
        if not space.is_bounded() or max(-low.min(initial=0), high.max(initial=0)) >= limit:
            raise InputError(
                f"{label} space {space!s:.80} is unbounded; give it finite bounds, for example with "
                "gymnasium.wrappers.TransformAction"
            )
        self.label = label
        self.size = low.size
        self.shape = space.shape
        self.dtype = space.low.dtype
        self.centre = (high + low) / 2
        self.radius = (high - low) / 2
        self.stretched = bool(self.centre.any() or (self.radius != 1).any())
        exact = np.float64 if self.stretched else np.float32
        self.low, self.high = low.astype(exact), high.astype(exact)

    def decode(self, row: np.ndarray) -> np.ndarray:
        action = row[: self.size]
        if self.stretched:
            action = action * self.radius + self.centre
        action = np.minimum(np.maximum(action, self.low), self.high)
        if self.rounded:
            action = np.rint(action)
        action = action.astype(self.dtype, copy=False)
        return action if len(self.shape) == 1 else action.reshape(self.shape)

    def encode(self, action: Any) -> np.ndarray:
        centred = np.reshape(action, self.size) - self.centre
        return (centred / np.where(self.radius > 0, self.radius, 1)).clip(-1, 1)


class DiscreteActions(Actions):
    """An index, counted from the space's `start`."""

    def __init__(self, space: "spaces.Discrete[Any]", label: str) -> None:
        self.label = label
        self.branches = (int(space.n),)
        self.start = int(space.start)

    def decode(self, row: np.ndarray) -> int:
        return _index(row, self.branches[0], self.label) + self.start

    def encode(self, action: Any) -> np.ndarray:
        return np.reshape(action, 1) - self.start


class MultiActions(Actions):
    """A branch for each part of a MultiDiscrete, or each switch of a MultiBinary."""

    def __init__(self, space: spaces.MultiDiscrete | spaces.MultiBinary, label: str) -> None:
        self.label = label
        self.shape = space.shape
        self.dtype = np.dtype(space.dtype)
        self.binary = isinstance(space, spaces.MultiBinary)
        if isinstance(space, spaces.MultiBinary):
            self.branches = (2,) * math.prod(space.shape)
            self.start = np.zeros(len(self.branches), np.int64)
        else:
            self.branches = tuple(space.nvec.ravel().tolist())
            self.start = space.start.ravel().astype(np.int64)

    def decode(self, row: np.ndarray) -> np.ndarray:
        return (row[: len(self.start)].astype(np.int64) + self.start).astype(self.dtype).reshape(self.shape)

    def encode(self, action: Any) -> np.ndarray:
        return np.reshape(action, len(self.start)) - self.start

    def allowed(self, mask: Any) -> np.ndarray:
        flat = _concatenated(mask)
        if self.binary and flat.size != 2 * len(self.branches):  # 0 and 1 fix a switch, and 2 leaves it free
            flat = _flat_mask(flat, len(self.branches), self.label)
            return np.stack([flat != 1, flat != 0], 1).ravel()
        return super().allowed(flat)


class NestedActions(Actions):
    """A Dict or Tuple: the branches of all its parts in their order, and then the amounts of all."""

    def __init__(self, space: spaces.Dict | spaces.Tuple, label: str) -> None:
        self.label = label
        self.keyed = isinstance(space, spaces.Dict)
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        self.parts = {key: _branched(part, f"{label}[{key!r}]") for key, part in parts}
        self.branches = tuple(count for part in self.parts.values() for count in part.branches)
        self.size = sum(part.size for part in self.parts.values())
        self.slots: dict[Any, np.ndarray] = {}  # where each part's own row lies in this one's
        branch = 0
        amount = len(self.branches)
        for key, part in self.parts.items():
            self.slots[key] = np.r_[branch : branch + len(part.branches), amount : amount + part.size]
            branch += len(part.branches)
            amount += part.size

    def decode(self, row: np.ndarray) -> dict[Any, Any] | tuple[Any, ...]:
        action = {key: part.decode(row[self.slots[key]]) for key, part in self.parts.items()}
        return action if self.keyed else tuple(action.values())

    def encode(self, action: Any) -> np.ndarray:
        row = np.empty(len(self.branches) + self.size)
        for key, part in self.parts.items():
            row[self.slots[key]] = part.encode(action[key])
        return row

    def allowed(self, mask: Any) -> np.ndarray:
        """By part, where None or no entry leaves a part free; or flat."""
        if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
            if len(mask) != len(self.parts):
                raise InputError(f"{self.label} mask has {len(mask)} parts; give {len(self.parts)}")
            mask = dict(zip(self.parts, mask, strict=True))
        if not isinstance(mask, Mapping):
            return super().allowed(mask)
        flags = {key: np.ones(sum(part.branches), bool) for key, part in self.parts.items()}
        for key, own in mask.items():
            if key not in self.parts:
                raise InputError(f"{self.label} mask has the part {key!r}; the action has {list(self.parts)}")
            if own is not None and not self.parts[key].branches:
                raise InputError(f"{self.label}[{key!r}] is an amount, which no mask can limit; give None")
            if own is not None:
                flags[key] = self.parts[key].allowed(own)
        return np.concatenate(list(flags.values()))


class JointActions(Actions):
    """Each combination of the branches of `inner` as one choice, the last branch fastest."""

    def __init__(self, inner: Actions) -> None:
        self.inner = inner
        self.label = inner.label
        self.branches = (math.prod(inner.branches),)
        self.size = inner.size
        strides = self.branches[0] // np.cumprod(inner.branches)
        self.table = (np.arange(self.branches[0])[:, None] // strides % inner.branches).astype(np.float32)

    def decode(self, row: np.ndarray) -> Any:
        indices = self.table[_index(row, self.branches[0], self.label)]
        return self.inner.decode(np.concatenate([indices, row[1:]]))

    def encode(self, action: Any) -> np.ndarray:
        indices, amounts = np.split(self.inner.encode(action), [len(self.inner.branches)])
        return np.r_[np.ravel_multi_index(tuple(indices.astype(int)), self.inner.branches), amounts]

    def allowed(self, mask: Any) -> np.ndarray:
        parts = np.split(self.inner.legal(mask), np.cumsum(self.inner.branches)[:-1])
        return reduce(lambda joint, part: np.outer(joint, part).ravel(), parts)


def actions_for(space: spaces.Space, label: str, joint_actions: float = JOINT_ACTIONS) -> Actions:
    """Discrete parts are one joint branch if they have at most `joint_actions` combinations."""
    actions = _branched(space, label)
    if not (actions.branches or actions.size):
        raise InputError(f"{label} space {space} is empty; give the agent something to do, or leave it out")
    if len(actions.branches) < 2:
        return actions
    if len(actions.branches) * max(actions.branches) > MOST_OUTPUTS:
        raise InputError(
            f"{label} space has {len(actions.branches):,} parts of up to {max(actions.branches):,} choices, "
            f"which need over {MOST_OUTPUTS:,} outputs; give the larger parts as a Box, or split them"
        )
    return JointActions(actions) if math.prod(actions.branches) <= joint_actions else actions


def _branched(space: spaces.Space, label: str) -> Actions:
    match space:
        case spaces.Box():
            return BoxActions(space, label)
        case spaces.Discrete():
            return DiscreteActions(space, label)
        case spaces.MultiDiscrete() | spaces.MultiBinary():
            return MultiActions(space, label)
        case spaces.Dict() | spaces.Tuple():
            return NestedActions(space, label)
    raise InputError(
        f"{label} space {space} is not supported; wrap the environment so that it takes a Discrete, "
        "MultiDiscrete, MultiBinary or Box, or a Dict or Tuple of them"
    )


def _index(row: np.ndarray, choices: int, label: str) -> int:
    index = row.item(0)
    if not 0 <= index < choices:
        raise InputError(f"{label} is {index:g}, but the choices are 0 to {choices - 1}")
    return int(index)


def _concatenated(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask:
        return np.concatenate([_concatenated(part) for part in mask])
    return np.ravel(mask)


def _flat_mask(mask: Any, size: int, label: str) -> np.ndarray:
    flat = np.asarray(mask).ravel()
    if flat.size != size:
        raise InputError(f"{label} mask has {flat.size} entries, but the action space needs {size}")
    return flat
