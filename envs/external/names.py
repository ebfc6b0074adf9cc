"""From the name of an external environment to a factory that a worker process can be sent."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym

from ..errors import InputError, did_you_mean
from ..paths import user_path
from ..user_code import import_function, import_source
from .suites import import_suite, register_suite, without_sound
from .vmas_scenarios import VmasScenario, scenario_named

with without_sound():
    import pettingzoo

# PettingZoo 1.25 has no ids.
PARALLEL_IDS: dict[str, Any] = getattr(pettingzoo, "parallel_registry", {})
AEC_IDS: dict[str, Any] = getattr(pettingzoo, "aec_registry", {})

Factory = Callable[..., Any]

FORMS = "a built-in task, a PettingZoo or Gymnasium id, package.module:factory or file.py:factory"
SUITE_EXAMPLES = [
    "mpe/simple_spread-v4",
    "lbforaging:Foraging-8x8-2p-2f-coop-v3",
    "rware:rware-tiny-2ag-v2",
    "dm_control/cartpole-swingup-v0",
    "mamujoco/HalfCheetah-2x3",
    "MinAtar/Breakout-v1",
    "PointMaze_UMaze-v3",
    "vmas/navigation",
    "magent2/battle_v4",
]


@dataclass(frozen=True)
class Named:
    """`file.py:factory` or `package.module:factory`, imported in the process that calls it."""

    name: str

    def __call__(self, /, *args: Any, **env_args: Any) -> Any:
        factory = import_function(self.name)  # a local, where the hint for a wrong argument looks for it
        return factory(*args, **env_args)


def find_factory(name: str, other_names: list[str]) -> Factory:
    """`other_names` are further candidates for the suggestion if `name` is unknown."""
    source, colon, attribute = name.rpartition(":")
    if source.endswith(".py"):
        named = Named(f"{user_path(source).resolve()}:{attribute}")
        import_function(named.name)
        return named
    if name.endswith(".py"):
        raise InputError(f"name the function or class in it too, as in {name}:make_env")
    if colon:
        if _names_attribute(import_source(source, import_suite), attribute):
            import_function(name)
            return Named(name)
        name = attribute
    if match := re.fullmatch(r"mamujoco/(\w+)(?:-(.+))?", name, re.IGNORECASE):
        return _mamujoco(match[1], match[2])
    if match := re.fullmatch(r"vmas/(\w+)", name, re.IGNORECASE):
        return partial(VmasScenario, scenario_named(match[1]))
    if match := re.fullmatch(r"magent2?/(\w+?)(?:[-_]v(\d+))?", name, re.IGNORECASE):
        return _magent(match[1].lower(), match[2])
    if match := re.fullmatch(r"DM-(\w+)-(\w+)", name):
        name = f"dm_control/{match[1]}-{match[2]}-v0"
    if factory := _registered(name):
        return factory
    register_suite(name)
    if factory := _registered(f"mpe/{name}" if name.startswith("simple") else name):
        return factory
    raise InputError(_unknown(name, other_names))


def _names_attribute(module: ModuleType, attribute: str) -> bool:
    """`mine:CartPole` is my class, unless it is I who registered an id of that name."""
    if not all(part.isidentifier() for part in attribute.split(".")):
        return False
    if not (id := _entry(attribute, gym.registry)):
        return not _registered(attribute) or hasattr(module, attribute)
    entry = gym.registry[id].entry_point
    home = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
    return hasattr(module, attribute) and home.partition(".")[0] != module.__name__.partition(".")[0]


def _registered(name: str) -> Factory | None:
    """The factory carries the registry's entry, since a worker has not seen the user's `register` calls."""
    if id := _entry(name, gym.registry):
        entry = gym.registry[id]
        if getattr(entry.entry_point, "__module__", "").startswith("gymnasium.envs"):
            # The entry of a retired id, such as Hopper-v2, is a function that only raises.
            raise InputError(f"this version no longer runs; use {_entry(entry.name, gym.registry)}")
        return partial(gym.make, entry, disable_env_checker=True)
    name = re.sub(r"_v(\d+)$", r"-v\1", name)  # as PettingZoo's modules are named
    if id := _entry(name, PARALLEL_IDS):
        return partial(pettingzoo.make, "parallel", PARALLEL_IDS[id])
    if id := _entry(name, AEC_IDS):
        return partial(pettingzoo.make, "aec", AEC_IDS[id])
    return None


def _entry(name: str, registry: dict[str, Any]) -> str | None:
    """The id itself, or the latest version of an id that names none."""
    if name in registry:
        return name
    versions = [
        id for id, entry in registry.items() if id.rpartition("-v")[0] == name and entry.version is not None
    ]
    return max(versions, key=lambda id: registry[id].version, default=None)


def _unknown(name: str, other_names: list[str]) -> str:
    registries = (gym.registry, PARALLEL_IDS, AEC_IDS)
    stem = re.sub(r"[-_]v\d+$", "", name)
    for registry in registries:
        for id in registry:  # the same name in another version, letter case or namespace
            full = id.rpartition("-v")[0]
            if stem.lower() in (full.lower(), full.lower().rpartition("/")[2]):
                return f"unknown environment; did you mean {_entry(full, registry)}?"
    ids = [(entry.version or 0, id) for registry in registries for id, entry in registry.items()]
    latest = {id.rpartition("-v")[0] or id: id for _, id in sorted(ids)}
    hint = did_you_mean(name, [*other_names, *latest.values(), *SUITE_EXAMPLES])
    return f"unknown environment{hint or f'; give {FORMS}'}"


def _magent(task: str, version: str | None) -> Factory:
    """MAgent2 has no ids, but a module for the current version of each task."""
    package = importlib.import_module("magent2.environments")
    modules = [m.name for m in pkgutil.iter_modules(package.__path__) if re.search(r"_v\d+$", m.name)]
    for module in modules:
        if re.fullmatch(rf"{task}_v{version or '[0-9]+'}", module):
            return Named(f"{package.__name__}.{module}:parallel_env")
    raise InputError(f"unknown environment; MAgent2 has {', '.join(f'magent2/{name}' for name in modules)}")


def _mamujoco(robot: str, split: str | None) -> Factory:
    import_suite("gymnasium_robotics")
    return partial(Named("gymnasium_robotics:mamujoco_v1.parallel_env"), robot, split)
