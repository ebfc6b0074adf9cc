"""A comparison's tables, from the rows of `study_rows.py`."""

from collections.abc import Sequence

from .records import BUDGET
from .statistics import ENOUGH_SEEDS
from .study_rows import Row, estimate
from .tables import NOTHING, Entry, Table, counted, decimals_for, number, with_interval

CUT = "*"  # marks an interval that was cut to the range of the values seen


def score_table(rows: Sequence[Row], checkpoint: str) -> Table:
    headings = {
        "best_mean": f"{checkpoint.capitalize()}, mean",
        "best_iqm": f"{checkpoint.capitalize()}, IQM",
        "last_mean": "Last evaluation, mean",
        "area_mean": "Area under curve, mean",
    }
    decimals = {
        task: decimals_for(row.get(column) for row in rows if row["task"] == task for column in headings)
        for task in {row["task"] for row in rows}
    }
    body = [
        [_seeds(row), *(_entry(row, column, decimals[row["task"]]) for column in headings)] for row in rows
    ]
    return _named(rows, ["Seeds", *headings.values()], body)


def metric_table(rows: Sequence[Row], names: Sequence[str]) -> Table:
    rows = [row for row in rows if row["seeds"]]
    decimals = {name: decimals_for(row.get(name) for row in rows) for name in names}
    return _named(rows, list(names), [[_entry(row, name, decimals[name]) for name in names] for row in rows])


def budget_table(rows: Sequence[Row]) -> Table:
    rows = [row for row in rows if row["seeds"]]
    header = ["Steps", "Evaluation steps", "Updates", "Transfer updates", "CPU seconds"]
    seconds = int(max((row["cpu_seconds"] for row in rows), default=0) < 100)
    body: list[list[Entry | str]] = [
        [*(number(row[key]) for key in BUDGET[:4]), number(row["cpu_seconds"], seconds)] for row in rows
    ]
    if any("target" in row for row in rows):
        header += ["Reached target", "Steps to target", "CPU seconds to target"]
        for row, cells in zip(rows, body, strict=True):
            cells.append(f"{row['reached']} of {row['seeds']}" if "target" in row else NOTHING)
            cells += [number(row.get("steps_to_target")), number(row.get("cpu_seconds_to_target"), seconds)]
    return _named(rows, header, body)


def pair_table(rows: Sequence[Row]) -> Table:
    decimals = decimals_for(x for row in rows for x in estimate(row, "difference"))
    body = [
        [
            row["variant"],
            row["against"],
            with_interval(estimate(row, "probability"), 2, few(row["seeds"])),
            _entry(row, "difference", decimals, few(row["seeds"])),
        ]
        for row in rows
    ]
    return Table(["Variant", "Against", "Probability of improvement", "Difference of means"], body, 2)


def few(seeds: int) -> str:
    """What stands beside a number from too few runs."""
    return f"(only {counted(seeds, 'seed')})" if 0 < seeds < ENOUGH_SEEDS else ""


def _seeds(row: Row) -> Entry:
    count = str(row["seeds"]) + (f" of {row['planned']}" if row["seeds"] < row["planned"] else "")
    return Entry(count, f"(under {ENOUGH_SEEDS})" if few(row["seeds"]) else "")


def _named(rows: Sequence[Row], header: list[str], body: Sequence[Sequence[Entry | str]]) -> Table:
    """With the variant before each row, and the task too if there are several."""
    names = ["task", "variant"] if len({row["task"] for row in rows}) > 1 else ["variant"]
    lines = [[*(row[name] for name in names), *cells] for row, cells in zip(rows, body, strict=True)]
    return Table([*map(str.capitalize, names), *header], lines, len(names))


def _entry(row: Row, column: str, decimals: int, remark: str = "") -> Entry:
    if row.get(f"{column}_cut"):
        remark = f"{CUT} {remark}".strip()
    return with_interval(estimate(row, column), decimals, remark)
