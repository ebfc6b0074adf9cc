"""What `load` returns for a run whose agents are not all played by one policy."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...marl.acting.players import Reseated, lineup
from .contestants import fixed_part, is_composed, learned, runs_code
from .stored import StoredPolicies, stored_policy
from .trained import TrainedPolicy


class GamePolicy(TrainedPolicy):
    """Fixed opponents act as in training, except those whose code is not `trusted`."""

    def __init__(self, stored: StoredPolicies, member: int | None, run: Path, *, trusted: bool) -> None:
        spec = Spec.from_json(stored["spec"])
        super().__init__(spec, stored_policy(stored, member))
        opponents = [one for one in stored.get("opponents", []) if trusted or not runs_code(one)]
        parts = [(spec.learning, learned(stored, member)), *(fixed_part(x, spec, run=run) for x in opponents)]
        self._contestant = lineup(spec, *parts)
        self._played = [agent for agents, _ in parts for agent in agents]
        self._team = Reseated(self._contestant, self._player.seating, 1, 0)
        self._has_warned = False

    def reset(self) -> None:
        self._team.forget(np.ones(1, bool))

    def _decide(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> Any:
        seating = self._player.seating
        if seating is not self._team.seating:  # agents have joined
            self._team = Reseated(self._contestant, seating, 1, 0)
        played = np.isin(seating.seat_of % seating.size, self._played)
        if (left_out := alive & ~played).any():
            problem = (
                f"{self._codec.spec.agents[left_out.argmax()].name} was an opponent with code of its own, so "
                "it gets no action; choose that yourself, or give load(run, trust_code=True)"
            )
            if self._codec.spec.api != "parallel":  # a tuple has no way to leave it out
                raise InputError(problem)
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("covey").warning(problem)
        actions = self._team.act(obs[None], mask[None], alive[None], deterministic)[0]
        return self._codec.decode(actions, alive & played)


def trained_policy(stored: StoredPolicies, member: int | None, run: Path, *, trusted: bool) -> TrainedPolicy:
    if is_composed(stored):
        return GamePolicy(stored, member, run, trusted=trusted)
    return TrainedPolicy(Spec.from_json(stored["spec"]), stored_policy(stored, member))
