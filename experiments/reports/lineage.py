"""The lineage of a tuned population's winner: whose weights it goes back to, and their settings."""

from typing import Any, NamedTuple

from matplotlib.axes import Axes

from .figures import describe, panels, render
from .looks import GREY, INK
from .naming import show
from .page import Page
from .records import Record
from .tables import Table

Values = dict[str, Any]
# A setting whose values span more than this ratio gets a logarithmic axis.
LOG_RATIO = 30


class Stage(NamedTuple):
    """From `step` on, `member` has these settings."""

    step: int
    member: int
    values: Values
    before: "Stage | None"  # the stage whose weights it goes on from


def stages(record: Record, size: int) -> list[Stage]:
    """All members', in the order of time. None if no setting was drawn or changed."""
    changes = [change for event in record.events for change in _changes(event)]
    keys = list(dict.fromkeys(key for _, _, _, values in changes for key in values))
    if not keys:
        return []
    config = record.config
    common = config["learner"] | {"n_step": config["replay"].get("n_step")}
    listed = config["population"].get("members") or [{}] * size
    starts = [common | {key: x for key, x in own.items() if x is not None} for own in listed]
    latest = [
        Stage(0, member, {key: own.get(key) for key in keys}, None) for member, own in enumerate(starts)
    ]
    found = list(latest)
    for step, member, teacher, values in changes:
        before = None if step == 0 else latest[member if teacher is None else teacher]
        latest[member] = Stage(step, member, latest[member].values | values, before)
        if step == 0:
            found[member] = latest[member]
        else:
            found.append(latest[member])
    return found


def _changes(event: Values) -> list[tuple[int, int, int | None, Values]]:
    """The step, the member, its teacher if it had one alone, and its new settings."""
    step = event["step"]
    teacher = event.get("teacher")
    if event["event"] == "settings":
        return [(step, member, None, values) for member, values in enumerate(event["settings"])]
    if event["event"] == "revived":
        return [(step, event["member"], teacher, event.get("settings", {}))]
    if event["event"] != "transfer":
        return []
    students = event["students"]
    settings = event.get("settings") or [{}] * len(students)
    taught = event.get("taught", students)
    return [
        (step, one, teacher if one in taught else None, own)
        for one, own in zip(students, settings, strict=True)
    ]


def lineage(all_stages: list[Stage], member: int, step: int) -> list[Stage]:
    """Of `member` as it was evaluated at `step`, which is before any transfer at that step. Oldest first."""
    stage = [one for one in all_stages if one.member == member and one.step < max(1, step)][-1]
    line = [stage]
    while stage := stage.before:
        line.append(stage)
    return line[::-1]


def add_lineage(page: Page, record: Record, size: int) -> None:
    all_stages = stages(record, size)
    if not all_stages:
        return
    if record.result:
        winner, end = record.result["best_member"], record.result["best_step"]
    else:
        steps, leaders = record.series("eval/member")
        winner, end = (int(leaders[-1]), int(steps[-1])) if len(steps) else (0, record.step)
    line = lineage(all_stages, winner, end)
    keys = list(line[0].values)
    figure, axes = panels(len(keys), min(3, len(keys)), 1.9, [])
    for own, key in zip(axes, keys, strict=False):
        _draw(own, key, all_stages, line, (record.step, end))
    page.heading("Lineage")
    page.figure(
        "lineage",
        render(figure),
        f"Each member's settings are grey. The dark line follows the weights of member {winner} at step "
        f"{end:,} back through the members that they were copied or taught from."
        + (" winner.yaml has its settings." if record.result else ""),
    )
    rows = [[f"{one.step:,}", str(one.member), *(_text(one.values[key]) for key in keys)] for one in line]
    page.table(Table(["From step", "Member", *keys], rows))


def _draw(axes: Axes, key: str, all_stages: list[Stage], line: list[Stage], ends: tuple[int, int]) -> None:
    values = [stage.values[key] for stage in all_stages]
    numeric = all(type(value) in (int, float) for value in values)
    names = list(dict.fromkeys(map(_text, values)))

    def trace(own: list[Stage], end: int, **style: Any) -> None:
        y = [stage.values[key] if numeric else names.index(_text(stage.values[key])) for stage in own]
        axes.step([*(stage.step for stage in own), end], [*y, y[-1]], where="post", **style)

    for member in {stage.member for stage in all_stages}:
        trace([stage for stage in all_stages if stage.member == member], ends[0], color=GREY, linewidth=0.6)
    trace(line, ends[1], color=INK, linewidth=1.8)
    if not numeric:
        axes.set_yticks(range(len(names)), names, parse_math=False)
    elif 0 < LOG_RATIO * min(values) < max(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default is mathematics, which figures here do not parse
        axes.minorticks_off()
    axes.set_xlim(0, 1.02 * max(1, ends[0]))
    describe(axes, key, "")


def _text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else show(value)
