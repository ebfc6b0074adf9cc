"""The budgets of `benchmarks/tuning.py`."""

from pathlib import Path

import pytest
from benchmark_scripts import load_benchmark

from covey.experiments.config.schema import Config

POPULATION = {"size": 8, "search": {"lr": {"log": [1e-5, 1e-2]}}}


@pytest.fixture
def separate_runs(monkeypatch):
    """With runs that cost `overhead` seconds, and 10 for each multiple of a member's updates."""
    pytest.importorskip("optuna")
    module = load_benchmark("tuning")

    def run(budget, overhead, fixed=None, diverging=None):
        def one_learner(factor, values, folder, every, callbacks):
            whole = folder.name != str(diverging)
            return module.Outcome(str(folder), 0, overhead + 10 * factor if whole else 1, 0, 0, whole=whole)

        monkeypatch.setattr(module, "one_learner", one_learner)
        config = Config(env="Pendulum-v1", algo="sac", population=POPULATION)
        runs, factor = module.separate_runs(config, lambda factor: factor, Path(), budget, fixed)
        return sum(run.cpu_seconds for run in runs), factor

    return run


@pytest.mark.parametrize("diverging", [None, 0, 3])
@pytest.mark.parametrize(("budget", "overhead"), [(160, 5), (300, 10), (600, 0)])
def test_the_separate_runs_spend_their_budget(separate_runs, budget, overhead, diverging):
    assert separate_runs(budget, overhead, diverging=diverging)[0] == pytest.approx(budget, rel=0.01)


def test_they_never_get_fewer_updates_than_a_member_and_a_given_factor_stays(separate_runs):
    assert separate_runs(budget=10, overhead=5)[1] == pytest.approx((2.05 + 7) / 8)
    assert separate_runs(budget=10, overhead=5, fixed=3) == (280, 3)
