"""The report that compares runs: a study's, finished or not, or any others."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...envs.errors import InputError
from ..config.reading import write_settings
from ..storage.manifest import Manifest
from .cautions import unlike_runs, weak_evidence
from .figures import render, styled
from .files import MARL_EVAL
from .finding import find_runs
from .marl_eval import marl_eval
from .metric import Metric
from .options import Options
from .outcomes import Outcomes
from .page import Page
from .records import RETURN
from .study_figures import MOST_PROFILE_BANDS, MOST_WRITTEN, Figures
from .study_rows import Row, curve_rows, other_metrics, overall_rows, pair_rows, seed_rows, task_rows
from .study_tables import CUT, budget_table, metric_table, pair_table, score_table
from .tables import Table, counted, csv_text, decimals_for, number


class StudyReport(NamedTuple):
    file: Path
    lines: list[str]  # the scores, for a terminal


def write_study_report(paths: Sequence[Path], out: Path, options: Options) -> StudyReport:
    found = find_runs(paths)
    study = found[0].study if all(run.study is found[0].study for run in found) else None
    if not any(run.record or run.study for run in found):
        raise InputError(found[0].detail)
    outcomes = Outcomes(found, options)
    name = study.name if study else (paths[0] if len(paths) == 1 else out).resolve().name
    page = Page(out, name)
    rows = task_rows(outcomes)
    overall = overall_rows(outcomes)
    _add_state(page, outcomes)
    pairs = []
    with styled(options):
        if outcomes.scored_tasks:
            figures = Figures(outcomes)
            _add_curves(page, figures)
            _add_scores(page, figures, rows)
            _add_budget(page, outcomes, rows)
            if overall:
                _add_overall(page, figures, overall)
            pairs = _add_comparisons(page, figures)
    seeds = seed_rows(outcomes)
    _add_runs(page, outcomes, seeds)
    _add_settings(page, study, outcomes)
    _attach_marl_eval(page, name, outcomes)
    table = score_table([*rows, *overall], outcomes.checkpoint)
    page.attach("table.csv", csv_text([*rows, *overall]))
    page.attach("table.tex", table.latex())
    page.attach("budget.tex", budget_table(rows).latex())
    page.attach("comparisons.csv", csv_text(pairs))
    page.attach("seeds.csv", csv_text(seeds))
    page.attach("curves.csv", csv_text(curve_rows(outcomes)))
    shown = table.names + 4  # without the area, to fit a terminal
    lines = Table(table.header[:shown], [row[:shown] for row in table.rows], table.names).lines()
    if outcomes.metric != Metric():
        lines.insert(0, _metric_line(outcomes.metric))
    if any(f"] {CUT}" in line for line in lines):
        lines.append(f"{CUT} cut at the lowest or highest value that any run had")
    return StudyReport(page.write(), lines)


def _metric_line(metric: Metric) -> str:
    return f"Scores are of {metric.name}, and {'lower' if metric.lowest else 'higher'} is better."


def _add_state(page: Page, outcomes: Outcomes) -> None:
    scored = len(outcomes.scored())
    page.text(
        f"{counted(len(outcomes.variants), 'variant')} on {counted(len(outcomes.tasks), 'task')}; "
        f"{scored} of {scored + len(outcomes.missing)} runs are finished. {_metric_line(outcomes.metric)} "
        "Bands, bars and brackets are 95% intervals over seeds, cut at the lowest and highest value that "
        "any run had on the task."
    )
    for text in weak_evidence(outcomes):
        page.text(text, "warning")
    for text in unlike_runs(outcomes):
        page.text(text, "warning")
        logging.getLogger("covey").warning(text)


def _add_curves(page: Page, figures: Figures) -> None:
    outcomes = figures.outcomes
    page.heading("Learning curves")
    caption = f"The mean of {outcomes.curve_column} over seeds. A run that has ended keeps its last value."
    if figures.shows_seeds:
        caption += " Thin lines are the seeds."
    if outcomes.targets and outcomes.curve_column == outcomes.metric.column:
        caption += " The dotted line is the target."
    page.figure("curves", render(figures.curves()), caption)


def _add_scores(page: Page, figures: Figures, rows: list[Row]) -> None:
    outcomes = figures.outcomes
    page.heading("Scores")
    caption = "Each variant's mean and its interval. The dots below are the seeds."
    page.figure("scores", render(figures.scores(rows)), caption)
    _add_by_task(page, outcomes.tasks, rows, partial(score_table, checkpoint=outcomes.checkpoint))
    page.text(
        f"A run's {outcomes.checkpoint} is scored on fresh episodes that played no part in choosing it. The "
        "IQM is the mean of the middle half of the runs. The area under the curve is the mean of the "
        f"evaluations over the steps that all of a task's runs cover. {CUT} marks an interval that was cut: "
        "the true value may lie beyond it, if the task allows that.",
        "note",
    )
    if names := other_metrics(outcomes):
        page.heading("Other metrics")
        _add_by_task(page, outcomes.scored_tasks, rows, partial(metric_table, names=names))
        page.text("Of the same checkpoints and episodes, as means over seeds.", "note")


def _add_budget(page: Page, outcomes: Outcomes, rows: list[Row]) -> None:
    page.heading("Budget")
    _add_by_task(page, outcomes.scored_tasks, rows, budget_table)
    note = "Means for one run. Steps and updates are summed over a population's members."
    if outcomes.targets:
        targets = "; ".join(f"{target:g} on {task}" for task, target in outcomes.targets.items())
        note += (
            f" The target is {targets}. Steps and seconds to it are medians over all runs, so there is none "
            "unless over half reached it."
        )
    page.text(note, "note")


def _add_by_task(page: Page, tasks: list[str], rows: list[Row], table: Callable[[list[Row]], Table]) -> None:
    for task in tasks:
        if any(row["task"] != task for row in rows):
            page.heading(task, 3)
        page.table(table([row for row in rows if row["task"] == task]))


def _add_overall(page: Page, figures: Figures, rows: list[Row]) -> None:
    page.heading("Across tasks")
    spans = [
        f"{' and '.join(number(end, decimals_for(span)) for end in span)} on {task}"
        for task, span in figures.outcomes.ranges.items()
    ]
    page.text(
        "Scores are normalised so that 0 is the lowest and 1 the highest of any evaluation on the task: "
        f"{'; '.join(spans)}.",
        "note",
    )
    checkpoint = figures.outcomes.checkpoint
    caption = f"Mean and IQM of the {checkpoint}s, and the mean area. Runs are resampled within each task."
    page.figure("overall", render(figures.overall(rows)), caption)
    page.table(score_table(rows, checkpoint))


def _add_comparisons(page: Page, figures: Figures) -> list[Row]:
    outcomes = figures.outcomes
    by_task = {f"on {task}": pair_rows(outcomes, task) for task in outcomes.scored_tasks}
    across = pair_rows(outcomes) if len(by_task) > 1 else []
    pairs = [row for rows in (across, *by_task.values()) for row in rows]
    if not pairs:
        return []
    page.heading("Comparisons")
    if left_out := [variant for variant in outcomes.variants if variant not in outcomes.complete]:
        page.text(
            f"Left out of the figures, for want of a score on every task: {'; '.join(left_out)}.", "note"
        )
    if len(outcomes.complete) > 1:
        caption = (
            "Probability of improvement: the chance that a run of the row's variant beats a run of the "
            "column's on the same task."
        )
        if len(outcomes.complete) <= MOST_WRITTEN:
            caption += (
                " In bold, the interval leaves out one half. No interval allows for the number of pairs: "
                "between equal variants, up to one in twenty is bold by chance."
            )
        page.figure("improvement", render(figures.improvement(across or pairs)), caption)
        caption = (
            "Performance profiles: the share of runs above each score, with bands for up to "
            f"{MOST_PROFILE_BANDS} variants."
        )
        page.figure("profiles", render(figures.profiles()), caption)
    for title, rows in ({"across tasks": across} | by_task).items():
        if rows:
            page.folded(f"Each pair {title}", pair_table(rows))
    return pairs


def _add_runs(page: Page, outcomes: Outcomes, seeds: list[Row]) -> None:
    page.heading("Runs")
    if outcomes.missing:
        rows = [[*run.cell, str(run.path), run.state, run.detail] for run in outcomes.missing]
        page.table(Table(["Task", "Variant", "Folder", "State", "Detail"], rows, 5))
    rows = []
    for row in seeds:
        decimals = decimals_for(outcomes.ranges[row["task"]])
        scores = [number(row[kind], decimals) for kind in ("best", "last")]
        rows.append([row["task"], row["variant"], row["folder"], str(row["seed"]), *scores])
    header = ["Task", "Variant", "Folder", "Seed", outcomes.checkpoint.capitalize(), "Last evaluation"]
    page.folded("Finished runs", Table(header, rows, 3))


def _add_settings(page: Page, study: Manifest | None, outcomes: Outcomes) -> None:
    if study:
        parts = {"tasks": study.tasks, "variants": study.variants}
        settings = {kind: {name: x.settings for name, x in named.items()} for kind, named in parts.items()}
        page.folded("Settings", write_settings(settings))
    if outcomes.scored_tasks:
        first = outcomes.on_task(outcomes.scored_tasks[0])[0]
        page.folded("Settings of the first run", write_settings(first.config))
        meta = json.dumps(first.meta, indent=2, ensure_ascii=False)
        page.folded("Versions, command and machine of the first run", meta)


def _attach_marl_eval(page: Page, name: str, outcomes: Outcomes) -> None:
    runs = {}
    for (task, variant), by_seed in outcomes.runs.items():
        for seed, run in by_seed.items():
            if run.record and RETURN in run.record.scores:
                runs.setdefault(task, {}).setdefault(variant, {})[seed] = run.record
    content, changes = marl_eval(name, runs)
    page.attach(MARL_EVAL, content)
    if changes:
        page.text(f"So that marl-eval accepts {MARL_EVAL}, {'; '.join(changes)}.", "note")
