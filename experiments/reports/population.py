"""A population's part of a run's report: who scored, who acted, who taught whom, and their diversity."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .figures import describe, draw, panels, render
from .looks import INK, look
from .page import Page
from .records import Record
from .tables import Table, decimals_for, number

Event = dict[str, Any]
MAX_KEYS = 16  # a legend of more members would be larger than the figure


def add_population(page: Page, record: Record, size: int) -> None:
    events = record.events
    transfers = [event for event in events if event["event"] == "transfer"]
    lessons = [lesson for event in transfers for lesson in _lessons(event)]
    names = [f"member {member}" for member in range(size)]
    looks = [look(member)._replace(linewidth=1) for member in range(size)]
    legend = list(zip(names, looks, strict=True)) if size <= MAX_KEYS else []
    figure, (scores, shares, teaching, diversity) = panels(4, 2, 2.2, legend)
    evaluated = [record.series(f"member/{member}/eval_score") for member in range(size)]
    for curve, own in zip(evaluated, looks, strict=True):
        draw(scores, *curve, own)
    _draw_shares(shares, record, size)
    _draw_teaching(teaching, lessons, events, size)
    _draw_diversity(diversity, record, transfers)
    for axes in figure.axes:
        axes.set_xlim(0, 1.02 * max(1, record.step))
    describe(scores, "Who scored", "Evaluation score")
    describe(shares, "Who acted", "Share of steps")
    describe(teaching, "Who taught whom", "Member")
    describe(diversity, "Diversity", "Mean KL divergence")
    page.heading("Population")
    page.figure(
        "population",
        render(figure),
        "A star is a teacher, and the dots on its line are its students; a cross is a member that diverged. "
        "Diversity is the mean KL divergence between the members' policies on replayed states, taken at each "
        "evaluation and before and after each transfer.",
    )
    if not lessons:
        page.text("No member taught another.", "note")
    last = [float(y[-1]) if len(y) else np.nan for _, y in evaluated]
    rows = [
        [
            names[member],
            number(last[member], decimals_for(last)),
            number(record.rows[-1].get(f"member/{member}/steps")),
            str(sum(lesson["teacher"] == member for lesson in lessons)),
            str(len({lesson["step"] for lesson in lessons if member in lesson["students"]})),
            str(sum(event["event"] == "diverged" and event["member"] == member for event in events)),
        ]
        for member in range(size)
    ]
    page.table(Table(["Member", "Last score", "Steps acted", "Taught", "Was taught", "Diverged"], rows))


def _lessons(transfer: Event) -> list[Event]:
    """One for each teacher, with the students that it has taught."""
    teachers = transfer.get("teachers") or [transfer.get("teacher")]
    students = transfer.get("taught", transfer.get("students"))
    return [
        transfer | {"teacher": one, "students": students} for one in teachers if one is not None and students
    ]


def _draw_shares(axes: Axes, record: Record, size: int) -> None:
    rows = record.rows[:: -max(1, len(record.rows) // 60)][::-1]
    totals = np.array([[row.get(f"member/{member}/steps", 0) for member in range(size)] for row in rows])
    taken = np.diff(totals, axis=0, prepend=0)
    shares = (taken / np.maximum(1, taken.sum(1, keepdims=True))).T
    colours = [(look(member).color, 0.45 if member // 8 % 2 else 0.9) for member in range(size)]
    edges = [0, *(row["step"] for row in rows)]
    axes.stackplot(edges, np.hstack([shares[:, :1], shares]), colors=colours, step="pre", linewidth=0)
    axes.set_ylim(0, 1)
    axes.grid(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_teaching(axes: Axes, lessons: list[Event], events: list[Event], size: int) -> None:
    scale = min(1, 25 / max(1, len(lessons), 2 * size)) ** 0.6
    for teacher in sorted({lesson["teacher"] for lesson in lessons}):
        own = [x for x in lessons if x["teacher"] == teacher]
        colour = look(teacher).color
        steps = [x["step"] for x in own]
        spans = np.array([_span(x) for x in own])
        axes.vlines(steps, *spans.T, colors=colour, linewidth=0.7 * scale, alpha=0.6)
        students = np.array([(x["step"], student) for x in own for student in x["students"]]).T
        axes.plot(*students, "o", color=colour, markersize=3.2 * scale)
        axes.plot(steps, [teacher] * len(own), "*", color=colour, markersize=10 * scale)
    if diverged := [(x["step"], x["member"]) for x in events if x["event"] == "diverged"]:
        axes.plot(*np.array(diverged).T, "X", color=INK, markersize=6)
    axes.set_ylim(-0.5, size - 0.5)
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))


def _span(lesson: Event) -> tuple[int, int]:
    members = [lesson["teacher"], *lesson["students"]]
    return min(members), max(members)


def _draw_diversity(axes: Axes, record: Record, transfers: list[Event]) -> None:
    points = list(zip(*record.series("diversity"), strict=True))
    points += [(x["step"], x.get(f"diversity_{when}")) for x in transfers for when in ("before", "after")]
    # The sort is stable, and within a step an evaluation comes before the transfer.
    points = sorted((point for point in points if point[1] is not None), key=lambda point: point[0])
    x, y = np.array(points, float).reshape(-1, 2).T
    axes.plot(x, y, color=INK, linewidth=0.9, marker="o" if len(x) < 2 else "")
    axes.set_ylim(bottom=0)
