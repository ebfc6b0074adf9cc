"""The compiled tasks by name: covey's own, and the twins of other packages' tasks."""

import importlib
import inspect
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError, did_you_mean
from ..vector.wrappers import whole_number
from .task import Task

OWN = {
    "rover_tower": "towers guide blind rovers to their goals by messages; pairs change",
    "treasure": "collectors gather treasures and bring each to the bank of its colour",
}
TWINS = {
    "covey/simple_spread-v4": "MPE: agents cover as many landmarks, and avoid each other",
    "covey/simple_reference-v3": "MPE: two agents tell each other which landmark to go to",
    "covey/simple_speaker_listener-v4": "MPE: a speaker tells a listener which landmark to go to",
    "covey/simple_tag-v4": "MPE: slow adversaries chase a quick agent around obstacles",
    "covey/simple_adversary-v3": "MPE: agents cover a goal, and hide from an adversary which it is",
    "covey/Foraging-8x8-2p-2f-coop-v3": "level-based foraging; every id of lbforaging works so",
    "covey/rware-tiny-2ag-v2": "the robot warehouse; every size of rware works so",
    "covey/tictactoe-v3": "PettingZoo's tic-tac-toe, in turns",
    "covey/connect_four-v3": "PettingZoo's Connect Four, in turns",
}
_ORIGINAL_NAMES = {"multi_speaker_listener": "rover_tower", "fullobs_collect_treasure": "treasure"}
_MPE_VERSIONS = {"spread": 4, "reference": 3, "speaker_listener": 4, "tag": 4, "adversary": 3}
_WAREHOUSE_SHELVES = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_REQUESTS_PER_ROBOT = {"-easy": 2, None: 1, "-hard": 0.5}


class Entry(NamedTuple):
    """A task's class is named after its module. `arguments` are those that its name stands for."""

    name: str
    module: str
    arguments: Mapping[str, Any] = {}


def find_task(env: object) -> Entry | None:
    """The compiled task that `env` names. None if it is another kind of environment."""
    if not isinstance(env, str):
        return None
    name = env.strip().lower().replace("-", "_")
    name = _ORIGINAL_NAMES.get(name, name)
    if name in OWN:
        return Entry(name, f"particle.{name}")
    prefix, _, original = env.strip().partition("/")
    return twin_of(original) if prefix.lower() == "covey" else None


def twin_of(original: str) -> Entry | None:
    """The twin of a package's task, given any form of that task's id."""
    name = re.sub(r"^(mpe2?[/:]|lbforaging:|rware:|classic/)+", "", original.strip().lower())
    if match := re.fullmatch(r"simple_([a-z_]+?)(?:[-_]v(\d+))?", name):
        version = _MPE_VERSIONS.get(match[1])
        if version and match[2] in (None, str(version)):
            return Entry(f"covey/simple_{match[1]}-v{version}", f"mpe.{match[1]}")
    if match := re.fullmatch(r"foraging((-2s)?-(\d\d?)x\3-(\d\d?)p-(\d\d?)f(-coop)?)(-v3)?", name):
        size = int(match[3])
        arguments = {
            "field_size": (size, size),
            "players": int(match[4]),
            "max_num_food": int(match[5]),
            "sight": 2 if match[2] else size,
            "force_coop": bool(match[6]),
        }
        return Entry(f"covey/Foraging{match[1]}-v3", "foraging.foraging", arguments)
    if match := re.fullmatch(r"(rware-(tiny|small|medium|large)-(\d\d?)ag(-easy|-hard)?)(-v2)?", name):
        rows, columns = _WAREHOUSE_SHELVES[match[2]]
        arguments = {
            "shelf_rows": rows,
            "shelf_columns": columns,
            "n_agents": int(match[3]),
            "request_queue_size": int(int(match[3]) * _REQUESTS_PER_ROBOT[match[4]]),
        }
        return Entry(f"covey/{match[1]}-v2", "warehouse.warehouse", arguments)
    if match := re.fullmatch(r"(tictactoe|connect_four)([-_]v3)?", name):
        return Entry(f"covey/{match[1]}-v3", "boards.in_a_row", {"game": match[1]})
    return None


def build_task(entry: Entry, num_envs: int, env_args: Mapping[str, Any]) -> Task:
    class_name = entry.module.rpartition(".")[2].title().replace("_", "")
    kind = getattr(importlib.import_module(f".{entry.module}", __package__), class_name)
    known = dict(list(inspect.signature(kind).parameters.items())[1:])
    if "game" in entry.arguments and env_args:
        raise InputError(f"env_args.{next(iter(env_args))}: {entry.name} takes no arguments; leave it out")
    arguments = {}
    for key, value in {**entry.arguments, **env_args}.items():
        if key not in known:
            hint = did_you_mean(str(key), known) or f"; it takes {', '.join(known)}"
            raise InputError(f"env_args.{key}: {entry.name} takes no such argument{hint}")
        arguments[key] = _checked(f"env_args.{key}", value, known[key].annotation)
    return kind(num_envs, **arguments)


def _checked(key: str, value: object, annotation: Any) -> Any:
    """A plain `int` is a count, of at least 1."""
    if annotation is int:
        return whole_number(key, value, 1)
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input", "it")
        raise InputError(f"{key}: {value!r} does not fit; {reason}") from None
