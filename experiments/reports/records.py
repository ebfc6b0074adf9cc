"""What a report knows of one run, read from its folder.

The files are read as plain data. Nothing that they name is imported, so anybody's run is safe to read.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from ...envs.errors import InputError, RunError
from ..storage.logs import read_rows
from ..storage.run_folder import CONFIG, RESULT, RunFolder

RETURN = "return"
VS_RANDOM = "vs_random"  # the mean over a game's sides of each one's return against random play
METRICS = "metrics.jsonl"
EVENTS = "events.jsonl"
BUDGET = ("steps", "eval_steps", "updates", "transfer_updates", "cpu_seconds", "wall_seconds")


class Shape(BaseModel):
    """The part of a file that a report relies on."""

    model_config = ConfigDict(strict=True, defer_build=True)

    @classmethod
    def check(cls, content: object, path: Path) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] == "missing":
                raise damaged(path, f"{key} is missing") from None
            raise damaged(path, f"{key or 'it'} holds {first['input']!r:.40}") from None


class _Population(Shape):
    size: int | None


class _Replay(Shape):
    start: int


class _Checkpoint(Shape):
    seconds: float


class _Config(Shape):
    env: str
    env_args: dict[str, Any]
    wrappers: dict[str, Any]
    algo: str
    steps: int
    seed: int
    learner: dict[str, Any]
    replay: _Replay
    population: _Population
    eval: dict[str, Any]
    checkpoint: _Checkpoint  # the file ends with this, so one that was cut short lacks it


class _Result(Shape):
    return_mean: float | None
    return_ci: list[float | None]
    episodes: int
    role_returns: dict[str, float | None]
    side_returns: dict[str, float | None] = {}
    vs_random: dict[str, float | None] = {}
    info: dict[str, float | None] = {}
    cut_off: int = 0
    best_step: int
    steps: int
    eval_steps: int
    updates: int
    transfer_updates: int
    cpu_seconds: float
    wall_seconds: float


class _Row(Shape):
    step: int
    cpu_seconds: float
    wall_seconds: float


class _Event(Shape):
    event: str
    step: int
    teacher: int | None = None
    students: list[int] = []


class _Rows(Shape):
    rows: list[_Row]


class _Events(Shape):
    events: list[_Event]


@dataclass
class Record:
    """`result` is None until the run has finished."""

    config: dict[str, Any]
    meta: dict[str, Any]
    rows: list[dict[str, Any]]
    events: list[dict[str, Any]]
    result: dict[str, Any] | None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises InputError, naming the file, if one is damaged."""
        try:
            with RunFolder.open(path) as folder:
                result = folder.result  # first, so that a run that finishes meanwhile has all of its rows
                rows = read_rows(path / METRICS)
                record = cls(folder.config, folder.meta, rows, read_rows(path / EVENTS), result)
        except RunError as error:
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}); put that right") from None
        _Config.check(record.config, path / CONFIG)
        _Rows.check({"rows": record.rows}, path / METRICS)
        _Events.check({"events": record.events}, path / EVENTS)
        if result is not None and (steps := _Result.check(result, path / RESULT).steps) > record.step:
            raise damaged(path / METRICS, f"it ends at step {record.step:,}, and the run at {steps:,}")
        return record

    @property
    def step(self) -> int:
        return self.rows[-1]["step"] if self.rows else 0

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row))

    @cached_property
    def scores(self) -> dict[str, float]:
        """The best checkpoint's scores, where they are finite, by their columns' names after `eval/`."""
        if self.result is None:
            return {}
        scores = {RETURN: self.result["return_mean"]}
        scores |= {f"role/{role}": value for role, value in self.result["role_returns"].items()}
        for prefix, field in (("side", "side_returns"), ("vs_random", "vs_random"), ("info", "info")):
            scores |= {f"{prefix}/{key}": value for key, value in self.result.get(field, {}).items()}
        if (sides := list(self.result.get(VS_RANDOM, {}).values())) and all(map(_is_number, sides)):
            scores[VS_RANDOM] = sum(sides) / len(sides)
        return {name: value for name, value in scores.items() if _is_number(value)}

    @property
    def is_contest(self) -> bool:
        """Whether sides that compete have both learned, so that the mean return says nothing."""
        return f"eval/{VS_RANDOM}" in self.columns

    @property
    def keeps_last(self) -> bool:
        """Whether `scores` are those of the last weights."""
        return self.config["eval"].get("keep") == "last"

    @property
    def cut_off(self) -> int:
        """How many of the episodes behind `scores` were cut off at `eval.max_length`."""
        return (self.result or {}).get("cut_off", 0)

    def series(self, column: str, against: str = "step") -> tuple[np.ndarray, np.ndarray]:
        """x and y, of the rows that have a number in `column`."""
        rows = [row for row in self.rows if _is_number(row.get(column))]
        # With actors an evaluation is logged when it comes back, and belongs to the step of its weights.
        if against == "step" and (column.startswith("eval/") or column.endswith("/eval_score")):
            x = [row.get("eval/step", row["step"]) for row in rows]
        else:
            x = [row[against] for row in rows]
        return np.array(x, float), np.array([row[column] for row in rows], float)

    def names_after(self, prefix: str) -> list[str]:
        """The rest of each column's name that starts with `prefix`."""
        return [column.removeprefix(prefix) for column in self.columns if column.startswith(prefix)]


def damaged(path: Path, sign: str) -> InputError:
    return InputError(f"{path}: is damaged or cut short, as {sign}; restore it from a copy of the run")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
