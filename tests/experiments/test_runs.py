"""`train` and `resume` from Python, and the figures that they report."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import quirks
import torch
from teams import PAPER
from tiny_runs import POPULATION, SOLO, TEAM, assert_same, changed, metrics, run

from covey.envs.errors import InputError
from covey.experiments import load, resume, train
from covey.experiments.policies.scoring import score_run


def test_on_log_gets_each_row_once_across_a_resume(tmp_path):
    rows = []
    run(POPULATION, tmp_path, rows.append, steps=60)
    resume(tmp_path, steps=100, on_log=lambda row: row["step"] > 60 and rows.append(row), quiet=True)
    assert [row["step"] for row in rows] == [20, 40, 60, 80, 100]
    assert [row.keys() for row in rows] == [row.keys() for row in metrics(tmp_path)]
    assert rows[3:] == metrics(tmp_path)[3:]


def test_the_result_counts_everything_over_all_members(tmp_path):
    result = run(POPULATION, tmp_path, steps=120)
    assert vars(result) == json.loads((tmp_path / "result.json").read_text()) | {"dir": tmp_path}
    assert sum(result.member_steps) == sum(result.actor_steps) == result.steps == 120
    assert result.updates == 3 * (120 - 40) // 4
    assert result.transfer_updates == 2 * 2  # at step 80: two students, two batches
    # Twice, two episodes for each member and for the leader again; then three for the winner. The transfer
    # has two for each member as well, which take about half of its interval.
    assert result.eval_steps == 13 * (2 * 2 * (3 + 1) + 3 + 2 * 3)


def test_returns_are_the_true_ones_whatever_the_wrappers_pay(tmp_path):
    result = run(SOLO, tmp_path, env=quirks.Counter, wrappers={"time_limit": 4, "delay_reward": 3}, steps=60)
    assert result.return_mean == 1 + 2 + 3 + 4 and result.return_ci == [10, 10]
    assert {row["train/return"] for row in metrics(tmp_path)} == {10}


def test_no_episode_both_chooses_and_scores(tmp_path):
    seeds = []

    class Noted(gym.Wrapper):
        def reset(self, seed=None, options=None):
            self.seed_now = seed
            return super().reset(seed=seed)

        def step(self, action):
            seeds.extend([] if self.seed_now is None else [self.seed_now])
            self.seed_now = None
            return super().step(action)

    class AfterTheTrial:
        def on_start(self, run):
            seeds.clear()

    run(POPULATION, tmp_path, env=lambda: Noted(quirks.Counter()), steps=2, callbacks=[AfterTheTrial()])
    training, ranking, curve, final = seeds[:2], seeds[2:8], seeds[8:10], seeds[10:]
    assert ranking == ranking[:2] * 3 and len(final) == 3
    assert len({*training, *ranking, *curve, *final}) == 2 + 2 + 2 + 3


def test_an_evaluation_may_draw_its_actions_and_still_repeats_and_changes_no_training(tmp_path):
    greedy, drawn, again = (
        run(SOLO, tmp_path / str(number), eval={"deterministic": not number}) for number in range(3)
    )
    assert greedy.return_mean != drawn.return_mean == again.return_mean
    assert metrics(greedy.dir)[-1]["learner/critic_loss"] == metrics(drawn.dir)[-1]["learner/critic_loss"]
    scores = [
        score_run(folder, "latest", None, 2, 0, settings)["return_mean"]
        for folder, settings in [
            (greedy.dir, {}),
            (drawn.dir, {}),
            (drawn.dir, {"eval": {"deterministic": True}}),
        ]
    ]
    assert scores[0] == scores[2] != scores[1]


def test_training_leaves_the_process_as_it_was(tmp_path):
    def process():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        return (
            generators,
            np.random.get_state()[2],
            handlers,
            torch.get_num_threads(),
            torch.is_grad_enabled(),
        )

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = process()
        run(TEAM, tmp_path, steps=100, population=POPULATION["population"], threads=2)
        resume(tmp_path, steps=120, quiet=True)
        load(tmp_path).act({"rover_0": np.zeros(11)}, deterministic=False)
        assert process() == before
    finally:
        torch.set_num_threads(threads)


def test_a_run_stays_in_its_folder_when_the_current_one_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    run(SOLO, "run", lambda _: os.chdir(elsewhere), steps=60)
    assert list(elsewhere.iterdir()) == []
    assert_same(tmp_path / "run", run(SOLO, tmp_path / "plain", steps=60).dir)


def test_a_run_is_the_same_in_a_thread_and_under_no_grad(tmp_path):
    run(SOLO, tmp_path / "plain", steps=60)
    with ThreadPoolExecutor() as pool:
        pool.submit(run, SOLO, tmp_path / "thread", steps=60).result()
    with torch.no_grad():
        run(SOLO, tmp_path / "no_grad", steps=60)
    assert_same(tmp_path / "plain", tmp_path / "thread")
    assert_same(tmp_path / "plain", tmp_path / "no_grad")


@pytest.mark.parametrize(
    "settings",
    [
        changed(POPULATION, population={"transfer": {"reinitialize": True}}),
        changed(TEAM, learner=PAPER, population={"size": 2, "transfer": {"method": "mutual"}}),
    ],
    ids=["box", "discrete"],
)
def test_a_callers_default_dtype_and_device_change_nothing_and_stay(tmp_path, settings):
    seen, out = set(), tmp_path / "run"
    plain = run(settings, tmp_path / "plain", steps=100).dir
    observations = np.ones(3) if settings["algo"] == "sac" else {"rover_0": np.ones(11)}
    wanted = load(plain).act(observations, deterministic=False)
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    try:
        run(settings, out, lambda _: seen.add((torch.ones(1).dtype, torch.ones(1).is_meta)), steps=60)
        resume(out, steps=100, quiet=True)
        np.testing.assert_equal(load(out).act(observations, deterministic=False), wanted)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
    assert seen == {(torch.float64, True)}
    assert_same(out, plain)


@pytest.mark.parametrize(
    ("arguments", "settings", "says"),
    [
        ([{"env": "Pendulum-v1"}], {}, r"train\(\*\*settings\)"),
        ([], {"env": quirks.Counter()}, "give a function that makes one"),
        ([], {"env": "Pendulum-v1", "env_args": {"g": object()}}, r"env_args\.g"),
        ([], {"env": "Pendulum-v1", "population": {"selection": {"rule": lambda *_: 1}}}, "file.py:function"),
        ([], {"env": "Pendulum-v1", "learning_rate": 1}, "learning_rate: unknown key"),
        ([], {"env": "Pendulum-v1", "on_log": "print"}, "on_log"),
    ],
)
def test_what_python_can_get_wrong_is_refused_before_any_folder(tmp_path, arguments, settings, says):
    with pytest.raises(InputError, match=says):
        train(*arguments, **settings, steps=2, out=tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_videos_and_the_report_are_written_and_change_nothing_else(tmp_path):
    out, settings = tmp_path / "run", SOLO | {"env": quirks.Counter, "steps": 60}
    run(settings, out, report=True, eval={"video": True})
    assert [file.stem for file in (out / "videos").iterdir()] == ["step-000000060"]
    assert_same(out, run(settings, tmp_path / "plain").dir)
    assert "<html" in (out / "report.html").read_text()
    with pytest.raises(ZeroDivisionError):
        resume(out, steps=80, on_log=lambda row: row["step"] == 60 and 1 / 0, quiet=True)
    assert not (out / "report.html").exists() and not (out / "result.json").exists()
