"""Runs that meet a team of another size, and runs of large teams."""

import json
import os
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import probes
import pytest
from gymnasium import spaces
from sized_teams import team_of
from tiny_runs import assert_same, changed, latest, metrics, run

from covey.envs.errors import InputError
from covey.envs.make import make_vec
from covey.envs.spaces.spec import Spec
from covey.experiments import load, resume
from covey.experiments.cli import main
from covey.experiments.config.defaults import completed
from covey.experiments.config.memory import PROGRAM_BYTES, estimate
from covey.experiments.config.schema import make_config
from covey.experiments.policies.trained import TrainedPolicy
from covey.marl.nn.likelihood import LikelihoodPolicy
from covey.marl.rng import Rng
from covey.marl.settings.on_policy import OnPolicySettings

QUIZ = {
    "env": "sized_teams:team_of",
    "env_args": {"size": 3, "guides": 2},
    "algo": "maac",
    "steps": 600,
    "num_envs": 4,
    "workers": 0,
    "report": False,
    "learner": {"agent_ids": False, "hidden": 16, "batch_size": 32, "lr": 1e-2, "gamma": 0.5},
    "replay": {"start": 100, "capacity": 1000},
    "eval": {"episodes": 2, "final_episodes": 2, "copies": 2},
}
ON_POLICY = changed(QUIZ, algo="mappo", learner={"critic": "uniform", "rollout": 16, "epochs": 4})
BRIEF = {"steps": 8, "replay": {"start": 4, "capacity": 2000}}
FIVE = {"size": 5, "guides": 3}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    run(
        QUIZ, folder, learner={"updates_per_step": 0.5}, **{"eval.env_args": FIVE, "eval.objective": "role/a"}
    )
    return folder


def accuracy(policy, **team):
    return probes.accuracy(team_of(**team), policy, episodes=3)


def test_evaluations_during_a_run_play_the_larger_team(trained):
    row = [row for row in metrics(trained) if "eval/return" in row][-1]
    assert (row["eval/agent/a_4"], row["eval/agent/guide_2"], row["eval/return"]) == (8, 8, 8)


@pytest.mark.parametrize(("size", "guides"), [(1, 1), (4, 1), (7, 2)])
def test_covey_eval_plays_more_and_fewer_agents(trained, size, guides, capsys):
    assert main(["eval", str(trained), "--json", f"env_args={{size: {size}, guides: {guides}}}"]) == 0
    assert json.loads(capsys.readouterr().out)["role_returns"] == {"guide": 8, "a": 8}


def test_a_loaded_policy_takes_new_agents_of_the_roles_that_it_knows(trained):
    policy = load(trained)
    assert [accuracy(policy, size=11, guides=1), accuracy(policy, size=1, guides=4)] == [1, 1]
    assert accuracy(pickle.loads(pickle.dumps(policy)), **FIVE) == 1
    with pytest.raises(InputError, match="unknown agent 'pilot_0'"):
        policy.act({"pilot_0": probes.one_hot(0)})


def untrained(spec, **settings):
    policy = LikelihoodPolicy(spec, OnPolicySettings(share_weights=True, agent_ids=False, **settings))
    for network in policy.modules():
        if hasattr(network, "initialise"):
            network.initialise(0, Rng(0).generator)
    return TrainedPolicy(spec, policy)


def test_each_agent_keeps_its_own_memory_while_others_come_and_go():
    spec = Spec.plain([3, 3], [0, 0], [2, 2])
    together = untrained(spec, lstm=True, hidden=8)
    alone = {index: untrained(spec, lstm=True, hidden=8) for index in (0, 1, 5, 7, 9, 3)}
    rng = np.random.default_rng(0)
    for present in ([0, 1], [0, 1, 5], [0, 5, 7, 9], [0, 7, 9], [0, 3, 9], [3, 9]):
        seen = {index: rng.normal(size=3) for index in present}
        actions = together.act({f"agent_{index}": obs for index, obs in seen.items()})
        for index, obs in seen.items():
            expected = alone[index].act({"agent_0": obs})["agent_0"]
            np.testing.assert_allclose(actions[f"agent_{index}"], expected, rtol=1e-4, atol=1e-8)


