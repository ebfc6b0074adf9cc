"""A stored run as one who plays: its policy, its sides' own, any mixture, and its fixed opponents."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...marl.acting.players import AtRandom, Contestant, Mixture, Reseated, Trained, lineup
from ...marl.acting.scripts import Script
from ...marl.acting.seating import Seating
from ...marl.user_parts import is_own
from ..config.functions import imported_function
from .stored import StoredOpponent, StoredPolicies, stored_policy
from .trusted_code import POLICY_KEYS, as_trained, policy_parts

Part = tuple[Sequence[int], Contestant]  # agents, and who plays them


def is_composed(stored: StoredPolicies) -> bool:
    """Whether it is more than one policy."""
    return bool(stored.keys() & {"sides", "opponents", "mixture"})


def learned(
    stored: StoredPolicies,
    member: int | None = None,
    device: torch.device | str = "cpu",
    deterministic: bool | None = None,
) -> Contestant:
    """Plays the agents that the run has learned. Any code of the user's that it has must be in use."""
    spec = Spec.from_json(stored["spec"])
    if "mixture" in stored:
        if member is not None and len(stored["members"]) > 1:
            raise InputError("member: this run's policy is the mixture of its league; leave it out")
        return partial(
            Mixture, spec, [learned(one, None, device, deterministic) for one in stored["mixture"]]
        )
    policy = stored_policy(stored, member).requires_grad_(False).to(device)
    own = partial(Trained, policy, deterministic=deterministic)
    if "sides" not in stored:
        return own
    apart = [(_own_agents(side), learned(side, None, device, deterministic)) for side in stored["sides"]]
    return lineup(spec, (spec.played_by("learner"), own), *apart)


def _own_agents(stored: StoredPolicies) -> list[int]:
    return Spec.from_json(stored["spec"]).played_by("learner")


def runs_code(opponent: StoredOpponent) -> bool:
    if "policies" not in opponent:
        return is_own(opponent["player"])
    settings = opponent["policies"]["members"][0]["settings"]
    return any(is_own(settings.get(key)) for key in POLICY_KEYS)


def fixed_part(
    opponent: StoredOpponent, spec: Spec, device: torch.device | str = "cpu", run: Path | None = None
) -> Part:
    """This runs any code that it has. With `run`, a script is the one that the run was trained with."""
    key = f"opponents.{opponent['name']}"
    player = opponent["player"]
    if "policies" in opponent:
        with policy_parts(player, opponent["policies"], trusted=True).in_use():
            team = learned(opponent["policies"], None, device, opponent.get("deterministic"))
        seating = Seating(opponent.get("seats", ()), len(opponent["policies"]["spec"]["agents"]))
        return opponent["agents"], partial(Reseated, team, seating)
    if not is_own(player):
        return opponent["agents"], partial(AtRandom, spec)
    function: Callable[..., Any]
    if "pickle" in opponent:
        function = cloudpickle.loads(opponent["pickle"].tobytes())
    else:
        function = imported_function(key, as_trained(run, key, player) if run else player)
    return opponent["agents"], partial(Script, spec, function, f"{key}: {player.rpartition(':')[2]}")


def whole_team(stored: StoredPolicies, member: int | None, run: Path | None = None) -> Contestant:
    """Plays every agent, as the run's evaluations did."""
    spec = Spec.from_json(stored["spec"])
    opponents = [fixed_part(opponent, spec, run=run) for opponent in stored.get("opponents", [])]
    return lineup(spec, (spec.learning, learned(stored, member)), *opponents)
