"""A user's functions and their names in a config: `package.module:function` or `file.py:function`."""

import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...envs.errors import InputError, RunError
from ...envs.paths import user_path
from ...envs.user_code import import_function
from ...populations.settings import PopulationSettings

Factory = Callable[..., Any]


def name_of(function: object) -> str:
    """A name that imports it again, or `<description>` if there is none."""
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None)
    if module and name and module != "__main__":
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is function:
            return f"{module}:{name}"
    return f"<{(name or type(function).__name__).replace('<', '').replace('>', '')}>"


def name_functions(settings: dict[str, Any]) -> Factory | None:
    """Replaces the functions in `settings` by their names. Returns the environment's."""
    population = settings.get("population")
    for section, key in (("selection", "rule"), ("transfer", "method")):
        part = population.get(section) if isinstance(population, dict) else None
        if isinstance(part, dict) and callable(function := part.get(key)):
            part[key] = name_of(function)
            if ":" not in part[key]:
                raise InputError(
                    f"population.{section}.{key}: {part[key]} cannot be imported by name, so the run could "
                    "not be resumed; put it in a module or a file, and give it as file.py:function"
                )
    env = settings.get("env")
    if hasattr(env, "reset") and not isinstance(env, type):
        raise InputError(
            "env: covey needs several copies; give a function that makes one, as env=lambda: MyEnv()"
        )
    if not callable(env):
        return None
    settings["env"] = name = name_of(env)
    return import_function(name) if ":" in name else env  # as its file is now, which workers would read


def name_callbacks(settings: dict[str, Any]) -> list[object]:
    """Likewise. Returns the callbacks as they were given, with names for the classes that have one."""
    if "callbacks" not in settings:
        return []
    given = settings["callbacks"]
    if not isinstance(given, list | tuple):
        given = [] if given is None else [given]
    settings["callbacks"] = names = [item if isinstance(item, str) else name_of(item) for item in given]
    return [name if ":" in name else item for name, item in zip(names, given, strict=True)]


def name_scripts(settings: dict[str, Any]) -> dict[str, Any]:
    """Likewise for `opponents`. Returns those that cannot be imported by their names, by config key."""
    opponents = settings.get("opponents")
    objects = {}
    for agent, player in opponents.items() if isinstance(opponents, dict) else ():
        if callable(player) and isinstance(opponents, dict):
            opponents[agent] = name_of(player)
            if opponents[agent].startswith("<"):
                objects[f"opponents.{agent}"] = player
    return objects


def anchored(name: str) -> str:
    """With a file's path made absolute, so that the run resumes from any folder."""
    source, _, attribute = name.rpartition(":")
    return f"{user_path(source).resolve()}:{attribute}" if source.endswith(".py") else name


def own_functions(settings: PopulationSettings) -> tuple[Factory | None, Factory | None]:
    """The user's selection rule and transfer method, each None if the setting is a built-in choice."""
    return (
        _own_function("population.selection.rule", settings.selection.rule, "scores", "step"),
        _own_function("population.transfer.method", settings.transfer.method, "lesson"),
    )


def imported_function(key: str, name: str) -> Factory:
    """`key` is the setting that names it."""
    try:
        return import_function(name)
    except (InputError, ImportError, SyntaxError) as error:
        raise InputError(f"{key}: {name}: {error}") from None
    except Exception as error:
        raise InputError(f"{key}: {name}: importing it raised {type(error).__name__}: {error}") from error


def _own_function(key: str, name: str, *parameters: str) -> Factory | None:
    """Whatever goes wrong with it, on import or in a call, names the setting `key`."""
    if ":" not in name:
        return None

    function = imported_function(key, name)
    try:
        with suppress(ValueError):  # a compiled function may have no signature
            inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError as error:
        raise InputError(
            f"{key}: {name} does not fit ({error}); give a function that takes ({', '.join(parameters)})"
        ) from None

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise RunError(
                f"{key}: {name} raised {type(error).__name__}: {error}\n\n{traceback.format_exc().rstrip()}"
            ) from None

    return call
