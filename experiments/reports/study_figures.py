"""A comparison's figures. A variant has the same look in all of them, and remarks are left to the page."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import ScaledTranslation

from ..storage.manifest import Cell
from .figures import describe, panels
from .looks import GREY, INK, Look, look, shortened, thinned
from .options import X_AXES
from .outcomes import Outcomes, mean_curve
from .statistics import performance_profile
from .study_rows import Row, estimate

MOST_SEED_LINES = 40  # in a panel; more would hide the means
MOST_PROFILE_BANDS = 4
MOST_WRITTEN = 12  # variants whose chances against each other fit as numbers
_BAND = {"alpha": 0.14, "linewidth": 0}


class Figures:
    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self.tasks = outcomes.scored_tasks
        labels = outcomes.options.labels
        colors = {labels.get(name, name): color for name, color in outcomes.options.colors.items()}
        self.looks: dict[str, Look] = {}  # of the variants that have a score
        for index, variant in enumerate(outcomes.variants):
            if any(outcomes.runs[Cell(task, variant)] for task in self.tasks):
                self.looks[variant] = look(index)._replace(color=colors.get(variant, look(index).color))
        self.names = dict(zip(self.looks, shortened(list(self.looks)), strict=True))
        title = outcomes.metric.title
        self.score_label = self._label(
            outcomes.metric.column, f"{title[:1].upper()}{title[1:]} of the {outcomes.checkpoint}"
        )
        scored = outcomes.curve_column == outcomes.metric.column
        self.curve_label = self._label(
            outcomes.curve_column, f"Evaluation {title}" if scored else outcomes.curve_column
        )

    def _label(self, column: str, plain: str) -> str:
        labels = self.outcomes.options.labels
        return labels.get(column.removeprefix("eval/"), labels.get(column, plain))

    def _legend(self, variants: Sequence[str]) -> list[tuple[str, Look]]:
        return [(self.names[variant], self.looks[variant]) for variant in variants]

    @property
    def shows_seeds(self) -> bool:
        return all(len(self.outcomes.on_task(task)) <= MOST_SEED_LINES for task in self.tasks)

    def curves(self) -> Figure:
        """A panel for each task. Unless the user chose an x axis, two: against steps and CPU time."""
        chosen = self.outcomes.options.x
        x_axes = [X_AXES[chosen]] if chosen else ["step", "cpu_seconds"]
        count = len(self.tasks) * len(x_axes)
        columns = min(count, 3) if chosen and count != 4 else 2
        figure, axes = panels(count, columns, 2.8 if count <= 2 else 2.4, self._legend(list(self.looks)))
        for index, (task, title) in enumerate(zip(self.tasks, shortened(self.tasks), strict=True)):
            own = axes[index * len(x_axes) : (index + 1) * len(x_axes)]
            for panel, against in zip(own, x_axes, strict=True):
                self._draw_curves(panel, task, against)
                if panel is own[0]:
                    describe(panel, title, self.curve_label, against)
                else:
                    panel.sharey(own[0])
                    describe(panel, "", "", against)
        return figure

    def _draw_curves(self, axes: Axes, task: str, against: str) -> None:
        outcomes = self.outcomes
        bounds = outcomes.range_of(task, outcomes.curve_column)
        for index, (variant, own) in enumerate(self.looks.items()):
            curves = outcomes.curves(Cell(task, variant), outcomes.curve_column, against)
            if not curves:
                continue
            x, mean = mean_curve(curves, against == "step")
            value, low, high = mean.within(*bounds)
            every = max(1, len(x) // 5)  # staggered, so that markers do not hide each other
            axes.plot(x, value, markevery=(index % every, every), zorder=3, **own._asdict())
            if len(curves) > 1:
                axes.fill_between(x, low, high, color=own.color, **_BAND)
            if len(curves) > 1 and self.shows_seeds:
                seeds = [np.column_stack(thinned(*curve)) for curve in curves]
                axes.add_collection(LineCollection(seeds, colors=own.color, linewidths=0.4, alpha=0.55))
        if task in outcomes.targets and outcomes.curve_column == outcomes.metric.column:
            axes.axhline(outcomes.targets[task], color=GREY, linestyle=":", linewidth=0.9)
        axes.autoscale_view()

    def scores(self, rows: Sequence[Row]) -> Figure:
        """A panel for each task, with every run."""
        figure, axes = self._rows_of_variants(list(self.looks), len(self.tasks))
        titles = shortened(self.tasks, 28 if len(self.tasks) > 1 else 44)
        for task, title, panel in zip(self.tasks, titles, axes, strict=True):
            own = [row for row in rows if row["task"] == task and row["seeds"]]
            self._draw_intervals(panel, list(self.looks), own, "best_mean")
            runs = [
                (score, place + 0.3)
                for place, variant in enumerate(self.looks)
                for score in self.outcomes.scores(Cell(task, variant))
            ]
            panel.plot(*np.transpose(runs), "o", color=INK, markersize=2.4, alpha=0.75)
            panel.set(title=title, xlabel=self.score_label)
        return figure

    def overall(self, rows: Sequence[Row]) -> Figure:
        variants = self.outcomes.complete
        figure, axes = self._rows_of_variants(variants, 3)
        titles = {"best_mean": "Mean", "best_iqm": "IQM", "area_mean": "Area under curve"}
        for panel, (column, title) in zip(axes, titles.items(), strict=True):
            self._draw_intervals(panel, variants, rows, column)
            panel.set(title=title, xlabel="Normalised score")
        return figure

    def profiles(self) -> Figure:
        figure, (axes,) = panels(1, 1, 2.6, self._legend(self.outcomes.complete))
        strata = {variant: self.outcomes.strata(variant) for variant in self.outcomes.complete}
        seen = np.concatenate([scores for own in strata.values() for scores in own])
        margin = 0.04 * (np.ptp(seen) or 1)
        thresholds = np.unique([seen.min() - margin, *seen, seen.max() + margin])
        if len(thresholds) > 200:
            thresholds = np.linspace(thresholds[0], thresholds[-1], 200)
        for variant, own in strata.items():
            value, low, high = performance_profile(own, thresholds)
            drops = np.flatnonzero(np.diff(value)) + 1
            marked = drops[:: max(1, len(drops) // 5)].tolist()
            axes.plot(
                thresholds, value, drawstyle="steps-post", markevery=marked, **self.looks[variant]._asdict()
            )
            if len(strata) <= MOST_PROFILE_BANDS:
                axes.fill_between(
                    thresholds, low, high, step="post", color=self.looks[variant].color, **_BAND
                )
        score = (
            self.score_label
            if len(self.tasks) == 1
            else f"Normalised score of the {self.outcomes.checkpoint}"
        )
        axes.set(xlabel=score, ylabel="Runs that score more", ylim=(-0.03, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return figure

    def improvement(self, pairs: Sequence[Row]) -> Figure:
        """The chance that a run of the row's variant beats a run of the column's."""
        places = {variant: place for place, variant in enumerate(self.outcomes.complete)}
        count = len(places)
        chances = np.full((count, count, 3), np.nan)
        for pair in pairs:
            row = places[pair["variant"]]
            column = places[pair["against"]]
            chances[row, column] = estimate(pair, "probability")
            chances[column, row] = 1 - chances[row, column, [0, 2, 1]]
        written = count <= MOST_WRITTEN
        figure, (axes,) = panels(1, 1, 0.4 + count * (0.34 if written else 0.12))
        edges = np.arange(count + 1) - 0.5
        mesh = axes.pcolormesh(edges, edges, chances[..., 0], cmap="RdBu", vmin=-0.5, vmax=1.5)
        if written:
            mesh.set(edgecolor="white", linewidth=1)
            axes.set_aspect(0.55)
            _write_chances(axes, chances)
        else:
            mesh.set_rasterized(True)
            figure.colorbar(mesh, location="bottom", boundaries=np.linspace(0, 1, 11), aspect=60, pad=0.01)
        numbered = range(0, count, -(-count // MOST_WRITTEN))
        axes.set_xticks(numbered, [f"({place + 1})" for place in numbered])
        axes.set_ylim(count - 0.5, -0.5)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        _name_rows(axes, [f"{self.names[variant]} ({place + 1})" for variant, place in places.items()])
        axes.spines[:].set_visible(False)
        axes.grid(False)
        return figure

    def _rows_of_variants(self, variants: Sequence[str], count: int) -> tuple[Figure, list[Axes]]:
        """Panels with a line for each variant."""
        names = [self.names[variant] for variant in variants]
        columns = min(count, 2 if count == 4 or max(map(len, names)) > 32 else 3)
        figure, axes = panels(count, columns, 0.22 * len(names) + 0.8)
        for index, panel in enumerate(axes):
            panel.set_ylim(len(names) - 0.4, -0.6)
            _name_rows(panel, [] if index % columns else names)
            panel.margins(x=0.06)
            panel.spines["left"].set_visible(False)
        return figure, axes

    def _draw_intervals(self, axes: Axes, variants: list[str], rows: Sequence[Row], column: str) -> None:
        places = [variants.index(row["variant"]) for row in rows]
        looks = [self.looks[row["variant"]] for row in rows]
        values, lows, highs = np.transpose([estimate(row, column) for row in rows])
        axes.hlines(places, lows, highs, colors=[own.color for own in looks], linewidth=4.5, alpha=0.4)
        for value, place, own in zip(values, places, looks, strict=True):
            axes.plot([value], [place], color=own.color, marker=own.marker, markersize=5)


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    """As plain text, which costs far less than a tick does."""
    axes.set_yticks([])
    beside = axes.get_yaxis_transform() + ScaledTranslation(-0.06, 0, axes.figure.dpi_scale_trans)
    for place, name in enumerate(names):
        axes.text(0, place, name, ha="right", va="center", transform=beside)


def _write_chances(axes: Axes, chances: np.ndarray) -> None:
    large, small = ("medium", "x-small") if len(chances) <= 8 else ("small", "xx-small")
    for row, column in np.argwhere(np.isfinite(chances[..., 0])).tolist():
        value, low, high = chances[row, column]
        centred = {"ha": "center", "va": "center", "in_layout": False}
        axes.text(
            column,
            row - 0.14,
            f"{value:.2f}",
            size=large,
            weight="bold" if low > 0.5 else "normal",
            **centred,
        )
        if np.isfinite(low):
            axes.text(column, row + 0.24, f"{low:.2f}–{high:.2f}", size=small, **centred)
