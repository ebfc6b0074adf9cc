"""A run's progress on standard error: a live bar and member table on a terminal, plain lines elsewhere."""

import logging
import math
import os
import sys
from collections import deque
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, NamedTuple, Self, TypeGuard

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

REDRAW_SECONDS = 0.25
LINE_SECONDS = 5.0
SPEED_SECONDS = 20.0  # the speed is recent, since the steps before learning starts are far quicker
MAX_ACTORS = 8  # of more actors' speeds, the range is shown
MAX_MEMBERS = 16  # of a larger population, the best are shown


class MemberRow(NamedTuple):
    label: str
    score: float | None
    share: float  # of the episodes, from 0 to 1
    teacher: int | None


class Progress:
    """A context manager. It draws inside `advance` and `show`, so no thread competes with training."""

    def __init__(self, total: int, start: int, title: str, quiet: bool = False) -> None:
        self.total = total
        self.steps = start
        self.title = title
        self.quiet = quiet
        self._returns: dict[str, str] = {}
        self._members: list[MemberRow] = []
        self._actors: list[str] = []
        self._reported_speed: float | None = None
        self._began = monotonic()
        self._samples = deque([(self._began, start)])
        self._due = math.inf
        self._live: Live | None = None
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if self.quiet or sys.stderr is None:
            return self
        if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
            self._start_live()
        else:
            _print(f"{self.title}: from step {self.steps:,} to {self.total:,}")
        self._exit.callback(self._draw, final=True)
        self._due = monotonic() + (REDRAW_SECONDS if self._live else LINE_SECONDS)
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # the terminal may be gone
            self._exit.close()
        self._due = math.inf

    def advance(self, steps: int) -> None:
        """Counts `steps` more steps."""
        self.steps += steps
        if monotonic() >= self._due:
            self._draw()

    def show(self, row: dict[str, Any], members: list[MemberRow]) -> None:
        """Takes a log point's figures. A return that the row lacks keeps its last value."""
        for name in ("train", "eval"):
            prefix = f"{name}/side/"
            if sides := [
                f"{k.removeprefix(prefix)} {_score(x)}" for k, x in row.items() if k.startswith(prefix)
            ]:
                self._returns[f"{name} returns"] = " / ".join(sides)
            elif _is_known(value := row.get(f"{name}/return")):
                self._returns[f"{name} return"] = _score(value)
        if _is_known(rating := row.get("eval/rating")):
            self._returns["rating"] = f"{rating:,.0f}"
        if _is_known(row.get("steps_per_second")):
            self._reported_speed = row["steps_per_second"]
        self._members = members
        self._actors = _actor_lines(row) or self._actors
        self.advance(0)

    def _start_live(self) -> None:
        terminal = sys.stderr
        console = Console(file=terminal, force_terminal=True, markup=False, emoji=False, highlight=False)
        # Results printed to a pipe must stay there, and not join the bar on standard error.
        shares_terminal = sys.stdout is not None and sys.stdout.isatty()
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=shares_terminal)
        self._exit.enter_context(self._live)
        console.show_cursor()  # or a killed run would leave the shell without one
        # `Live` has replaced sys.stderr with a stream that prints above the bar; older handlers need it too.
        for handler in (*logging.getLogger("covey").handlers, *logging.getLogger().handlers):
            if isinstance(handler, logging.StreamHandler) and handler.stream is terminal:
                handler.setStream(sys.stderr)
                self._exit.callback(handler.setStream, terminal)
        self._draw()

    def _draw(self, final: bool = False) -> None:
        now = monotonic()
        self._due = now + (REDRAW_SECONDS if self._live else LINE_SECONDS)
        self._samples.append((now, self.steps))
        while len(self._samples) > 2 and now - self._samples[1][0] >= SPEED_SECONDS:
            self._samples.popleft()
        count = f"{self.steps:,}/{self.total:,} steps"
        figures = self._figures(now, final)
        if self._live:
            with suppress(OSError):
                self._live.update(self._picture(count, figures, self._live.console.height), refresh=True)
            return
        lines = [f"{self.title}: {', '.join([f'{count} ({self._percent()})', *figures])}"]
        lines += [f"  {line}" for line in self._actors]
        for number, label, score, share, teacher in self._member_cells(MAX_MEMBERS):
            lines.append(f"  member {number} ({label}): score {score}, share {share}, last teacher {teacher}")
        _print("\n".join(lines))

    def _percent(self) -> str:
        return f"{min(100, 100 * self.steps // self.total) if self.total else 100}%"

    def _figures(self, now: float, final: bool) -> list[str]:
        then, steps_then = self._samples[0]
        speed = (self.steps - steps_then) / (now - then) if now > then else 0.0
        shown = self._reported_speed or speed
        figures = [f"{shown:,.{0 if shown >= 10 else 1}f} steps/s"] if shown else []
        if final:
            figures.append(f"took {_clock(now - self._began)}")
        elif speed:
            figures.append(f"{_clock(max(0, self.total - self.steps) / speed)} left")
        return figures + [f"{name} {value}" for name, value in self._returns.items()]

    def _picture(self, count: str, figures: list[str], height: int) -> RenderableType:
        bar = Table.grid(padding=(0, 1), expand=True)
        bar.add_column(no_wrap=True, max_width=32)
        bar.add_column(ratio=1)
        bar.add_column(no_wrap=True)
        bar.add_row(
            Text(self.title, style="bold"),
            ProgressBar(total=self.total, completed=self.steps),
            Text(f"{self._percent():>4}  {count}"),
        )
        lines = ["   ".join(figures), *self._actors]
        parts: list[RenderableType] = [bar, *(Text(x, no_wrap=True, overflow="ellipsis") for x in lines)]
        if cells := self._member_cells(max(1, min(MAX_MEMBERS, height - 5 - len(lines)))):
            hidden = len(self._members) - len(cells)
            table = Table(box=None, header_style="dim", caption=f"and {hidden} more" if hidden else None)
            for heading in ("member", "settings", "score", "share of episodes", "last teacher"):
                table.add_column(heading, justify="left" if heading == "settings" else "right", no_wrap=True)
            for row in cells:
                table.add_row(*map(Text, row))
            parts.append(table)
        return Group(*parts)

    def _member_cells(self, limit: int) -> list[tuple[str, str, str, str, str]]:
        """The best `limit` members, in their own order. A lone learner has no table."""
        if len(self._members) < 2:
            return []
        scores = [member.score if _is_known(member.score) else -math.inf for member in self._members]
        best = sorted(range(len(scores)), key=lambda index: -scores[index])[:limit]
        return [
            (str(index), label, _score(score), f"{share:.0%}", "-" if teacher is None else str(teacher))
            for index, (label, score, share, teacher) in enumerate(self._members)
            if index in best
        ]


def _actor_lines(row: dict[str, Any]) -> list[str]:
    if "actors/queue_depth" not in row:
        return []
    speeds = [x for key, x in row.items() if key.startswith("actor/") and key.endswith("/steps_per_second")]
    if len(speeds) <= MAX_ACTORS:
        each = " | ".join(f"{speed:,.0f}" for speed in speeds)
    else:
        each = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
    return [
        f"actors' steps/s {each}, updates/s {row['updates_per_second']:,.0f}",
        f"weights {row['actors/weights_age']:,.0f} updates old, "
        f"{row['actors/actions_per_version']:,.0f} actions a version, queue {row['actors/queue_depth']:.1f}",
    ]


def _is_known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def _score(value: float | None) -> str:
    if not _is_known(value):
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


def _print(text: str) -> None:
    with suppress(OSError):  # a closed pipe is no reason to lose a run
        print(text, file=sys.stderr, flush=True)
