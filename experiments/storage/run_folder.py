"""A run's folder: `config.yaml`, `meta.json`, `result.json`, and the lock that allows one writer.

`config.yaml` is written last, and makes the folder a run. A creation that was killed before then leaves
a folder that counts as empty, so the same command can be given again.
"""

import json
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock, Timeout

from ...envs.errors import InputError, RunError
from ...envs.paths import user_path
from ..config.formats import FORMAT_VERSION
from ..config.reading import read_settings, write_settings
from .files import PARTIAL, strict_json, sync_folder, write_atomically, writing
from .provenance import provenance

CONFIG = "config.yaml"
META = "meta.json"
RESULT = "result.json"
LOCK = ".lock"
ATTENTION = "attention.json"
WINNER = "winner.yaml"


class RunFolder:
    """Made by `create` or `open`. A writer holds the lock until `close`, or until its process dies."""

    def __init__(self, path: Path, lock: BaseFileLock | None) -> None:
        self.path = path  # to show
        self.absolute = path.absolute()  # to write to, even after a chdir
        self._lock = lock

    @classmethod
    def create(
        cls, out: str | Path | None, name: str, config: dict[str, Any], details: dict[str, Any]
    ) -> Self:
        """A new run in `out`, or else in `runs/<name>-<number>`. `details` becomes `meta["details"]`."""
        contents = {
            META: _to_json({"format_version": FORMAT_VERSION, **provenance(), "details": details}),
            CONFIG: write_settings(config).encode(),
        }
        path = Path("runs") if out is None else user_path(out)
        try:
            if out is None:
                path = new_numbered_folder(path, name)
            is_ours = out is None or not path.exists()
            _refuse_if_used(path)  # before the lock, which would leave its file in a stranger's folder
            path.mkdir(parents=True, exist_ok=True)
            run = cls(path, _lock(path))
            try:
                _refuse_if_used(path)
                for file, data in contents.items():
                    write_atomically(path / file, data)
                sync_folder(path.absolute().parent)
            except BaseException as error:
                run.close()
                if isinstance(error, OSError):
                    _undo_creation(path, is_ours)
                raise
        except OSError as error:
            raise InputError(
                f"out: cannot create {path} ({error.strerror}); give another out=FOLDER"
            ) from None
        return run

    @classmethod
    def open(cls, path: str | Path, write: bool = False) -> Self:
        """An existing run. Reading takes no lock and writes nothing, so it works during training."""
        path = user_path(path)
        if not ((path / META).is_file() and (path / CONFIG).is_file()):
            raise InputError(_not_a_run(path))
        try:
            version = cls(path, None).meta.get("format_version")
        except RunError as error:
            raise InputError(str(error)) from None
        if not isinstance(version, int):
            raise InputError(f"{path}: not a covey run, as its {META} has no format_version; check the path")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: has format {version}, and this covey reads up to {FORMAT_VERSION}; upgrade covey"
            )
        try:
            return cls(path, _lock(path) if write else None)
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror}); work on a copy of it") from None

    @property
    def config(self) -> dict[str, Any]:
        return read_settings(self.absolute / CONFIG)

    @property
    def meta(self) -> dict[str, Any]:
        return _read_json(self.absolute / META)

    @property
    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        try:
            return _read_json(self.absolute / RESULT)
        except FileNotFoundError:
            return None

    def write_config(self, config: dict[str, Any]) -> None:
        with writing(path := self._writable(CONFIG)):
            write_atomically(path, write_settings(config).encode())

    def write_result(self, result: dict[str, Any]) -> None:
        with writing(path := self._writable(RESULT)):
            write_atomically(path, _to_json(result))

    def clear_result(self) -> None:
        with writing(path := self._writable(RESULT)):
            for name in (ATTENTION, WINNER):
                (self.absolute / name).unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            sync_folder(self.absolute)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _writable(self, name: str) -> Path:
        if self._lock is None:
            raise RuntimeError(f"{self.path} is not open for writing")
        return self.absolute / name


def new_numbered_folder(parent: Path, name: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", name)[:60].strip("-.") or "run"
    parent.mkdir(parents=True, exist_ok=True)
    taken = (re.fullmatch(rf"{re.escape(stem)}-([0-9]+)", entry.name) for entry in parent.iterdir())
    numbers = count(max((int(match[1]) for match in taken if match), default=0) + 1)
    while True:
        path = parent / f"{stem}-{next(numbers)}"
        with suppress(FileExistsError):  # of several processes, mkdir lets exactly one have each number
            path.mkdir()
            return path


def _refuse_if_used(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"out: {path} is a file; give a new or empty folder")
    names = {entry.name for entry in path.iterdir()}
    if {META, CONFIG} <= names:
        raise InputError(
            f"out: {path} already holds a run; continue it with `covey resume {path}`, or give a new folder"
        )
    leftovers = {LOCK, META, META + PARTIAL, CONFIG + PARTIAL} if LOCK in names else set()
    if names - leftovers:
        raise InputError(f"out: {path} is not empty; give a new or empty folder")


def _undo_creation(path: Path, remove_folder: bool) -> None:
    with suppress(OSError):
        for name in (CONFIG, META, LOCK):
            (path / name).unlink(missing_ok=True)
        if remove_folder:
            path.rmdir()


def _lock(path: Path) -> BaseFileLock:
    lock = FileLock(path / LOCK, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{path}: another process is writing this run; wait for it or stop it, or use another folder"
        ) from None
    return lock


def _not_a_run(path: Path) -> str:
    if not path.exists():
        return f"{path}: no such folder; give the folder of a run"
    above = (folder for folder in path.parents if (folder / META).is_file() and (folder / CONFIG).is_file())
    nearby = next(above, None) or max((meta.parent for meta in path.glob(f"*/{META}")), default=None)
    way_out = f"did you mean {nearby}?" if nearby else "give a folder that `covey train` made"
    return f"{path}: not a covey run, which is a folder with {META} and {CONFIG}; {way_out}"


def _to_json(content: dict[str, Any]) -> bytes:
    return (json.dumps(strict_json(content), indent=2, allow_nan=False) + "\n").encode()


def _read_json(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    raise RunError(f"{path}: is damaged, as it holds no JSON object; restore it from a copy of the run")
