"""Which number a comparison scores its runs by."""

from collections.abc import Sequence
from typing import NamedTuple

from ...envs.errors import InputError, did_you_mean
from .options import Options
from .records import RETURN, VS_RANDOM, Record


class Metric(NamedTuple):
    name: str = RETURN  # or role/ROLE, side/SIDE, vs_random/SIDE or info/KEY
    lowest: bool = False  # is best

    @property
    def column(self) -> str:
        return f"eval/{self.name}"

    @property
    def sign(self) -> int:
        return -1 if self.lowest else 1

    @property
    def title(self) -> str:
        kind, _, key = self.name.partition("/")
        if kind == VS_RANDOM:
            return f"return of {key or 'a side'} against random play"
        return {RETURN: "return", "role": f"return of {key}", "side": f"return of {key}"}.get(kind, key)


def objective(record: Record) -> Metric:
    """The run's `eval.objective`."""
    settings = record.config["eval"]
    return Metric(str(settings.get("objective", RETURN)), bool(settings.get("minimize")))


def shared_objective(records: Sequence[Record]) -> Metric:
    objectives = {objective(record) for record in records}
    return objectives.pop() if len(objectives) == 1 else Metric()


def chosen_metric(records: Sequence[Record], options: Options) -> tuple[Metric, str]:
    """The metric of the scores, and the column of the curves.

    They are the same, unless the user asks for a column that no best checkpoint is scored by.
    """
    metric = shared_objective(records)
    if metric == Metric() and records and all(record.is_contest for record in records):
        metric = Metric(VS_RANDOM)
    column = metric.column
    if options.metric is not None:
        name = options.metric.strip().removeprefix("eval/")
        scored = dict.fromkeys(name for record in records for name in record.scores)
        columns = dict.fromkeys(column for record in records for column in record.columns)
        if name in scored:
            metric = Metric(name, any(objective(record) == (name, True) for record in records))
            column = metric.column
        elif options.metric in columns:
            column = options.metric
        elif records:
            hint = did_you_mean(name, [*scored, *columns])
            hint = hint or f"; give one of {', '.join(scored)}, or a column of metrics.jsonl"
            raise InputError(f"--metric: no finished run has {options.metric!r}{hint}")
    return Metric(metric.name, metric.lowest or options.lowest), column
