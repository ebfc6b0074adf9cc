"""Sets the study `tuning` against separate runs and Optuna's TPE, which search the same ranges.

`python benchmarks/tuning.py [key=value ...] [--workers N]` takes the words of `covey sweep tuning`, and needs
`pip install 'covey[tuning]'`. Given again, it goes on where it was. It prints Markdown tables, and
keeps each method's outcome in `<out>/comparison.json`.
"""

import argparse
import json
import multiprocessing
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from covey.experiments import InputError, RunError, resume, train
from covey.experiments.config.reading import Settings, merge, read_settings
from covey.experiments.config.schema import Config
from covey.experiments.config.validation import validate
from covey.experiments.policies.scoring import score_run
from covey.experiments.reports.statistics import bootstrap, iqm
from covey.experiments.storage.logs import read_rows
from covey.experiments.storage.manifest import Entry, Manifest
from covey.experiments.sweeps.study import Study, study_as_typed
from covey.experiments.sweeps.sweep import sweep
from covey.populations.members import N_STEP, is_whole
from covey.populations.search import Range

POPULATION, SEPARATE, TPE = METHODS = "population", "separate runs", "TPE with pruning"
COSTS = {
    "runs": "Runs",
    "cpu_seconds": "CPU seconds",
    "steps": "Steps, with evaluation",
    "updates": "Updates",
}
# A trial can be pruned at each of this many evaluations but the first.
LOOKS = 8
# Optuna's defaults of 10 and 5 would leave it a random search without pruning, on a budget of so few trials.
RANDOM_TRIALS = 3
UNPRUNED_TRIALS = 1
# The separate runs get twice the population's CPU time, and a margin so that noise does not leave them less.
SEPARATE_BUDGET = 2.05


@dataclass
class Outcome:
    """Of a run, or of a method on one task and seed. Steps include those of evaluations."""

    folder: str
    score: float  # of a run, its last evaluation; of a method, its winner's last weights on fresh episodes
    cpu_seconds: float
    steps: int
    updates: int
    runs: int = 1
    whole: bool = True  # neither pruned nor diverged


class Pruner:
    """A callback that tells Optuna of each evaluation, and stops the run when Optuna says so."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial
        self.told = 0  # the step

    def tell(self, folder: Path) -> None:
        for row in read_rows(folder / "metrics.jsonl"):
            if "eval/return" in row and row["step"] > self.told:
                self.trial.report(row["eval/return"], row["step"])
                self.told = row["step"]

    def on_evaluation(self, run: Any, row: dict[str, Any]) -> None:
        self.tell(Path(run.dir))
        if self.trial.should_prune():
            run.stop()


def outcome_of(folder: Path, steps: int) -> Outcome:
    """The final episodes of a run's own result play no part in any method, and are not counted."""
    rows = read_rows(folder / "metrics.jsonl")
    last = rows[-1] if rows else defaultdict(int)
    whole = (folder / "result.json").is_file() and last["step"] >= steps
    score = last.get("eval/return", -np.inf)
    spent = last["cpu_seconds"], last["step"] + last["eval_steps"], last["updates"]
    return Outcome(str(folder), score, *spent, whole=whole)


def one_learner(
    settings: Settings, values: Settings, folder: Path, every: int, callbacks: list[object]
) -> Outcome:
    """Trains what is left of it. A run that diverges has spent its time, and cannot win."""
    own = {key: value for key, value in values.items() if key != N_STEP}
    changes = {"learner": own, "eval": {"every": every, "final_episodes": 1}, "report": False}
    if N_STEP in values:
        changes["replay"] = {N_STEP: values[N_STEP]}
    alone = merge({key: value for key, value in settings.items() if key != "population"}, changes)
    try:
        if not (folder / "config.yaml").is_file():
            train(**alone, out=folder, callbacks=callbacks, quiet=True)
        elif not (folder / "result.json").is_file():
            resume(folder, callbacks=callbacks, quiet=True)
    except RunError as error:
        if "stopped being finite" not in str(error):
            raise
    return outcome_of(folder, settings["steps"])


def paced(settings: Settings, member_pace: float | None, factor: float) -> Settings:
    """With `factor` times a member's updates. On-policy members have no such pace."""
    return (
        merge(settings, {"learner": {"updates_per_step": factor * member_pace}}) if member_pace else settings
    )


def separate_runs(
    config: Config, settings_at: Callable[[float], Settings], folder: Path, budget: float, fixed: float | None
) -> tuple[list[Outcome], float]:
    """One for each of the settings that the population starts with, evaluated only at its end.

    Unless their factor of updates is `fixed`, it is corrected after each run so that together they spend
    `budget` CPU seconds, and never falls under 1. Its mean is returned too.
    """
    starts = config.population.starts(config.seed)
    runs: list[Outcome] = []
    factors = []
    factor = fixed or SEPARATE_BUDGET
    for i, start in enumerate(starts):
        if not fixed and runs and runs[-1].whole:
            affordable = (budget - sum(run.cpu_seconds for run in runs)) / (len(starts) - i)
            factor = max(1, factor * affordable / runs[-1].cpu_seconds)
        runs.append(one_learner(settings_at(factor), start.model_dump(), folder / str(i), config.steps, []))
        factors.append(factor)
    return runs, float(np.mean(factors))


