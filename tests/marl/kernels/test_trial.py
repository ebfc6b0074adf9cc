"""What happens when a later numba or llvmlite changes its private parts."""

import ast
from pathlib import Path

import numba
import probes
import pytest
from tiny_runs import PROBES, SOLO, run

from covey.experiments import load
from covey.marl.kernels import adam, attention, elementwise, mlp, trial, windows

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _untried():
    trial.kernels_work.cache_clear()
    yield
    trial.kernels_work.cache_clear()


def test_the_kernels_work_with_the_installed_numba(caplog):
    """Or their own tests would compare plain torch with itself."""
    assert trial.kernels_work(), caplog.text


@pytest.mark.slow
def test_without_kernels_a_run_warns_once_and_learns_in_plain_torch(monkeypatch, caplog, tmp_path):
    def broken(*_):
        raise AttributeError("module 'numba.core.cgutils' has no attribute 'for_range'")

    for module in (adam, attention, elementwise, mlp, windows):
        for name, value in vars(module).items():
            if numba.extending.is_jitted(value):
                monkeypatch.setattr(module, name, broken)
    monkeypatch.setattr(trial, "entry_point", broken)
    learner = {"gamma": 0, "lr": 0.02, "hidden": 16, "updates_per_step": 0.5}
    result = run(SOLO, tmp_path, env=f"{PROBES}:one_buffer", steps=140, learner=learner)
    assert probes.accuracy(probes.one_buffer(), load(result.dir, "latest"), episodes=2) == 1
    (warning,) = caplog.messages
    assert f"numba {numba.__version__}" in warning and "for_range" in warning and "plain torch" in warning


def test_a_kernel_that_compiles_to_wrong_numbers_is_not_trusted(monkeypatch, caplog):
    monkeypatch.setattr(trial, "play", lambda *_: None)
    assert not trial.kernels_work() and "wrong numbers" in caplog.text


def test_importing_covey_needs_no_private_part_of_numba():
    statements = [
        (file.name, ast.unparse(statement))
        for folder in ("envs", "marl")
        for file in (ROOT / folder).rglob("*.py")
        for statement in ast.parse(file.read_bytes()).body
        if isinstance(statement, ast.Import | ast.ImportFrom)
    ]
    assert [pair for pair in statements if "numba.core" in pair[1]] == []
