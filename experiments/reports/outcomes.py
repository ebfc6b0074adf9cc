"""The runs of a comparison, and the scores that its report compares. Only finished runs have scores."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..storage.manifest import Cell
from .finding import Run
from .grouping import arranged, grouped
from .metric import chosen_metric, shared_objective
from .options import Options
from .records import Record
from .statistics import Estimate, area_under_curve, bootstrap_mean, first_reach

CURVE_POINTS = 100
CURVE_RESAMPLES = 1000

Curve = tuple[np.ndarray, np.ndarray]
Range = tuple[float, float]


class Outcomes:
    """`runs` has each cell's scored runs by seed. The others are in `missing`, or else in `repeats`."""

    def __init__(self, found: list[Run], options: Options) -> None:
        finished = [run.record for run in found if run.record and run.record.result]
        self.options = options
        self.metric, self.curve_column = chosen_metric(finished, options)
        names = [self.metric.name, self.curve_column, options.metric or ""]
        found, self.tasks, self.variants = arranged(grouped(found), options, names)
        self.targets: dict[str, float] = {}
        if self.metric == shared_objective(finished):
            self.targets = {run.task: run.target for run in found if run.target is not None}
        self.runs: dict[Cell, dict[int, Run]] = {
            Cell(task, variant): {} for task in self.tasks for variant in self.variants
        }
        self.missing: list[Run] = []
        self.repeats: list[Run] = []  # of a seed that their cell has already
        for run in found:
            self._place(run)
        self.planned = Counter(run.cell for run in [*self.scored(), *self.missing])

    def _place(self, run: Run) -> None:
        if run.state != "finished" or run.record is None or run.seed is None:
            self.missing.append(run)
        elif self.metric.name not in run.record.scores or not len(run.record.series(self.metric.column)[0]):
            self.missing.append(replace(run, detail=f"it has no finite {self.metric.name}"))
        elif run.seed in self.runs[run.cell]:
            self.repeats.append(run)
        else:
            self.runs[run.cell][run.seed] = run

    def scored(self) -> list[Run]:
        return [run for runs in self.runs.values() for run in runs.values()]

    def records(self, cell: Cell) -> list[Record]:
        return [run.record for run in self.runs[cell].values() if run.record]

    def on_task(self, task: str) -> list[Record]:
        return [record for variant in self.variants for record in self.records(Cell(task, variant))]

    def scores(self, cell: Cell, kind: str = "best") -> np.ndarray:
        """Each run's `best` checkpoint on fresh episodes, `last` evaluation, or `area` under its curve."""
        if kind == "best":
            return np.array([record.scores[self.metric.name] for record in self.records(cell)], float)
        curves = self.curves(cell, self.metric.column)
        if kind == "last":
            return np.array([y[-1] for _, y in curves])
        return np.array([area_under_curve(x, y, *self.windows[cell.task]) for x, y in curves])

    def spent(self, cell: Cell, key: str) -> np.ndarray:
        return np.array([record.result[key] for record in self.records(cell) if record.result], float)

    def to_target(self, cell: Cell, against: str) -> np.ndarray:
        sign = self.metric.sign
        curves = self.curves(cell, self.metric.column, against)
        return np.array([first_reach(x, sign * y, sign * self.targets[cell.task]) for x, y in curves])

    @cached_property
    def checkpoint(self) -> str:
        """What the scores are of."""
        kept = {run.record.keeps_last for run in self.scored() if run.record}
        return "last checkpoint" if kept == {True} else "best checkpoint"

    @cached_property
    def scored_tasks(self) -> list[str]:
        return [task for task in self.tasks if self.on_task(task)]

    @cached_property
    def complete(self) -> list[str]:
        """The variants that can be compared: those with a score on every task that has any."""
        tasks = self.scored_tasks
        return [v for v in self.variants if tasks and all(self.runs[Cell(task, v)] for task in tasks)]

    @cached_property
    def windows(self) -> dict[str, Range]:
        """The steps that all of a task's curves cover: from the latest start to the smallest budget."""
        return {
            task: (
                max(record.series(self.metric.column)[0][0] for record in self.on_task(task)),
                min(record.config["steps"] for record in self.on_task(task)),
            )
            for task in self.scored_tasks
        }

    @cached_property
    def ranges(self) -> dict[str, Range]:
        return {task: self.range_of(task, self.metric.column) for task in self.scored_tasks}

    def range_of(self, task: str, column: str) -> Range:
        """The lowest and highest value that any of the task's runs logged, or had at its best checkpoint."""
        seen: list[float] = []
        for record in self.on_task(task):
            seen += record.series(column)[1].tolist()
            seen += [score for name, score in record.scores.items() if f"eval/{name}" == column]
        return min(seen, default=0), max(seen, default=0)

    def strata(self, variant: str, kind: str = "best") -> list[np.ndarray]:
        """A complete variant's scores by task: as they are if there is one, else from 0 to 1 by `ranges`."""
        strata = {task: self.scores(Cell(task, variant), kind) for task in self.scored_tasks}
        if len(strata) == 1:
            return list(strata.values())
        return [(strata[task] - low) / (high - low or 1) for task, (low, high) in self.ranges.items()]

    def curves(self, cell: Cell, column: str, against: str = "step") -> list[Curve]:
        """Of each run that has logged `column`."""
        curves = [record.series(column, against) for record in self.records(cell)]
        return [(x, y) for x, y in curves if len(x)]


def mean_curve(curves: list[Curve], same_points: bool) -> tuple[np.ndarray, Estimate]:
    """A run that has ended keeps its last value. With `same_points`, the runs' own x are kept if few."""
    x = np.unique(np.concatenate([x for x, _ in curves]))
    x = x[x >= max(own[0] for own, _ in curves)]
    if not same_points or len(x) > CURVE_POINTS:
        x = np.linspace(x[0], x[-1], min(CURVE_POINTS, max(len(own) for own, _ in curves) + 1))
    heights = np.stack([np.interp(x, *curve) for curve in curves], -1)
    return x, bootstrap_mean([heights], CURVE_RESAMPLES)
