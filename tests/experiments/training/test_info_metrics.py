"""Numbers from `info` in metrics and results, and evaluation by another objective or in another setting."""

import json

import numpy as np
import pytest
from tiny_runs import SOLO, assert_same, changed, events, latest, metrics, run

from covey.experiments import InputError, resume
from covey.experiments.cli import main
from covey.experiments.cli.commands import print_result

ERRAND = {
    "env": "reporting:Errand",
    "algo": "dqn",
    "steps": 48,
    "num_envs": 2,
    "workers": 0,
    "report": False,
    "learner": {"hidden": 4, "batch_size": 8, "updates_per_step": 0.25},
    "replay": {"capacity": 200, "start": 16},
    "eval": {"every": 24, "episodes": 2, "final_episodes": 3, "copies": 2},
    "log": {"every": 12, "info": {"sum": ["collisions"], "mean": "clock.ticks"}},
}
# Six members that never learn, of which some always collide and some never do.
CROWD = changed(ERRAND, **{"replay.start": 100, "population": {"size": 6, "transfer": {"method": "none"}}})


def evaluated(capsys, *words):
    capsys.readouterr()
    assert main(["eval", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_info_reaches_the_metrics_the_result_and_covey_eval(tmp_path, capsys):
    result = run(ERRAND, tmp_path / "run")
    rows = metrics(result.dir)
    for row in rows:  # each collision is paid 1
        assert row["train/info/collisions"] == row["train/return"]
        assert (row["train/info/age"], row["train/info/clock.ticks"]) == (4, 2.5)
    assert 0 < np.mean([row["train/info/is_success"] for row in rows]) < 1
    assert rows[-1]["eval/info/collisions"] == rows[-1]["eval/return"]
    taken = result.return_mean / 4
    assert result.info == {"age": 4, "clock.ticks": 2.5, "collisions": 4 * taken, "is_success": taken}
    assert json.loads((result.dir / "result.json").read_text())["info"] == result.info
    assert evaluated(capsys, result.dir)["info"] == result.info
    assert evaluated(capsys, result.dir, "log.info.sum=[age]")["info"]["age"] == 10


def test_info_is_the_same_from_workers_and_across_a_resume_in_mid_episode(tmp_path):
    whole = run(ERRAND, tmp_path / "whole")
    run(ERRAND, tmp_path / "parts", steps=22)
    resume(tmp_path / "parts", steps=48, workers=1, quiet=True)
    assert_same(tmp_path / "parts", whole.dir)


def test_a_teams_info_is_logged_by_agent(tmp_path):
    result = run(ERRAND | {"env": "reporting:Pair", "log": {}}, tmp_path / "run", steps=4)
    assert result.info == {"won": 1, "worth": 5.5, "worth/scout": 1, "worth/tank": 10}
    assert metrics(result.dir)[-1]["train/info/worth/tank"] == 10


@pytest.mark.parametrize(
    ("objective", "minimize", "best"),
    [("info/is_success", False, 4), ("info/collisions", True, 0), ("return", True, 0)],
)
def test_the_objective_picks_the_leader_and_stops_the_run(tmp_path, objective, minimize, best):
    settings = {"eval": {"objective": objective, "minimize": minimize}, "stop_at_return": 0.5}
    result = run(CROWD, tmp_path / "run", **settings)
    row = metrics(result.dir)[-1]
    assert len({row[f"member/{member}/eval_score"] for member in range(6)}) == 2
    assert result.return_mean == best
    assert result.steps == 24 and events(result.dir, "target_reached")


def test_the_objective_scores_training_episodes_too(tmp_path):
    settings = {
        "eval": {"objective": "info/age", "minimize": True},
        "population.size": 2,
        "stop_at_return": 3,
    }
    result = run(ERRAND, tmp_path / "run", **settings)
    recent = latest(result.dir)["training"]["controller"]["scores"]["recent"]
    assert {score for scores in recent for score in scores} == {-4} and result.steps == 48


def test_evaluation_has_its_own_env_args_which_covey_eval_can_change(tmp_path, capsys):
    result = run(
        ERRAND, tmp_path / "run", env_args={"length": 3, "pay": 0}, **{"eval.env_args": {"length": 7}}
    )
    last = metrics(result.dir)[-1]
    assert (last["train/info/age"], last["eval/info/age"], result.info["age"]) == (3, 7, 7)
    assert evaluated(capsys, result.dir)["info"]["age"] == 7
    assert evaluated(capsys, result.dir, "env_args.length=5")["info"]["age"] == 5


def test_episodes_that_are_cut_off_are_counted_and_keep_their_info_so_far(tmp_path, capsys):
    result = run(ERRAND, tmp_path / "run", steps=4, **{"eval.max_length": 3})
    assert (result.cut_off, result.info["age"], metrics(result.dir)[-1]["eval/cut_off"]) == (3, 3, 2)
    assert evaluated(capsys, result.dir, "eval.max_length=4")["cut_off"] == 0
    assert main(["eval", str(result.dir)]) == 0
    assert "3 of them cut off" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval.objective": "info/is_sucess"}, "did you mean is_success"),
        ({"eval.objective": "is_success"}, "give return, role/ROLE or info/KEY"),
        ({"eval.objective": "role/tank"}, "eval.objective: there is no role 'tank'"),
        ({"eval.objective": "info/age", "population.score.role": "agent"}, "contradicts"),
        ({"eval.env_args": {"lenght": 3}}, "eval.env_args: .*lenght: .*no such argument"),
        ({"env": "reporting:Pair", "eval.env_args": {"agents": ["tank"]}}, "eval.env_args: .*other agents"),
        ({"log.info.mean": "age, collisions"}, "both sum and mean"),
        ({"log.info.age": "sum"}, r"give log.info.sum=\[age\]"),
        ({"log.trackers": "wanbd"}, "did you mean wandb"),
    ],
)
def test_an_evaluation_that_cannot_work_is_refused_before_any_folder(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run(ERRAND, tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_keeping_the_last_weights_scores_them_even_if_earlier_ones_did_better(tmp_path, capsys):
    worse = changed(SOLO, **{"learner.lr": 0.03, "eval.every": 20, "report": True})
    best = run(worse, tmp_path / "best")
    last = run(worse, tmp_path / "last", **{"eval.keep": "last"})
    assert best.best_step < last.best_step == last.steps
    assert (
        evaluated(capsys, last.dir)["return_mean"]
        == (evaluated(capsys, best.dir, "--checkpoint=latest")["return_mean"])
    )
    assert "Return of the last checkpoint" in (last.dir / "report.html").read_text()
    print_result(last)
    assert "that is the last checkpoint" in capsys.readouterr().out

    other = run(worse, tmp_path / "other", seed=1, **{"eval.keep": "last"})
    for runs, said in (([last, other], "Last checkpoint, mean"), ([best, other], "differ in eval.keep")):
        assert main(["report", *(str(each.dir) for each in runs), "--out", str(tmp_path / said)]) == 0
        assert said in (tmp_path / said / "report.html").read_text()
