"""`make gpu-check`, with the CPU as its device."""

import logging
from types import SimpleNamespace

import pytest
from benchmark_scripts import load_benchmark
from processes import Python

from covey.marl.kernels.calling import mode
from covey.marl.rng import Rng
from covey.populations.population import Population


@pytest.fixture
def gpu_check(monkeypatch):
    module = load_benchmark("gpu_check")
    monkeypatch.setattr(module, "subprocess", SimpleNamespace(Popen=Python))
    module.FAMILIES["r2d2"] |= {"learner": {"hidden": 8, "batch_size": 2, "sequence": 4, "burn_in": 2}}
    return module


def test_a_sound_device_passes(gpu_check, capsys):
    assert gpu_check.main(["r2d2", "--device", "cpu", "--steps", "160"]) == 0
    assert "| none on a CPU | same bits |" in capsys.readouterr().out


def test_other_updates_a_refused_graph_and_an_inexact_resume_each_fail(gpu_check, monkeypatch, capsys):
    update = Population.extra_update

    def faulty(population, batch, **options):
        logging.getLogger("covey").warning("updates run without a CUDA graph")
        return update(population, batch if mode.fused else batch._replace(reward=-batch.reward), **options)

    monkeypatch.setattr(Population, "extra_update", faulty)
    monkeypatch.setattr(Rng, "load_state_dict", lambda *_: None)
    assert gpu_check.main(["r2d2", "--device", "cpu", "--steps", "160"]) == 1
    printed = capsys.readouterr().out
    assert "% | FAILED: updates run without a CUDA graph | FAILED: other bits |" in printed
    assert printed.endswith("Failed: r2d2\n")


@pytest.mark.parametrize(
    ("words", "says"),
    [("--device cuda:99", "finds no device cuda:99"), ("dqn --device cpu", "no family 'dqn'")],
)
def test_a_mistake_is_refused_at_once(gpu_check, capsys, words, says):
    with pytest.raises(SystemExit, match="2"):
        gpu_check.main(words.split())
    assert says in capsys.readouterr().err
