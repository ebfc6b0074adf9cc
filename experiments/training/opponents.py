"""Reads what `opponents` names, into the form in which a run's checkpoints keep it."""

from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

from ...envs.errors import InputError
from ...envs.spaces.seating import agents_named
from ...envs.spaces.spec import Spec
from ...marl.acting.scripts import check_readable
from ...marl.user_parts import is_own
from ..config.games import RANDOM
from ..config.schema import Config
from ..policies.resizing import seating_of
from ..policies.stored import StoredOpponent, read_policies
from ..policies.trusted_code import POLICY_KEYS
from ..storage.run_folder import RunFolder


def read_opponents(config: Config, spec: Spec, objects: Mapping[str, Any]) -> list[StoredOpponent]:
    """`objects` are the scripts that have no importable name, by config key."""
    opponents = []
    for name, player in (config.opponents or {}).items():
        key = f"opponents.{name}"
        agents = list(agents_named(spec, name, key))
        opponent: StoredOpponent = {"name": name, "player": player, "agents": agents}
        if is_own(player):
            check_readable(
                spec.agents[agents[0]].observation_space, key, noisy=bool(config.wrappers.observation_noise)
            )
            if player.startswith("<"):
                opponent["pickle"] = _pickled(key, player, objects)
        elif player != RANDOM:
            try:
                _add_run(opponent, config, spec)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
        opponents.append(opponent)
    return opponents


def _pickled(key: str, name: str, objects: Mapping[str, Any]) -> np.ndarray:
    if key not in objects:
        raise InputError(f"{key}: {name} was given as a Python object; give it again, or as file.py:function")
    try:
        return np.frombuffer(cloudpickle.dumps(objects[key]), np.uint8)
    except Exception as error:
        raise InputError(
            f"{key}: cannot be stored with the run ({error}); put it in a file, and give file.py:function"
        ) from None


def _add_run(opponent: StoredOpponent, config: Config, spec: Spec) -> None:
    """It plays its best checkpoint's leader, in the way that it was evaluated."""
    run = opponent["player"]
    stored = read_policies(run, "best")
    trained = Spec.from_json(stored["spec"])
    try:
        seating = seating_of(stored, spec, config.env)
    except InputError as error:
        raise InputError(f"{run} does not fit: {str(error).removeprefix('env: ')}") from None
    if unknown := set(opponent["agents"]) - set(seating.players_of(trained.learning)):
        raise InputError(
            f"{run} has not learned to play {spec.agents[min(unknown)].name}, which was its opponent; "
            "give a run that has"
        )
    leader = stored["members"][stored["leader"]]
    if any(str(leader["settings"].get(key)).startswith("<") for key in POLICY_KEYS):
        raise InputError(f"{run} has a network that cannot be imported by name; train it with file.py:name")
    stored.pop("opponents", None)
    with RunFolder.open(run) as folder:
        opponent["deterministic"] = folder.config["eval"].get("deterministic", True)
    opponent["policies"] = {**stored, "members": [leader], "leader": 0}
    opponent["seats"] = seating.seats.tolist()
