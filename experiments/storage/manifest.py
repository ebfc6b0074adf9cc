"""`study.json`: a study's tasks and variants, and where each of its runs lies."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...envs.errors import InputError, RunError
from ..config.formats import FORMAT_VERSION
from .files import write_atomically
from .run_folder import CONFIG, RESULT

MANIFEST = "study.json"


class Cell(NamedTuple):
    """One variant on one task: a run for each seed."""

    task: str
    variant: str


@dataclass
class Variant:
    folder: str
    settings: dict[str, Any]


@dataclass
class Task:
    folder: str
    settings: dict[str, Any]
    target: float | None = None


@dataclass
class Entry:
    """One run. `folder` is relative to the study's; `error` is why its last attempt failed."""

    task: str
    variant: str
    seed: int
    folder: str
    error: str | None = None

    @property
    def cell(self) -> Cell:
        return Cell(self.task, self.variant)


@dataclass
class Manifest:
    """Of the study in the folder `path`."""

    path: Path
    name: str
    base: dict[str, Any] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    variants: dict[str, Variant] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    format_version: int = FORMAT_VERSION  # stays as it began, since it says how the study's file is read
    fork_at: int | None = None

    @classmethod
    def open(cls, path: Path) -> Self:
        """Takes no lock, so it works during a sweep."""
        try:
            stored = json.loads((path / MANIFEST).read_bytes())
            version = stored["format_version"]
            if version <= FORMAT_VERSION:
                tasks = {name: Task(**task) for name, task in stored["tasks"].items()}
                variants = {name: Variant(**variant) for name, variant in stored["variants"].items()}
                entries = [Entry(**entry) for entry in stored["runs"]]
                return cls(
                    path,
                    stored["name"],
                    stored["base"],
                    tasks,
                    variants,
                    entries,
                    version,
                    stored.get("fork_at"),
                )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{path / MANIFEST}: is damaged, or is not covey's; restore it from a copy of the study"
            ) from None
        raise InputError(
            f"{path}: has format {version}, and this covey reads up to {FORMAT_VERSION}; upgrade covey"
        )

    def save(self) -> None:
        content = asdict(self)
        content["runs"] = content.pop("entries")
        del content["path"]
        try:
            write_atomically(self.path / MANIFEST, (json.dumps(content, indent=2) + "\n").encode())
        except OSError as error:
            raise RunError(
                f"{self.path / MANIFEST}: cannot be written ({error.strerror}); put that right, "
                "then give the same command again"
            ) from None

    def begun(self, entry: Entry) -> bool:
        return (self.path / entry.folder / CONFIG).is_file()

    def finished(self, entry: Entry) -> bool:
        return (self.path / entry.folder / RESULT).is_file()