def tpe_trials(config: Config, settings: Settings, folder: Path, budget: float) -> list[Outcome]:
    """Trials begin until `budget` CPU seconds are spent, and the last may overrun it.

    The study is kept in memory: from the same seed and the stored runs, it makes the same choices again.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    every = max(1, config.steps // LOOKS)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=config.seed % 2**32),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=UNPRUNED_TRIALS, n_warmup_steps=2 * every),
    )
    trials: list[Outcome] = []
    while sum(each.cpu_seconds for each in trials) < budget:
        trial = study.ask()
        values = {key: suggest(trial, key, bounds) for key, bounds in config.population.search.items()}
        pruner = Pruner(trial)
        run = folder / str(trial.number)
        trials.append(outcome := one_learner(settings, values, run, every, [pruner]))
        pruner.tell(run)
        if outcome.whole:
            study.tell(trial, outcome.score)
        else:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return trials


def suggest(trial: optuna.Trial, key: str, bounds: Range) -> Any:
    if bounds.choice:
        return trial.suggest_categorical(key, bounds.choice)
    return bounds.at(key, trial.suggest_float(key, 0, 1), is_whole(key))  # on the population's own scale


def judged(runs: list[Outcome], episodes: int) -> Outcome:
    """The episodes are those of `covey eval`, which no method has seen."""
    winner = max(runs, key=lambda run: (run.whole, run.score))
    score = score_run(winner.folder, "latest", None, episodes, 0, {})["return_mean"]
    spent = {cost: sum(getattr(run, cost) for run in runs) for cost in COSTS}
    return replace(winner, score=score, **spent)


def compare(study: Study, updates: float | None, entry: Entry) -> dict[str, Outcome]:
    """On one task and seed. All runs have that seed, so the same episodes choose among them."""
    folder = study.out / entry.folder
    settings = study.settings(entry.cell) | {"seed": entry.seed}
    config = validate(Config, settings)
    settings["steps"] = config.steps
    pace = read_settings(folder / "config.yaml")["learner"].get("updates_per_step")
    settings_at = partial(paced, settings, pace)
    episodes = json.loads((folder / "result.json").read_text())["episodes"]
    population = outcome_of(folder, config.steps)
    others = study.out / "baselines" / entry.folder
    budget = population.cpu_seconds
    separate, factor = separate_runs(
        config, settings_at, others / "separate", SEPARATE_BUDGET * budget, updates
    )
    trials = tpe_trials(config, settings_at(factor), others / "tpe", budget)
    runs = {POPULATION: [population], SEPARATE: separate, TPE: trials}
    outcomes = {method: judged(own, episodes) for method, own in runs.items()}
    scores = ", ".join(f"{method} {outcome.score:,.1f}" for method, outcome in outcomes.items())
    print(f"{entry.task}, seed {entry.seed}: {scores}", file=sys.stderr, flush=True)
    return outcomes


def tables(tasks: dict[str, list[dict[str, Outcome]]]) -> str:
    """By task, and over all of them, where 0 and 1 are a task's lowest and highest score of any method."""
    lines = [f"| Task | Method | IQM | By seed | {' | '.join(COSTS.values())} |", "|---" * 8 + "|"]
    normalised: dict[str, list[np.ndarray]] = {method: [] for method in METHODS}
    for task, seeds in tasks.items():
        scores = np.array([[seed[method].score for seed in seeds] for method in METHODS])
        for method, own in zip(METHODS, scores, strict=True):
            normalised[method].append((own - scores.min()) / (np.ptp(scores) or 1))
            runs, *costs = (np.mean([getattr(seed[method], cost) for seed in seeds]) for cost in COSTS)
            each = ", ".join(f"{score:,.0f}" for score in own)
            spent = " | ".join(f"{cost:,.0f}" for cost in costs)
            lines.append(f"| {task} | {method} | {iqm([own]):,.0f} | {each} | {runs:.3g} | {spent} |")
    lines += [
        "",
        "| Method | Normalised IQM | The population's CPU time, as a share of its |",
        "|---" * 3 + "|",
    ]
    spent = {m: sum(seed[m].cpu_seconds for seeds in tasks.values() for seed in seeds) for m in METHODS}
    for method, strata in normalised.items():
        value, low, high = bootstrap(iqm, strata)
        interval = "" if np.isnan(low) else f" [{low:.2f}, {high:.2f}]"
        lines.append(f"| {method} | {value:.2f}{interval} | {spent[POPULATION] / spent[method]:.2f} |")
    return "\n".join(lines)


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--workers", type=int, default=1, help="runs at a time")
    parser.add_argument(
        "--study", default="tuning", help="another study with one variant, which has a search"
    )
    parser.add_argument(
        "--updates",
        type=float,
        help="an off-policy run's updates, as a multiple of a member's; by default as many as give the "
        "separate runs twice the population's CPU time",
    )
    arguments = parser.parse_intermixed_args(words)
    study = study_as_typed(arguments.study, arguments.settings)
    if len(study.variants) > 1:
        raise InputError(f"{arguments.study}: has {len(study.variants)} variants; give a study with one")
    if sweep(study, arguments.workers):
        raise RunError("some of the populations failed; the same command tries again")
    entries = [x for x in Manifest.open(study.out).entries if x.cell in study.cells and x.seed in study.seeds]
    entries.sort(key=lambda entry: entry.seed)
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        outcomes = list(
            (pool.map if arguments.workers > 1 else map)(partial(compare, study, arguments.updates), entries)
        )
    tasks: dict[str, list[dict[str, Outcome]]] = {}
    records = []
    for entry, own in zip(entries, outcomes, strict=True):
        tasks.setdefault(entry.task, []).append(own)
        records += [
            {"task": entry.task, "seed": entry.seed, "method": m, **asdict(x)} for m, x in own.items()
        ]
    (study.out / "comparison.json").write_text(json.dumps(records, indent=2) + "\n")
    print(tables(tasks))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, RunError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
