"""A study's folder: `study.json`, and a run in `<task>/<variant>/seed-<n>` for each of its entries."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from ...envs.errors import InputError
from ...marl.settings import Mark
from ..config.reading import flatten, read_settings
from ..config.schema import Config
from ..config.validation import validate
from ..reports.files import FIGURES, MARL_EVAL, REPORT
from ..reports.naming import show
from ..storage.files import PARTIAL
from ..storage.manifest import MANIFEST, Cell, Entry, Manifest, Task, Variant
from ..storage.run_folder import CONFIG, LOCK
from .study import Settings, Study

SLURM = "slurm"  # the folder of its jobs' scripts and logs
TRUNKS = "trunks"  # and of the runs that variants are forked from
_RESERVED = {MANIFEST, SLURM, TRUNKS, FIGURES, REPORT, MARL_EVAL}
if os.name == "nt":  # its devices, after which no folder can be named
    _RESERVED |= {"aux", "con", "nul", "prn", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}


class StudyFolder(Manifest):
    """Lays a study over the runs that its folder already holds."""

    @classmethod
    def planned(cls, study: Study) -> Self:
        """The folder as it will be: the study's runs, and any begun earlier. Writes nothing."""
        path = study.out
        if (path / MANIFEST).is_file():
            folder = cls.open(path)
        elif path.exists() and not _is_empty(path):
            raise InputError(f"out: {path} exists and is not a study; give a new or empty folder")
        else:
            folder = cls(path, study.name)
        folder._plan(study)
        return folder

    @classmethod
    @contextmanager
    def writing(cls, study: Study) -> Iterator[Self]:
        lock = FileLock(study.out / LOCK)
        try:
            study.out.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{study.out}: another process is running this study; wait for it, or give another out=FOLDER"
            ) from None
        except OSError as error:
            raise InputError(
                f"out: cannot write to {study.out} ({error.strerror}); give another out=FOLDER"
            ) from None
        try:
            folder = cls.planned(study)
            folder.save()
            yield folder
        finally:
            lock.release()

    def defaults_so_far(self, cell: Cell) -> Settings:
        """What a begun run of the cell learns by. Further seeds keep to it, though defaults may change."""
        for entry in self.entries:
            if entry.cell == cell and self.begun(entry):
                with suppress(InputError):  # a damaged run is reported when it is resumed or read
                    config = validate(Config, read_settings(self.path / entry.folder / CONFIG))
                    return config.marked_values(Mark.INHERITED, but=Mark.FREE)
        return {}

    def waiting(self, study: Study) -> list[Entry]:
        """The study's unfinished runs, seed by seed, so that a study stopped early is balanced."""
        entries = {(entry.cell, entry.seed): entry for entry in self.entries}
        wanted = (entries[cell, seed] for seed in study.seeds for cell in study.cells)
        return [entry for entry in wanted if not self.finished(entry)]

    def trunk(self, entry: Entry) -> Entry:
        """The run that `entry` is forked from. It is no variant, and so in no report."""
        return Entry(
            entry.task, "trunk", entry.seed, f"{TRUNKS}/{self.tasks[entry.task].folder}/seed-{entry.seed}"
        )

    def _plan(self, study: Study) -> None:
        kept = {(entry.cell, entry.seed): entry for entry in self.entries if self.begun(entry)}
        tasks = {cell.task: self.tasks[cell.task] for cell, _ in kept}
        variants = {cell.variant: self.variants[cell.variant] for cell, _ in kept}
        trunks = {entry.task for entry in self.entries if self.fork_at and self.begun(self.trunk(entry))}
        tasks |= {task: self.tasks[task] for task in sorted(trunks)}
        changes = tasks and (
            _differences("base", self.base, study.base)
            or _differences("study", {"fork_at": self.fork_at}, {"fork_at": study.fork_at})
            or _changed("tasks", tasks, study.tasks)
            or _changed("variants", variants, study.variants)
        )
        if changes:
            lines = [f"{self.path} holds runs with other settings:", *(f"  {line}" for line in changes)]
            raise InputError("\n".join([*lines, "undo the change to continue it, or give a new out=FOLDER"]))
        self.name = study.name
        self.base = study.base
        self.fork_at = study.fork_at
        self.tasks = {
            name: Task(folder, study.tasks[name], study.targets[name]) if name in study.tasks else tasks[name]
            for name, folder in _folders(study.tasks, tasks).items()
        }
        self.variants = {
            name: Variant(folder, study.variants[name]) if name in study.variants else variants[name]
            for name, folder in _folders(study.variants, variants).items()
        }
        self.entries = []
        for cell in study.cells:
            parent = f"{self.tasks[cell.task].folder}/{self.variants[cell.variant].folder}"
            for seed in study.seeds:
                self.entries.append(kept.pop((cell, seed), Entry(*cell, seed, f"{parent}/seed-{seed}")))
        self.entries += kept.values()


def _is_empty(path: Path) -> bool:
    return path.is_dir() and all(entry.name in (LOCK, MANIFEST + PARTIAL) for entry in path.iterdir())


def _differences(where: str, old: Settings, new: Settings) -> list[str]:
    before, after = (dict(flatten(json.loads(json.dumps(settings)))) for settings in (old, new))
    unset = "not set"
    free = Config.marked(Mark.FREE)
    return [
        f"{where}.{key}: was {show(before.get(key, unset))}, is now {show(after.get(key, unset))}"
        for key in before | after
        if key not in free and before.get(key, unset) != after.get(key, unset)
    ]


def _changed(kind: str, begun: Mapping[str, Task | Variant], wanted: dict[str, Settings]) -> list[str]:
    return [
        change
        for name in wanted
        if name in begun
        for change in _differences(f"{kind}.{name}", begun[name].settings, wanted[name])
    ]


def _folders(wanted: dict[str, Settings], begun: Mapping[str, Task | Variant]) -> dict[str, str]:
    """Gives each new name a folder that is its own, also where letter case does not count."""
    folders = {}
    taken = _RESERVED | {part.folder.lower() for part in begun.values()}
    for name in wanted | dict(begun):
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.") or "unnamed"
        candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        free = (candidate for candidate in candidates if candidate.lower() not in taken)
        folders[name] = begun[name].folder if name in begun else next(free)
        taken.add(folders[name].lower())
    return folders
