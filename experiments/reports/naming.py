"""Says which task and which variant a run belongs to, by its settings.

Returns can be compared only if the evaluations played the same game. So a task is an environment with the
arguments and the time limit that it was evaluated with, and every other setting belongs to the variant.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

from ...marl.settings import ALGORITHMS, Mark
from ..config.reading import flatten, merge
from ..config.schema import Config
from ..storage.manifest import Cell, Manifest

Flat = dict[str, str]  # settings by their dotted keys, as text

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = (*Config.marked(Mark.FREE), "seed", "out", "device", "log.every", "log.trackers", "checkpoint")
_INCIDENTAL += ("fork_from",)  # each seed has a parent of its own
_UNSET = "not set"


def show(value: Any) -> str:
    """A setting's value, much as it is typed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")


def task_settings(settings: dict[str, Any]) -> Flat:
    arguments = merge(settings.get("env_args") or {}, (settings.get("eval") or {}).get("env_args") or {})
    limit = (settings.get("wrappers") or {}).get("time_limit")
    task = {"env": settings.get("env"), "wrappers.time_limit": limit}
    task = {key: value for key, value in task.items() if value is not None}
    return {key: show(value) for key, value in flatten(task | {"env_args": arguments})}


def variant_settings(config: dict[str, Any]) -> Flat:
    """Of a stored run. Its `env_args` stay, since it may have been evaluated with others."""
    incidental = tuple(f"{key}." for key in _INCIDENTAL)
    return {
        key: show(value) for key, value in every_key(config).items() if not f"{key}.".startswith(incidental)
    }


def every_key(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config by dotted keys, with the default of each key that covey has gained since."""
    stored = dict(flatten(config))
    return stored | {key: value for key, value in _defaults(config["algo"]).items() if key not in stored}


def differing(settings: Iterable[Flat]) -> list[str]:
    """The keys that do not have one value in all of `settings`."""
    distinct = [dict(items) for items in dict.fromkeys(tuple(flat.items()) for flat in settings)]
    keys = dict.fromkeys(key for flat in distinct for key in flat)
    return [key for key in keys if len({flat.get(key, "null") for flat in distinct}) > 1]


def cells_of(configs: Sequence[dict[str, Any]]) -> list[Cell]:
    """Names each run's task and variant by the settings in which it differs from the other runs."""
    tasks = _task_names([task_settings(config) for config in configs])
    variants = [variant_settings(config) for config in configs]
    # Defaults vary with the task and the algorithm, so only a difference within both is somebody's choice.
    alike: dict[tuple[str, str], list[Flat]] = {}
    for task, variant in zip(tasks, variants, strict=True):
        alike.setdefault((task, variant["algo"]), []).append(variant)
    keys: dict[str, dict[str, None]] = {}
    for (_, algo), group in alike.items():
        keys.setdefault(algo, {}).update(dict.fromkeys(differing(group)))
    algos = _brief_names(keys)
    cells = []
    for task, variant in zip(tasks, variants, strict=True):
        words = _words(variant, keys[variant["algo"]])
        if len(keys) > 1 or not words:
            words.insert(0, algos[variant["algo"]])
        cells.append(Cell(task, ", ".join(words)))
    return cells


def own_tasks(study: Manifest) -> dict[Cell, tuple[str, float | None]]:
    """Each cell's task and target. A variant that changes the game is on a task of its own."""
    settings = {
        Cell(task, variant): task_settings(
            merge(study.tasks[task].settings, study.variants[variant].settings)
        )
        for task in study.tasks
        for variant in study.variants
    }
    envs = _brief_names(flat["env"] for flat in settings.values() if "env" in flat)
    tasks = {}
    for cell, own in settings.items():
        task = study.tasks[cell.task]
        planned = task_settings(task.settings)
        changed = differing([planned, own])
        words = _words(own, [key for key in changed if key != "env"])
        if "env" not in changed:
            words.insert(0, cell.task)
        elif len(study.tasks) == 1:
            words.insert(0, own["env"] if envs[own["env"]] == cell.task else envs[own["env"]])
        else:
            words.insert(0, f"{envs[own['env']]} with the settings of {cell.task}")
        # A return on one game is no target for another.
        tasks[cell] = ", ".join(words), None if changed and "env" in planned else task.target
    return tasks


def _task_names(tasks: Sequence[Flat]) -> list[str]:
    envs = _brief_names(task["env"] for task in tasks)
    keys = {env: differing(task for task in tasks if task["env"] == env) for env in envs}
    return [", ".join([envs[task["env"]], *_words(task, keys[task["env"]])]) for task in tasks]


def _words(settings: Flat, keys: Iterable[str]) -> list[str]:
    return [f"{key}={settings.get(key, _UNSET)}" for key in keys]


def _brief_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without the folder of its file, unless two would then be the same."""
    brief = {name: PurePath(name).name if ".py:" in name else name for name in names}
    return brief if len(set(brief.values())) == len(brief) else {name: name for name in brief}


@cache
def _defaults(algo: str) -> dict[str, Any]:
    defaults = Config.model_construct().model_dump(exclude={"learner"})
    if algo in ALGORITHMS:
        defaults["learner"] = ALGORITHMS[algo].settings().model_dump()
    return dict(flatten(defaults))