def test_a_team_in_a_tuple_may_be_of_any_length():
    both = spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,))
    policy = untrained(Spec.of({0: both, 1: both}, "tuple"))
    seen = np.random.default_rng(0).normal(size=(5, 3))
    one_by_one = [policy.act((obs,))[0] for obs in seen]
    np.testing.assert_allclose(policy.act(tuple(seen)), one_by_one, rtol=1e-4)


def test_init_from_gives_each_new_agent_the_weights_and_statistics_of_its_role(trained, tmp_path):
    settings = QUIZ | {"learner": {"hidden": 16}}  # that it has no ids comes from the old run
    run(settings, tmp_path / "run", env_args=FIVE, init_from=str(trained), steps=4)
    assert accuracy(load(tmp_path / "run"), **FIVE) == 1
    old, new = (latest(folder)["training"] for folder in (trained, tmp_path / "run"))
    then, now = (state["population"]["members"][0]["tensors"] for state in (old, new))
    roles = [0, 0, 0, 2, 2, 2, 2, 2]
    for name in ("critic.sender.weights", "critic.key.weights", "critic.head.weights"):
        np.testing.assert_array_equal(now[name], then[name])
        np.testing.assert_array_equal(now[f"target_{name}"], then[name])
    np.testing.assert_array_equal(now["log_temperature"], then["log_temperature"][roles])
    for name in ("observations", "rewards"):
        np.testing.assert_array_equal(new["loop"][name]["mean"], old["loop"][name]["mean"][roles])


@pytest.mark.parametrize(
    "settings",
    [
        ON_POLICY,
        changed(QUIZ, algo="masac", learner={"critic": "uniform", "updates_per_step": 0.25}),
        changed(QUIZ, algo="maddpg", learner={"critic": "uniform", "updates_per_step": 0.25}),
        changed(QUIZ, learner={"neighbours": 2, "updates_per_step": 0.25}),
        changed(QUIZ, learner={"neighbours": 2, "position": [0, 1], "updates_per_step": 0.25}),
    ],
    ids=["mappo", "masac", "maddpg", "sample", "nearest"],
)
def test_a_linear_critic_learns_resumes_exactly_and_goes_on_with_more_agents(settings, tmp_path):
    settings = changed(settings, steps=400, eval={"every": 200}, log={"every": 200})
    run(settings, tmp_path / "whole")
    assert accuracy(load(tmp_path / "whole", "latest"), **FIVE) == 1
    run(settings, tmp_path / "halves", steps=200)
    resume(tmp_path / "halves", steps=400, quiet=True)
    assert_same(tmp_path / "whole", tmp_path / "halves", but=("/events", "/result", "/latest/training/judge"))
    more = {"env_args": FIVE, "init_from": str(tmp_path / "whole"), "steps": 96, "replay.start": 32}
    assert run(settings, tmp_path / "more", **more).return_mean == 8


