"""A study file, and the runs that it asks for. `docs/studies.md` has the format. Does not import torch."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...envs.errors import InputError, amount
from ...envs.paths import user_path
from ...marl.settings import Mark, Section
from ..config.formats import FORMAT_VERSION, stored_format
from ..config.reading import Settings, expand, flatten, parse_overrides, read_settings
from ..config.schema import Config, find_named, overridden, read_preset
from ..config.validation import validate
from ..reports.naming import show
from ..storage.manifest import MANIFEST, Cell
from .slurm_settings import SlurmSettings, read_slurm

STUDIES = Path(__file__).with_name("studies")

TASK_KEYS = ("env", "env_args", "wrappers")
MAX_RUNS = 10_000


class StudyFile(Section):
    base: Settings | str = {}
    tasks: dict[str, Settings | None] = {}
    variants: dict[str, Settings | None] = {}
    grid: Settings = {}
    seeds: list[Annotated[int, Field(ge=0, lt=2**63)]] | Annotated[int, Field(ge=1)] | None = None
    target: float | dict[str, float] | None = None
    fork_at: int | None = Field(default=None, ge=1)
    out: Annotated[str | None, Mark.PATH] = None
    slurm: Settings = {}


class _Target(Section):
    target: float | None


@dataclass(frozen=True)
class Study:
    """A task's settings include the base; a variant's are only what it changes."""

    name: str
    out: Path
    base: Settings
    tasks: dict[str, Settings]
    variants: dict[str, Settings]
    seeds: list[int]
    targets: dict[str, float | None]
    slurm: SlurmSettings
    fork_at: int | None = None  # the steps of the trunk that a task's variants share, seed by seed

    @property
    def cells(self) -> list[Cell]:
        return [Cell(*pair) for pair in product(self.tasks, self.variants)]

    def settings(self, cell: Cell) -> Settings:
        # Whole runs keep the cores busy, so by default none has processes of its own.
        return overridden({"workers": 0} | self.tasks[cell.task], self.variants[cell.variant])

    def forks(self, cell: Cell) -> bool:
        """A variant with a `fork_from` of its own, null included, does not start from the trunk."""
        return bool(self.fork_at) and "fork_from" not in self.settings(cell)

    def trunk_settings(self, task: str) -> Settings:
        """Its own score is of no interest, so that is made cheap."""
        own = {"steps": self.fork_at, "stop_at_return": None, "report": False, "eval": {"final_episodes": 1}}
        return overridden({"workers": 0} | self.tasks[task], own)

    def label(self, cell: Cell) -> str:
        return f"{cell.variant} on {cell.task}" if len(self.tasks) > 1 else cell.variant

    def refuse(self, problems: dict[Cell, str]) -> None:
        """Raises one InputError for all `problems`, with each message once."""
        places: dict[str, list[str]] = {}
        for cell, problem in problems.items():
            for line in problem.splitlines():
                places.setdefault(line, []).append(self.label(cell))
        lines = []
        for line, labels in places.items():
            where = labels[0] + (f" and {len(labels) - 1} more" if len(labels) > 1 else "")
            lines.append(line if len(labels) == len(self.cells) else f"variant {where}: {line}")
        if lines:
            raise InputError("\n".join(lines))


def study_as_typed(source: str | Path, words: list[str]) -> Study:
    """The study with `key=value` words on top. One that format 1 began goes on by its rules for reading."""
    with suppress(InputError):
        path = find_named(source, STUDIES, "study")
        overrides = parse_overrides(words, 1)
        file = _read_file(path, {"out": overrides["out"]} if "out" in overrides else {}, 1)
        if stored_format(_folder(file, _read_base(file.base, path, 1), path) / MANIFEST) == 1:
            return read_study(source, overrides, 1)
    return read_study(source, parse_overrides(words))


def read_study(source: str | Path, overrides: Settings, version: int = FORMAT_VERSION) -> Study:
    """A shipped study or a YAML file. `overrides` go on top of the base and the tasks."""
    path = find_named(source, STUDIES, "study")
    own = {
        key: value
        for key, value in overrides.items()
        if key in ("out", "seeds", "target", "slurm", "fork_at")
    }
    changes = {key: value for key, value in overrides.items() if key not in own}
    file = _read_file(path, own, version)
    base = _read_base(file.base, path, version)
    out = _folder(file, base, path)
    base_seed = base.pop("seed", 0)
    base.pop("out", None)
    _refuse_own_keys(changes, "")
    grid = _read_grid(file.grid, changes)
    task_grid = {key: grid[key] for key in grid if not file.tasks and key.split(".")[0] in TASK_KEYS}
    variant_grid = {key: grid[key] for key in grid if key not in task_grid}
    count = file.seeds if isinstance(file.seeds, int) else len(file.seeds or [0])
    for choices in (file.tasks, file.variants, *grid.values()):
        count *= max(1, len(choices))
    if count > MAX_RUNS:
        raise InputError(
            f"{path}: asks for {amount(count)} runs, over the limit of {MAX_RUNS:,}; split the study"
        )

    changed = overridden(base, changes)
    named = {name: dict(task or {}) for name, task in file.tasks.items()}
    own_targets = {name: task.pop("target") for name, task in named.items() if "target" in task}
    if named:
        tasks = _combine("tasks", named, {}, "")
    else:
        env = "" if "env" in task_grid else Path(str(changed.get("env", "")).split(".py:")[-1]).name
        tasks = _combine("tasks", {env: {}} if env else {}, task_grid, "task")
    # Named tasks give way to the command line. A grid's values do not, as they are in the task's name.
    tasks = {
        name: overridden(overridden(base, task), changes) if named else overridden(changed, task)
        for name, task in tasks.items()
    }
    study = Study(
        name=path.stem,
        out=out,
        base=changed,
        tasks=tasks,
        variants=_combine("variants", file.variants, variant_grid, "base"),
        seeds=_read_seeds(file.seeds, base_seed),
        targets=_read_targets(list(tasks), file.target, {} if "target" in own else own_targets),
        slurm=read_slurm(file.slurm),
        fork_at=file.fork_at,
    )
    problems = {}
    for cell in study.cells:
        try:
            config = validate(Config, study.settings(cell) | {"seed": study.seeds[0]})
            if (
                file.fork_at
                and study.forks(cell)
                and "steps" in config.model_fields_set
                and config.steps <= file.fork_at
            ):
                raise InputError(f"fork_at: {file.fork_at} leaves nothing of steps={config.steps}; give less")
        except InputError as error:
            problems[cell] = str(error)
    study.refuse(problems)
    return study


def _folder(file: StudyFile, base: Settings, study: Path) -> Path:
    return user_path(file.out or str(base.get("out") or Path("runs", study.stem)))


def _read_file(path: Path, own: Settings, version: int) -> StudyFile:
    raw = read_settings(path, version)
    if strays := [key for key in raw if key in Config.model_fields and key not in ("out", "seed")]:
        raise InputError(f"{path}: {strays[0]} is a key of a run, not of a study; put it under `base:`")
    # A task's name may have a dot in it, so the tasks are expanded one by one.
    tasks = raw.pop("tasks", None)
    if isinstance(tasks, dict):
        tasks = {name: expand(task) if isinstance(task, dict) else task for name, task in tasks.items()}
    given = expand(raw) | {"tasks": tasks}
    if isinstance(given.get("slurm"), dict) and isinstance(own.get("slurm"), dict):
        own = own | {"slurm": given["slurm"] | own["slurm"]}
    return validate(StudyFile, given | own)


def _read_base(base: Settings | str, study: Path, version: int) -> Settings:
    if isinstance(base, dict):
        return dict(base)
    beside = study.parent / base
    try:
        settings = read_preset(beside if beside.is_file() else base, version)
    except InputError as error:
        raise InputError(f"base: {error}") from None
    return settings | {"out": None}  # in a run's config.yaml, that is the run's own folder


def _read_grid(given: Settings, changes: Settings) -> dict[str, list[Any]]:
    grid = dict(flatten(given))
    fixed = dict(flatten(changes))
    _refuse_own_keys(grid, "grid.")
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{key}: {show(values)} is no list of values; give one, such as [1, 2]")
        if key in fixed:
            raise InputError(f"{key}: the study's grid sets this; change the grid in the study's file")
    return grid


def _refuse_own_keys(settings: Settings, prefix: str) -> None:
    if "seed" in settings:
        raise InputError(f"{prefix}seed: a study gives each run its seed; set seeds, as a list or a count")
    if "out" in settings:
        raise InputError(f"{prefix}out: a study gives each run its folder; set out for the whole study")


def _combine(
    kind: str, named: Mapping[str, Settings | None], grid: dict[str, list[Any]], plain: str
) -> dict[str, Settings]:
    """Each of `named` at each point of `grid`. With neither, there is one called `plain`."""
    combined = {}
    for name, settings in named.items():
        if not name.strip() or not name.isprintable():
            raise InputError(f"{kind}: {name!r} cannot be a name; give one line of text")
        _refuse_own_keys(settings or {}, f"{kind}.{name}.")
    for (name, settings), values in product(named.items() or [("", {})], product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        words = [show(x) if key == "env" else f"{key}={show(x)}" for key, x in point.items()]
        label = ", ".join(filter(None, [name, *words])) or plain
        if label in combined:
            raise InputError(f"grid: gives {label} twice; list each value once")
        combined[label] = overridden(settings or {}, expand(point))
    return combined


def _read_seeds(seeds: list[int] | int | None, base_seed: int) -> list[int]:
    if seeds is None:
        return [base_seed]
    if isinstance(seeds, int):
        return list(range(seeds))
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"seeds: {seeds} must name at least one seed, and each once; or give a count")
    return seeds


def _read_targets(
    tasks: list[str], target: float | dict[str, float] | None, own: dict[str, Any]
) -> dict[str, float | None]:
    targets: dict[str, Any] = dict(target) if isinstance(target, dict) else dict.fromkeys(tasks, target)
    if unknown := [name for name in targets if name not in tasks]:
        known = ", ".join(map(repr, tasks))
        raise InputError(f"target: there is no task {unknown[0]!r}; the tasks are {known}")
    return {task: validate(_Target, {"target": (targets | own).get(task)}).target for task in tasks}
