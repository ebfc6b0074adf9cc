"""What a reader must know before believing a comparison."""

from collections import Counter
from collections.abc import Iterator

from ..storage.manifest import Cell
from .metric import objective
from .naming import differing, task_settings, variant_settings
from .outcomes import Outcomes
from .statistics import ENOUGH_SEEDS

# A run ends at a multiple of `num_envs`, so equal budgets may differ by a little.
_EQUAL_STEPS = 1.05
_MOST_NAMED = 6


def weak_evidence(outcomes: Outcomes) -> Iterator[str]:
    if outcomes.missing:
        states = Counter(
            "without the metric" if run.state == "finished" else run.state for run in outcomes.missing
        )
        yield (
            f"Runs without a score: {', '.join(f'{count} {state}' for state, count in states.items())}. They "
            "are listed at the end and are in no number here, which flatters a variant whose worst runs fail."
        )
    if any(0 < len(runs) < ENOUGH_SEEDS for runs in outcomes.runs.values()):
        yield (
            f"Some numbers come from under {ENOUGH_SEEDS} seeds, and the tables say which. Their intervals "
            "are rough, and one seed gives none; add seeds before you draw a conclusion."
        )


def unlike_runs(outcomes: Outcomes) -> Iterator[str]:
    """Ways in which the comparison may not be what the user meant."""
    for task in outcomes.scored_tasks:
        yield from _unequal_budgets(outcomes, task)
        if keys := differing(task_settings(record.config) for record in outcomes.on_task(task)):
            yield f"The runs on {task} were evaluated with different {', '.join(keys)}."
    for cell in outcomes.runs:
        if keys := differing(variant_settings(record.config) for record in outcomes.records(cell)):
            yield f"The runs of {cell.variant} on {cell.task} differ in {', '.join(keys)}."
    if outcomes.repeats:
        folders = _some([str(run.path) for run in outcomes.repeats])
        yield f"Left out, as another run has the same settings and seed: {folders}."
    if cut_off := [str(run.path) for run in outcomes.scored() if run.record and run.record.cut_off]:
        yield f"Some of the scored episodes were cut off at eval.max_length, in {_some(cut_off)}."
    if any(run.record and run.record.is_contest for run in outcomes.scored()):
        yield (
            "These are games. A side's return is against its own run's other side, and their mean says "
            "nothing; random play is a common measure, but a weak one. `covey crossplay` plays the runs "
            "against each other."
        )
    records = [run.record for run in outcomes.scored() if run.record]
    if len({record.keeps_last for record in records}) > 1:
        yield "The runs differ in eval.keep: some are scored by their best checkpoint, others by their last."
    choosers = {objective(record).name for record in records}
    if len(choosers) > 1:
        yield f"The best checkpoints were picked by different objectives: {', '.join(sorted(choosers))}."


def _unequal_budgets(outcomes: Outcomes, task: str) -> Iterator[str]:
    taken = {variant: outcomes.spent(Cell(task, variant), "steps") for variant in outcomes.variants}
    taken = {variant: steps for variant, steps in taken.items() if len(steps)}
    least = min(taken, key=lambda variant: taken[variant].min())
    most = max(taken, key=lambda variant: taken[variant].max())
    planned = {record.config["steps"] for record in outcomes.on_task(task)}
    if len(planned) > 1 or taken[most].max() > _EQUAL_STEPS * taken[least].min():
        yield (
            f"The budgets on {task} are unequal: from {taken[least].min():,.0f} steps ({least}) to "
            f"{taken[most].max():,.0f} ({most}). A longer run has had more time, and more checkpoints to "
            "pick its best from; compare the curves, or the area under them."
        )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more
