"""What known suites need and do not say: how they register and install, and where they bend the API."""

import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes.util import find_library
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import did_you_mean

# The start of an id, and the module whose import registers it.
REGISTERED_BY = {
    r"mpe2?/|simple(_|$|-v\d)": "mpe2",
    r"foraging-": "lbforaging",
    r"rware-": "rware",
    r"dm_control/": "shimmy",
    r"mobile-": "mobile_env",
    r"minatar/": "minatar.gym",
    r"minigrid-|babyai-": "minigrid",
    r"ale/|\w+noframeskip-v": "ale_py",
    r"pointmaze|antmaze|fetch|hand(reach|manipulate)|adroithand|frankakitchen": "gymnasium_robotics",
}

# What to install for a module.
PACKAGES = {
    **{name: name for name in ("lbforaging", "magent2", "minatar", "minigrid", "mpe2", "rware", "vmas")},
    **dict.fromkeys(("ale_py", "cv2"), "covey[atari]"),
    "Box2D": "gymnasium[box2d]",
    "dm_control": "shimmy[dm-control]",
    "gymnasium_robotics": "gymnasium-robotics",
    "mobile_env": "mobile-env",
    "mujoco": "gymnasium[mujoco]",
    "multi_agent_ale_py": "pettingzoo[atari]",
    "pygame": "pygame-ce",
    "pymunk": "pettingzoo[butterfly]",
    "shimmy": "shimmy[dm-control]",
}


def register_suite(name: str) -> None:
    """Imports the suite that `name` looks like an id of, if any."""
    for pattern, module in REGISTERED_BY.items():
        if re.match(pattern, name, re.IGNORECASE):
            import_suite(module)


def import_suite(module: str) -> None:
    if module == "shimmy":  # without it, Shimmy imports and registers nothing
        importlib.import_module("dm_control")
    importlib.import_module(module)
    if module.partition(".")[0] == "minatar" and "MinAtar/Breakout-v1" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()


def draw_without_a_screen() -> None:
    """MuJoCo asks for a window unless it is told to use EGL, and a server has none to give."""
    screenless = sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if screenless and "MUJOCO_GL" not in os.environ and find_library("EGL"):
        os.environ["MUJOCO_GL"] = "egl"


@contextmanager
def without_sound() -> Iterator[None]:
    """Keeps pygame from searching for a sound card, and undoes PettingZoo's lasting way to that end."""
    before = os.environ.get("SDL_AUDIODRIVER")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        yield
    finally:
        os.environ.pop("SDL_AUDIODRIVER", None)
        if before is not None:
            os.environ["SDL_AUDIODRIVER"] = before


def missing_package(error: BaseException | None, name: str) -> str | None:
    """What to install, if `error` or one of its causes is a failed import."""
    if "mujoco_py" in str(error):  # Gymnasium-Robotics keeps only the text of the failed import
        return f"this version needs the retired mujoco-py; use {re.sub(r'-v[23]$', '-v5', name)}"
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    if error is None or not error.name:
        return None
    module = error.name.partition(".")[0]
    if parent := sys.modules.get(error.name.rpartition(".")[0]):
        siblings = pkgutil.iter_modules(getattr(parent, "__path__", []), f"{parent.__name__}.")
        return f"there is no module {error.name}{did_you_mean(error.name, (m.name for m in siblings))}"
    family = re.match(r"(sisl|butterfly|atari|classic)/", name)
    if package := f"pettingzoo[{family[1]}]" if family else PACKAGES.get(module):
        return f"the package {module} is not installed; install it with: pip install '{package}'"
    hint = did_you_mean(module, (m.name for m in pkgutil.iter_modules([os.getcwd()])))
    otherwise = f"; if it is a published package, install it with: pip install '{module}'"
    return f"there is no module {module}, installed or in the current folder{hint or otherwise}"


def time_limit_step(env: Any) -> int | None:
    """The step from which this environment reports its time limit as a termination."""
    core, packages = _core(env)
    if "lbforaging" in packages:
        return int(core._max_episode_steps)
    return 1 if "rware" in packages else None  # a warehouse has no end but its clocks


def forgetter(env: Any) -> Callable[[int], None] | None:
    """Given an episode's seed, clears what this environment would carry into it from the one before."""
    core, packages = _core(env)
    if "lbforaging" in packages:
        return lambda _: _lift_foragers(core)
    if "minatar" in packages:  # a sticky action can repeat the last one of the episode before
        return lambda _: setattr(core.game, "last_action", 0)
    if "mobile_env" in packages:
        return partial(_seed_users, core)
    if hasattr(core, "zombie_spawn_interval"):  # Knights Archers Zombies
        return lambda _: core.zombie_spawn_interval.reset()
    if type(core).__module__ == "gymnasium.envs.box2d.bipedal_walker":
        return lambda _: _renew_world(core)
    return None


def _seed_users(core: Any, seed: int) -> None:
    """mobile-env ignores the seed of `reset`, so that every copy would play the same episodes."""
    core.arrival.rng, core.movement.rng = np.random.default_rng(seed).spawn(2)


def _renew_world(core: Any) -> None:
    """Box2D solves contacts in an order that depends on every body a world has ever held."""
    core._destroy()
    core.world = type(core.world)()


def _lift_foragers(core: Any) -> None:
    """New players avoid the cells where the old ones stood."""
    for player in core.players:
        player.position = None


def _core(env: Any) -> tuple[Any, set[str]]:
    core = getattr(env, "unwrapped", env)
    return core, {kind.__module__.partition(".")[0] for kind in type(core).__mro__}
