"""An opponent that a user's function plays."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from ...envs.errors import InputError, RunError
from ...envs.spaces.observations import is_text, parts_of
from ...envs.spaces.spec import Spec
from .players import AtRandom

# Beside the observation, a script is given those of these that it has a parameter for.
EXTRAS = ("agent", "mask", "rng")


def extras_of(function: Callable[..., Any], label: str) -> list[str]:
    """Raises InputError if it cannot be called with an observation and these."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a compiled function may have none
        return []
    extras = [name for name in list(signature.parameters)[1:] if name in EXTRAS]
    try:
        signature.bind(None, **dict.fromkeys(extras))
    except TypeError as error:
        raise InputError(
            f"{label} does not fit ({error}); give a function that takes an observation, and if it needs "
            f"them {', '.join(EXTRAS)}"
        ) from None
    return extras


def check_readable(space: spaces.Space, label: str, *, noisy: bool) -> None:
    """A script's observation is rebuilt from the numbers that a policy sees."""
    kinds = [part.space for part in parts_of(space)]
    if any(map(is_text, kinds)):
        raise InputError(f"{label}: a script cannot be given the text in its observation; leave that out")
    if noisy and not all(isinstance(kind, spaces.Box) for kind in kinds):
        raise InputError(f"{label}: wrappers.observation_noise would garble a script's discrete observation")


class Script(AtRandom):
    """`label` names it in errors. Its generator is the one that the function may ask for."""

    def __init__(self, spec: Spec, function: Callable[..., Any], label: str, copies: int, seed: int) -> None:
        super().__init__(spec, copies, seed)
        self.function = function
        self.label = label
        self.extras = extras_of(function, label)
        self.actions = [agent.actions() for agent in spec.agents]
        self.mask_places = [spec.mask_places(agent) for agent in spec.agents]

    def act(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> np.ndarray:
        actions = np.zeros((*alive.shape, self.spec.action_size), np.float32)
        for copy, index in np.argwhere(alive).tolist():
            row = self._choose(index, obs[copy, index], mask[copy, index, self.mask_places[index]])
            actions[copy, index, : len(row)] = row
        return actions

    def _choose(self, index: int, seen: np.ndarray, legal: np.ndarray) -> np.ndarray:
        agent = self.spec.agents[index]
        observation = spaces.unflatten(agent.observation_space, seen[: agent.obs_size].copy())
        extras = {"agent": agent.id, "mask": legal, "rng": self.rng}
        try:
            action = self.function(observation, **{name: extras[name] for name in self.extras})
        except Exception as error:
            trace = traceback.format_exc().rstrip()
            raise RunError(f"{self.label} raised {type(error).__name__}: {error}\n\n{trace}") from None
        gave = f"{self.label} gave {action!r:.80} for {agent.name}"
        try:
            row = self.actions[index].encode(action).astype(np.float32)
        except (ValueError, TypeError, LookupError):
            row = np.full(len(agent.branches) + agent.action_size, np.nan)
        chosen = row[: len(agent.branches)]
        if (
            not np.isfinite(row).all()
            or (chosen % 1).any()
            or ((chosen < 0) | (chosen >= agent.branches)).any()
        ):
            raise RunError(f"{gave}, which is not in {agent.action_space!s:.80}")
        if not legal[np.cumsum([0, *agent.branches])[:-1] + chosen.astype(int)].all():
            raise RunError(f"{gave}, which its mask forbids; a parameter named mask gets the legal actions")
        return row
