"""Policies as checkpoints store them."""

import logging
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...marl.algorithms.learner import learner_type
from ...marl.nn.policy import Policy
from ...marl.settings import restored
from ...populations.population import Population
from ..storage.checkpoints import Checkpoints
from ..storage.run_folder import RunFolder


class StoredMember(TypedDict):
    settings: dict[str, Any]
    tensors: dict[str, np.ndarray]
    n_step: NotRequired[int]  # if it has its own


class StoredPolicies(TypedDict):
    spec: dict[str, Any]  # `Spec.to_json`
    members: list[StoredMember]
    leader: int
    step: int
    sides: NotRequired[list["StoredPolicies"]]  # of those that have a learner of their own
    opponents: NotRequired[list["StoredOpponent"]]
    mixture: NotRequired[list["StoredPolicies"]]  # a league's pool, where that is the run's policy


class StoredOpponent(TypedDict):
    """An entry of `opponents`, with all that it needs to play."""

    name: str  # the role or agent
    player: str  # as in the config
    agents: list[int]
    pickle: NotRequired[np.ndarray]  # of a script that has no importable name
    # Of a run:
    policies: NotRequired[StoredPolicies]
    seats: NotRequired[list[int]]
    deterministic: NotRequired[bool]


def read_policies(run: str | Path, checkpoint: str) -> StoredPolicies:
    with RunFolder.open(run) as folder:
        checkpoints = Checkpoints(folder.path)
        name = str(checkpoint).lower()
        if name != "best" or checkpoints.exists("best"):
            return checkpoints.load(name)["policies"]
        latest = checkpoints.load("latest")
        if folder.result is not None or latest["training"]["judge"]["best"]:
            if checkpoints.exists("best"):  # it has just been saved
                return checkpoints.load("best")["policies"]
            raise InputError(
                f"{folder.path}: its checkpoints/best is gone; ask for the checkpoint latest, or have best "
                f"made again by deleting any result.json and giving `covey resume {folder.path}`"
            )
        logging.getLogger("covey").warning(f"{folder.path} has not been evaluated yet, so best is latest")
        return latest["policies"]


def stored_policies(population: Population, leader: int, step: int) -> StoredPolicies:
    members: list[StoredMember] = []
    for member in range(population.size):
        tensors = {
            name.removeprefix("policy."): row.cpu().numpy().copy()
            for name, row in population.rows(member).items()
            if name.startswith("policy.")
        }
        members.append({"settings": population.settings(member).stored(), "tensors": tensors})
        if n_step := population.n_step(member):
            members[-1]["n_step"] = n_step
    return {"spec": population.spec.to_json(), "members": members, "leader": leader, "step": step}


def stored_policy(stored: StoredPolicies, member: int | None) -> Policy:
    """One member's policy, on the CPU. None is the leader."""
    members = stored["members"]
    if member is None:
        member = stored["leader"]
    if not isinstance(member, int | np.integer) or not 0 <= member < len(members):
        raise InputError(f"member: {member!r} is not in this run; give a number from 0 to {len(members) - 1}")
    settings = restored(members[member]["settings"])
    policy = learner_type(settings).make_policy(Spec.from_json(stored["spec"]), settings)
    tensors = members[member]["tensors"]
    policy.load_state_dict({name: torch.tensor(x, device="cpu")[None] for name, x in tensors.items()})
    return policy
