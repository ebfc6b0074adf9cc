"""Whole runs with sides, opponents, a league and turns, and `covey crossplay`."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import Rows, assert_same, changed, events, latest, metrics, run

from covey.experiments import InputError, RunError, load, results, resume
from covey.experiments.cli import main
from covey.experiments.storage.checkpoints import Checkpoints

GAMES = Path(__file__).parent.parent / "support" / "games.py"
PENNIES = {
    "env": f"{GAMES}:Pennies",
    "algo": "dqn",
    "steps": 240,
    "num_envs": 4,
    "workers": 0,
    "report": False,
    "learner": {"hidden": 8, "batch_size": 16},
    "replay": {"start": 40, "capacity": 1000},
    "eval": {"every": 80, "episodes": 2, "final_episodes": 4, "copies": 2},
    "log": {"every": 40},
}
LEARNING = {
    "steps": 1600,
    "learner": {"hidden": 16, "lr": 1e-2, "gamma": 0.0, "epsilon": 0.3},
    "eval.every": 800,
}
PPO = {"algo": "ppo", "learner.rollout": 8, "learner.epochs": 2}
LEAGUE = {"size": 2, "every": 30}
CUES = range(3)


def choices(policy, agent):
    return [policy.act({agent: cue})[agent] for cue in CUES]


@pytest.fixture(scope="module")
def hunters(tmp_path_factory):
    """Runs whose hunter has learned to catch a prey that follows the cue, and one that avoids it."""
    folder = tmp_path_factory.mktemp("hunters")
    scripts = ("follows_cue", "next_to_cue")
    return [run(PENNIES, folder / x, **LEARNING, opponents={"prey": f"{GAMES}:{x}"}) for x in scripts]


def test_a_learner_finds_the_best_response_to_a_script_and_its_return_is_its_own(hunters, caplog):
    for result, expected in zip(hunters, ([0, 1, 2], [1, 2, 0]), strict=True):
        assert choices(load(result.dir), "hunter_0") == expected
        assert choices(load(result.dir, trust_code=True), "prey_0") == expected
        assert (result.return_mean, result.side_returns) == (5, {"hunter": 5, "prey": -5})
    assert list(load(hunters[0].dir).act({"hunter_0": 0, "prey_0": 0})) == ["hunter_0"]
    assert "trust_code=True" in caplog.text


def test_a_run_as_opponent_is_answered_and_outlives_its_folder(hunters, tmp_path, capsys):
    rival = shutil.copytree(hunters[1].dir, tmp_path / "rival")
    settings = changed(PENNIES, **LEARNING, opponents={"hunter": rival})
    run(settings, tmp_path / "whole")
    run(settings, tmp_path / "parts", steps=800)
    shutil.rmtree(rival)
    assert resume(tmp_path / "parts", steps=1600, quiet=True).side_returns == {"hunter": 0, "prey": 0}
    assert_same(tmp_path / "whole", tmp_path / "parts")
    assert choices(pickle.loads(pickle.dumps(load(tmp_path / "parts"))), "hunter_0") == [1, 2, 0]
    assert main(["eval", str(tmp_path / "parts"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["side_returns"] == {"hunter": 0, "prey": 0}


def test_a_function_without_a_name_can_be_an_opponent_and_is_kept(tmp_path):
    run(PENNIES, tmp_path / "run", opponents={"prey_0": lambda observation: 2})
    resume(tmp_path / "run", steps=280, quiet=True)
    tables = {"states": Rows(), "transitions": Rows()}
    Checkpoints(tmp_path / "run").load("latest", tables)
    assert set(tables["transitions"].whole()["action"][:, 1, 0]) == {2}


RESUMED = {
    "sides": {"algo": "qmix", "env_args.hunters": 2},
    "random": {"algo": "maac", "opponents": {"prey": "random"}, "learner.lstm": True, "learner.sequence": 4},
    "league": {
        "algo": "mappo",
        "learner.rollout": 8,
        "league": LEAGUE,
        "learner.lstm": True,
        "learner.sequence": 4,
    },
    "population": {"league": LEAGUE, "population": {"size": 2, "transfer": {"method": "copy", "every": 60}}},
    "own algorithms": {
        "sides": {"prey": {"algo": "sac", "replay.start": 20}},
        "league": LEAGUE | {"mixture": True},
    },
    "turns": {"env": f"{GAMES}:Nim", **PPO, "league": LEAGUE},
    "script": {"env": f"{GAMES}:Nim", "algo": "sac", "opponents": {"b": f"{GAMES}:takes_any"}},
}


@pytest.mark.parametrize("kind", RESUMED)
def test_a_game_resumes_bit_for_bit(kind, tmp_path):
    settings = changed(PENNIES, **RESUMED[kind])
    run(settings, tmp_path / "whole")
    run(settings, tmp_path / "parts", steps=132)  # in mid-episode
    resume(tmp_path / "parts", steps=240, quiet=True)
    assert_same(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize(
    "changes",
    [
        {"learner": {"lr": 5e-3, "updates_per_step": 0.25, "epsilon": 0.3, "tau": 0.1}},
        {"algo": "sac", "learner": {"lr": 5e-3, "updates_per_step": 0.25, "tau": 0.1}},
        {"algo": "ppo", "learner": {"lr": 1e-2, "rollout": 16}, "league": {"every": 500}},
        {"algo": "vdn", "learner": {"lr": 5e-3, "updates_per_step": 0.25, "epsilon": 0.3, "tau": 0.1}},
    ],
    ids=["dqn", "sac", "ppo in a league", "vdn"],
)
def test_self_play_finds_the_winning_moves_of_nim(changes, tmp_path):
    settings = changed(
        PENNIES, env=f"{GAMES}:Nim", steps=4000, num_envs=8, learner={"hidden": 32, "batch_size": 64}
    )
    policy = load(run(settings, tmp_path / "run", **changes, **{"eval.every": 4000}).dir)
    for agent in "ab":
        assert [policy.act({agent: stones})[agent] for stones in (2, 4, 5, 7)] == [2, 1, 2, 1]
        assert policy.act({agent: 1}, {agent: {"action_mask": [1, 0]}}) == {agent: 1}


def test_a_run_says_that_it_has_sides_and_reports_each(tmp_path, caplog):
    result = run(PENNIES, tmp_path / "run", report=True, league=LEAGUE)
    assert "rewards of hunter and prey oppose each other" in caplog.text
    assert result.side_returns["hunter"] == -result.side_returns["prey"]
    assert result.vs_random["hunter"] >= 0 >= result.vs_random["prey"]
    assert {"train/side/prey", "eval/side/hunter", "eval/vs_random/prey", "eval/rating"} <= set(
        metrics(result.dir)[-1]
    )
    assert [event["against"] for event in events(result.dir, "matches")] == [
        ["random"],
        ["random", 80],
        ["random", 80, 160],
    ]
    page = (result.dir / "report.html").read_text()
    assert all(
        words in page for words in ("Rating of each checkpoint", "Payoff", "hunter against random play")
    )
    assert "Return of the best checkpoint" not in page
    assert results(result.dir).runs["vs_random.prey"][0] == result.vs_random["prey"]
    run(PENNIES, tmp_path / "other", seed=1)
    assert main(["report", str(result.dir), str(tmp_path / "other"), "--out", str(tmp_path / "both")]) == 0
    assert "Scores are of vs_random" in (tmp_path / "both/report.html").read_text()
    assert not run(PENNIES, tmp_path / "none", sides=None).side_returns


def test_in_a_league_the_rivals_seats_are_not_learned_from(tmp_path):
    run(PENNIES, tmp_path / "run", steps=400, league={"every": 40, "present": 0})
    tables = {"states": Rows(), "transitions": Rows()}
    Checkpoints(tmp_path / "run").load("latest", tables)
    learned = tables["transitions"].whole()["flags"].reshape(20, 5, 4, 2) & 1  # episode, step, copy, agent
    assert learned[:2].all()  # until the pool has a policy
    assert (learned[2:].sum(-1) == 1).all()
    assert (learned == learned[:, :1]).all()
    assert 0.3 < learned[2:, ..., 0].mean() < 0.7


def test_members_are_ranked_by_their_rating(tmp_path):
    members = [{"lr": 0.0}, {"lr": 5e-3}]
    population = {"members": members, "transfer": {"method": "none"}}
    learner = {"hidden": 32, "batch_size": 64, "updates_per_step": 0.25, "epsilon": 0.1, "tau": 0.1}
    evaluation = {"every": 2000, "episodes": 40, "copies": 20}
    result = run(
        PENNIES,
        tmp_path / "run",
        env=f"{GAMES}:Nim",
        steps=2000,
        learner=learner,
        population=population,
        league=True,
        eval=evaluation,
    )
    row = metrics(result.dir)[-1]
    assert result.best_member == 1
    assert row["member/1/eval_score"] == pytest.approx(-row["member/0/eval_score"])
    assert row["member/1/eval_score"] > 50


def test_each_side_learns_by_its_own_algorithm_and_settings(tmp_path):
    hunter = {"algo": "ppo", "learner": {"lr": 1e-2, "rollout": 16, "gamma": 0.0}, "replay.start": 0}
    prey = {"learner": {"lr": 0.0, "epsilon": 0.0, "observation_scaling": "none"}}
    for index, sides in enumerate(({"hunter": hunter, "prey": prey}, {"prey": prey, "hunter": hunter})):
        result = run(PENNIES, tmp_path / str(index), steps=1600, sides=sides, **{"eval.every": 1600})
        policy = load(result.dir)
        assert choices(policy, "hunter_0") == choices(policy, "prey_0")
        stored = latest(result.dir)["policies"]
        families = [team["members"][0]["settings"]["family"] for team in (stored, *stored["sides"])]
        assert families == ["on_policy", "q"][:: 1 - 2 * index]


def test_a_mixture_draws_one_policy_of_the_pool_for_each_episode(tmp_path):
    league = {"size": 8, "every": 40, "mixture": True}
    policy = load(run(PENNIES, tmp_path / "run", steps=800, league=league, learner={"lr": 0.05}).dir)
    drawn = set()
    for _ in range(40):
        policy.reset()
        assert choices(policy, "prey_0") == choices(policy, "prey_0")
        drawn.add(tuple(choices(policy, "prey_0") + choices(policy, "hunter_0")))
    assert 1 < len(drawn) <= 8


@pytest.mark.parametrize("mixture", [False, True])
def test_past_policies_explore_unless_they_are_the_mixture_that_load_gives(mixture, tmp_path):
    still = {"lr": 0.0, "epsilon": 1.0, "observation_scaling": "none"}
    league = {"every": 40, "present": 0, "mixture": mixture}
    policy = load(run(PENNIES, tmp_path / "run", steps=400, league=league, learner=still).dir)
    tables = {"states": Rows(), "transitions": Rows()}
    Checkpoints(tmp_path / "run").load("latest", tables)
    rows = tables["transitions"].whole()
    as_rival = (rows["flags"][:, 0] & 1) == 0
    best = set(choices(policy, "hunter_0"))
    assert len(best) < 3
    assert set(rows["action"][as_rival, 0, 0]) == (best if mixture else {0, 1, 2})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"opponents": {"pray": "random"}}, "opponents.pray: .*did you mean prey"),
        ({"opponents": {"prey": "runs/none"}}, "opponents.prey: runs/none: there is no such folder"),
        ({"opponents": "random"}, r"opponents\.ROLE=random"),
        ({"opponents": {"prey": "random", "hunter": "random"}}, "nobody would learn"),
        ({"opponents": {"prey": f"{GAMES}:absent"}}, "opponents.prey: .*absent"),
        ({"opponents": {"prey": lambda: 0}}, "opponents.prey: .*does not fit"),
        ({"opponents": {"prey": "random"}, "league": True}, "league: it needs two sides that learn"),
        ({"opponents": {"prey": "random"}, "actors": 1}, "actors: .*opponents"),
        ({"league": {"sise": 3}}, "did you mean league.size"),
        ({"sides": [["hunter", "prey"]]}, "all agents are on one"),
        ({"sides": {"a": "prey", "b": ["prey_0"]}}, "prey_0 is also in sides.a"),
        ({"sides": {"prey": {"learner": {"hiden": 3}}}}, r"sides\.prey\.learner\.hiden: unknown key"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_before_any_folder_exists(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(PENNIES, tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda _: 2, "its mask forbids"),
        (lambda _: None, "is not in Discrete"),
        (lambda _: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_scripts_fault_names_it(script, message, tmp_path):
    with pytest.raises(RunError, match=f"opponents.b: .*{message}"):
        run(PENNIES, tmp_path / "run", env=f"{GAMES}:Nim", opponents={"b": script})


def test_a_run_cannot_play_the_side_that_was_its_opponent(hunters, tmp_path):
    with pytest.raises(InputError, match="has not learned to play prey_0"):
        run(PENNIES, tmp_path / "run", opponents={"prey": hunters[0].dir})


def test_a_game_without_agent_ids_is_played_with_another_number_of_hunters(tmp_path, capsys):
    three = {"env_args": {"hunters": 3}}
    script = {"prey": f"{GAMES}:next_to_cue"}
    settings = changed(PENNIES, **LEARNING, **{"learner.agent_ids": False})
    result = run(settings, tmp_path / "one", opponents=script, eval=three)
    assert result.side_returns == {"hunter": 5, "prey": -5}
    assert "eval/agent/hunter_2" in metrics(result.dir)[-1]
    assert load(result.dir).act({"hunter_0": 0, "hunter_7": 1}) == {"hunter_0": 1, "hunter_7": 2}
    assert main(["eval", str(result.dir), "env_args.hunters=2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["side_returns"] == {"hunter": 5, "prey": -5}
    prey = run(settings, tmp_path / "three", **three, opponents={"hunter": result.dir})
    assert prey.side_returns == {"hunter": 0, "prey": 0}
    assert run(
        PENNIES, tmp_path / "league", league=LEAGUE, eval=three, **{"learner.agent_ids": False}
    ).vs_random


def crossplay(capsys, *words):
    assert main(["crossplay", *map(str, words), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    return found, {
        side: [[x and x["mean"] for x in row] for row in rows] for side, rows in found["payoffs"].items()
    }


def test_crossplay_gives_each_sides_payoffs_with_intervals(hunters, tmp_path, capsys):
    both = run(PENNIES, tmp_path / "both").dir
    prey = choices(load(both), "prey_0")
    found, means = crossplay(
        capsys, hunters[0].dir, hunters[1].dir, both, "random", "--episodes", 400, "eval.copies=100"
    )
    assert found["competitive"]
    for row, hunter in zip(means["hunter"], ([0, 1, 2], [1, 2, 0]), strict=False):
        assert row[:2] == [None, None]
        assert row[2:] == pytest.approx([5 * np.mean(np.equal(hunter, prey)), 5 / 3], abs=0.2)
    assert means["prey"][3] == [-row[3] for row in means["hunter"]]
    low, high = found["payoffs"]["hunter"][3][3]["ci"]
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(5 * 2 / 9 / 400), rel=0.15)
    assert [rating is not None for rating in found["ratings"]] == [False, False, True, True]


def test_crossplay_of_a_cooperative_task_pairs_agents_from_different_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = changed(PENNIES, **LEARNING, **{"env_args.shared": True})
    runs = [run(settings, f"<run {seed}>", seed=seed).dir for seed in (0, 1)]
    agree = np.mean(np.equal(*(choices(load(folder), "hunter_0") for folder in runs)))
    found, means = crossplay(capsys, *runs, "--episodes", 200, "eval.copies=100")
    assert not found["competitive"]
    assert agree < 1
    np.testing.assert_allclose(means["hunter"], [[5, 5 * agree], [5 * agree, 5]], atol=0.25)
    assert (found["self_play"], found["cross_play"]) == pytest.approx((5, 5 * agree), abs=0.25)
    assert main(["crossplay", *map(str, runs)]) == 0
    assert "another run's" in capsys.readouterr().out
    assert "&lt;run 1&gt;" in (page := Path("runs/crossplay-1/report.html").read_text())
    assert "<run 1>" not in page
    assert main(["crossplay", *map(str, runs), "--out", str(runs[0])]) == 2
    assert main(["crossplay", str(runs[0])]) == 2
