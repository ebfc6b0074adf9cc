"""Reads the finished runs that `teachers.runs` names: the policy of each, and on request its replay."""

from typing import Any, TypedDict

import torch

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...marl.nn.policy import Policy
from ...marl.replay.buffer import ReplayBuffer
from ...marl.settings import restored
from ..config.schema import Config
from ..policies.contestants import is_composed
from ..policies.matching import seats
from ..policies.stored import StoredPolicies, read_policies, stored_policy
from ..policies.trusted_code import policy_parts
from ..storage.checkpoints import Checkpoints
from ..storage.run_folder import RunFolder

KEY = "teachers.runs"


class Teacher(TypedDict):
    """As the student's checkpoints keep it, so that they do not depend on the teacher's run."""

    run: str
    policies: StoredPolicies  # of the one member that `load` gives
    replay_rows: int | None  # how many transitions its replay had stored, once that has been read


def read_teachers(config: Config, spec: Spec) -> list[Teacher]:
    teachers: list[Teacher] = []
    for run in config.teachers.runs:
        try:
            stored = read_policies(run, "best")
            leader = stored["members"][stored["leader"]]
            _check_fit(run, stored, leader["settings"], config, spec)
        except InputError as error:
            raise InputError(f"{KEY}: {error}") from None
        teachers.append(
            {"run": run, "policies": {**stored, "members": [leader], "leader": 0}, "replay_rows": None}
        )
    return teachers


def _check_fit(
    run: str, stored: StoredPolicies, settings: dict[str, Any], config: Config, spec: Spec
) -> None:
    teacher = restored(settings)
    if teacher.FAMILY != config.learner.FAMILY:
        raise InputError(
            f"{run} has a learner of the family {teacher.FAMILY}, whose policy means something else than "
            f"that of algo={config.algo}; give an algo of its family"
        )
    if teacher.lstm:
        raise InputError(f"{run} has an LSTM, and only a policy without one can teach another run")
    try:
        places = seats(Spec.from_json(stored["spec"]), spec, config.env)
    except InputError as error:
        raise InputError(f"{run} does not fit: {str(error).removeprefix('env: ')}") from None
    if is_composed(stored):
        raise InputError(
            f"{run} has opponents, a mixture or sides with learners of their own, and cannot teach"
        )
    if places != sorted(places):
        raise InputError(f"{run} has the agents in another order; give an environment with the same")


def policy_of(teacher: Teacher, device: torch.device) -> Policy:
    with policy_parts(teacher["run"], teacher["policies"], trusted=True).in_use():
        return stored_policy(teacher["policies"], None).requires_grad_(False).to(device)


def replay_of(teacher: Teacher, device: torch.device) -> ReplayBuffer:
    run = teacher["run"]
    try:
        with RunFolder.open(run) as folder:
            capacity = folder.config["replay"]["capacity"]
        replay = ReplayBuffer(Spec.from_json(teacher["policies"]["spec"]), capacity, 1, device)
        saved = Checkpoints(folder.path).load("latest", replay.tables)
    except InputError as error:
        raise InputError(f"teachers.replay: {error}") from None
    replay.load_state_dict(saved["training"]["loop"]["buffer"]["replay"])
    if not len(replay):
        raise InputError(f"teachers.replay: the replay of {run} is empty; train it first, or give false")
    if teacher["replay_rows"] not in (None, replay.transitions.stop):
        raise InputError(
            f"teachers.replay: {run} has been trained further since this run began, so its replay is "
            "another; restore it from a copy, or start a new run"
        )
    teacher["replay_rows"] = replay.transitions.stop
    return replay