@pytest.mark.parametrize(
    ("learner", "named"),
    [
        ({"agent_ids": True}, "one-hot .* learner.agent_ids=false"),
        ({"agent_ids": True, "share_weights": False}, "learner.share_weights=true learner.agent_ids=false"),
    ],
)
def test_a_run_with_ids_says_which_size_differs_and_names_the_key(learner, named, tmp_path, capsys):
    settings = changed(QUIZ, learner=learner, **BRIEF)
    run(settings, tmp_path / "run")
    message = rf"8 agents \(guide: 3, a: 5\), and the run 5 agents \(guide: 2, a: 3\); .*{named}"
    with pytest.raises(InputError, match=f"init_from: .*{message}"):
        run(settings, tmp_path / "next", env_args=FIVE, init_from=str(tmp_path / "run"))
    with pytest.raises(InputError, match=f"eval.env_args: .*{message}"):
        run(settings, tmp_path / "next", **{"eval.env_args": FIVE})
    with pytest.raises(InputError, match=f"(?s)unknown agent 'a_3'.*has 5 agents.*{named}"):
        accuracy(load(tmp_path / "run"), size=4)
    assert main(["eval", str(tmp_path / "run"), "env_args.size=5"]) == 2
    assert "7 agents (guide: 2, a: 5)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "named"),
    [
        ("masac", "learner.critic=concat .* learner.critic=uniform"),
        ("mappo", "learner.critic=central .* learner.critic=uniform"),
        ("qmix", "learner.mixer=qmix .* algo=vdn"),
    ],
)
def test_a_critic_as_wide_as_the_team_is_named_and_its_policy_still_plays(algo, named, tmp_path):
    settings = changed(QUIZ, algo=algo, **BRIEF)
    run(settings, tmp_path / "run", **{"eval.env_args": FIVE})
    with pytest.raises(InputError, match=f"it has 8 agents, and the run 5; the input of {named}"):
        run(settings, tmp_path / "next", env_args=FIVE, init_from=str(tmp_path / "run"))


def test_a_team_that_lacks_a_role_or_has_its_roles_in_another_order_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match="at least one agent of the role guide"):
        run(QUIZ, tmp_path / "run", env_args={"guides": 0}, init_from=str(trained))
    roles = team_of(**FIVE).roles
    turned = lambda **_: probes.Quiz(dict(reversed(roles.items())))  # noqa: E731
    with pytest.raises(InputError, match=r"roles \['a', 'guide'\], and the run \['guide', 'a'\]"):
        run(QUIZ, tmp_path / "run", env=turned, init_from=str(trained))


def test_a_position_outside_the_observation_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"learner\.position: 3 is not in .* from 0 to 2"):
        run(QUIZ, tmp_path / "run", learner={"neighbours": 2, "position": [0, 3]})


@pytest.mark.parametrize("algo", ["mappo", "maac", "masac", "maddpg", "ppo", "qmix"])
def test_the_defaults_fit_two_armies_in_3_gb_and_no_part_grows_faster_than_the_team(algo):
    def needs(each, **settings):
        both = spaces.Box(0, 2, (13, 13, 5)), spaces.Discrete(21)
        spec = Spec.of({f"{side}_{i}": both for side in ("red", "blue") for i in range(each)})
        config = completed(make_config(None, {"env": "any", "algo": algo, **settings}), spec, compiled=False)
        return estimate(config, spec, [config.learner])

    small, large = needs(81), needs(162)
    assert PROGRAM_BYTES + sum(small.values()) < 3e9
    assert [key for key in small if large[key] > 2 * small[key]] == []


def test_a_magent2_id_names_a_module_and_says_what_to_install(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("magent2")]:
        monkeypatch.delitem(sys.modules, name)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [path for path in sys.path if not os.path.isdir(f"{path}/magent2")])
        with pytest.raises(InputError, match="pip install 'magent2'"):
            make_vec("magent2/battle_v4", 1, 0)
    (tmp_path / "battle_v4.py").write_text("from sized_teams import team_of as parallel_env\n")
    for name in ("magent2", "magent2.environments"):
        monkeypatch.setitem(
            sys.modules, name, SimpleNamespace(__name__=name, __path__=[str(tmp_path)], __spec__=None)
        )
    try:
        for name in ("magent2/battle_v4", "magent2/battle-v4", "magent2/battle"):
            with make_vec(name, 1, 0, env_args={"size": 4}) as envs:
                assert envs.spec.num_agents == 4
        with pytest.raises(InputError, match="MAgent2 has magent2/battle_v4"):
            make_vec("magent2/battle_v3", 1, 0)
    finally:
        sys.modules.pop("magent2.environments.battle_v4", None)
