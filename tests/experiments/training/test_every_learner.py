"""Every algorithm on every probe that it can take: a few updates, an exact resume, `load` and `export`."""

import numpy as np
import probes
import pytest
import torch
from pettingzoo import ParallelEnv
from tiny_runs import PROBES, Rows, assert_same, changed, events, latest, metrics, run

from covey.envs.errors import InputError
from covey.envs.spaces.codec import TeamCodec
from covey.envs.spaces.spec import Spec
from covey.experiments import load, resume
from covey.experiments.policies.export import export
from covey.experiments.policies.stored import read_policies
from covey.experiments.storage.checkpoints import Checkpoints
from covey.marl.settings import ALGORITHMS

# The probes raise on an action that is masked, out of bounds, or of an agent that is absent.
DISCRETE, BOX, MIXED = ["mask_in_info", "relay"], ["lopsided"], ["mixed"]
TAKES = {
    **dict.fromkeys(["sac", "maac", "masac", "maddpg", "a2c", "ppo", "mappo"], DISCRETE + BOX + MIXED),
    **dict.fromkeys(["dqn", "pal", "c51", "iqn", "rainbow", "r2d2", "vdn", "qmix"], DISCRETE),
    **dict.fromkeys(["ddpg", "td3"], BOX),
}
ON_POLICY, RECURRENT = {"a2c", "ppo", "mappo"}, {"r2d2"}
PAIRS = [(algo, probe) for algo in ALGORITHMS for probe in DISCRETE + BOX + MIXED]
OFF_POLICY = [algo for algo in ALGORITHMS if algo not in ON_POLICY]


def tiny(algo, probe=None):
    learner = {"hidden": 8, "batch_size": 12 if algo == "a2c" else 8}
    learner |= {"rollout": 6} if algo in ON_POLICY else {"updates_per_step": 0.1}
    learner |= {"sequence": 4, "burn_in": 2} if algo in RECURRENT else {}
    return {
        **{"env": f"{PROBES}:{probe or TAKES[algo][-1]}", "algo": algo, "steps": 120, "num_envs": 2},
        **{"workers": 0, "report": False, "learner": learner, "replay": {"capacity": 100, "start": 40}},
        **{"eval": {"every": 60, "episodes": 1, "final_episodes": 1}, "log": {"every": 20}},
    }


def resumes_exactly(settings, folder):
    """Stopped in mid-episode, and extended. Returns the unbroken run."""
    whole = run(settings, folder / "whole")
    run(settings, folder / "parts", steps=86)
    resume(folder / "parts", steps=120, quiet=True)
    assert_same(whole.dir, folder / "parts")
    losses = [value for key, value in metrics(whole.dir)[-1].items() if key.startswith("learner/")]
    assert whole.updates >= 4 and losses and np.isfinite(losses).all()
    return whole


@pytest.mark.parametrize(("algo", "probe"), [pair for pair in PAIRS if pair[1] in TAKES[pair[0]]])
def test_it_trains_resumes_exactly_and_loads(algo, probe, tmp_path):
    result = resumes_exactly(tiny(algo, probe), tmp_path)
    policy = load(result.dir, "latest")
    assert len({probes.accuracy(getattr(probes, probe)(), policy, episodes=2) for _ in range(2)}) == 1


@pytest.mark.parametrize(("algo", "probe"), [pair for pair in PAIRS if pair[1] not in TAKES[pair[0]]])
def test_actions_that_it_cannot_take_are_refused(algo, probe, tmp_path):
    with pytest.raises(InputError, match=r"(?i)(box|discrete).*algo="):
        run(tiny(algo, probe), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_its_export_acts_as_the_loaded_policy_does(algo, tmp_path):
    probe = "mask_in_info" if algo in RECURRENT | {"dqn", "rainbow"} else TAKES[algo][-1]
    assert_export_acts_as_loaded(run(tiny(algo, probe), tmp_path / "run", steps=70).dir, probe, tmp_path)


def assert_export_acts_as_loaded(folder, probe, tmp_path):
    env = getattr(probes, probe)()
    spec, policy = Spec.from_json(read_policies(folder, "latest")["spec"]), load(folder, "latest")
    described = export(folder, tmp_path / "policy.pt2", "latest", None, masks=bool(spec.choices))
    program, team = torch.export.load(tmp_path / "policy.pt2").module(), isinstance(env, ParallelEnv)
    memory = [torch.zeros(1, *described["memory"])] if described["memory"] else []
    observations, infos = env.reset(seed=0)
    for _ in range(3):
        observations = {agent: observations[agent] for agent in env.agents} if team else observations
        obs, _, mask = map(torch.tensor, TeamCodec(spec).encode(observations, infos))
        seen = {a.name: obs[None, i, : a.obs_size] for i, a in enumerate(spec.agents)}
        legal = {a.name: mask[None, i, : a.choices] for i, a in enumerate(spec.agents) if a.choices}
        seen, *legal = [x if team else x[spec.agents[0].name] for x in (seen, legal) if x]
        found, wanted = program(seen, *memory, *legal), policy.act(observations, infos)
        found, *memory = found if memory else [found]
        for agent in spec.agents:
            if not team or agent.id in wanted:
                pair = (found[agent.name], wanted[agent.id]) if team else (found, wanted)
                np.testing.assert_allclose(pair[0][0].numpy(), pair[1], atol=1e-5)
        observations, *_, infos = env.step(wanted)


@pytest.mark.parametrize("algo", OFF_POLICY)
def test_it_takes_priorities_a_bonus_and_a_distilling_population(algo, tmp_path):
    extras = {"replay.prioritized": True, "learner.bonus": 0.1}
    if algo not in RECURRENT:
        lessons = {"every": 30, "epochs": 1, "batches": 2, "batch_size": 8}
        extras["population"] = {"members": [{}, {"hidden": 4, "gamma": 0.5}, {}], "transfer": lessons}
    result = resumes_exactly(changed(tiny(algo), **extras), tmp_path)
    assert bool(events(result.dir, "transfer")) == (algo not in RECURRENT)


@pytest.mark.parametrize("algo", ["sac", "maac", "masac", "td3", "ddpg", "maddpg", "qmix", "a2c", "mappo"])
def test_with_an_lstm_it_resumes_exactly_and_its_export_remembers_as_it_does(algo, tmp_path):
    memory = {"learner.lstm": True, "learner.sequence": 3}
    if algo not in ON_POLICY:
        memory |= {"learner.burn_in": 2, "replay.prioritized": True}
    folder = resumes_exactly(changed(tiny(algo), **memory), tmp_path).dir
    if algo in ("ddpg", "mappo"):
        assert_export_acts_as_loaded(folder, TAKES[algo][-1], tmp_path)


@pytest.mark.parametrize(
    "more", [{}, {"learner.lstm": True}, {"replay.prioritized": True, "population.size": 2}]
)
def test_lambda_returns_resume_exactly(more, tmp_path):
    resumes_exactly(
        changed(tiny("qmix"), **{"learner.td_lambda": 0.5, "learner.sequence": 3}, **more), tmp_path
    )


@pytest.mark.parametrize("algo", ["sac", "dqn", "maddpg"])
def test_the_bonus_reaches_the_learner_and_no_stored_reward_or_reported_return(algo, tmp_path):
    """Whatever is done, CartPole pays 1 for each of its first 5 steps."""
    task = changed(tiny(algo), env="CartPole-v1", wrappers={"time_limit": 5})
    plain, curious = (run(task, tmp_path / str(bonus), learner={"bonus": bonus}) for bonus in (0, 1))
    rows, tables = metrics(curious.dir), {"states": Rows(), "transitions": Rows()}
    Checkpoints(curious.dir).load("latest", tables)
    assert rows[-1]["learner/critic_loss"] != metrics(plain.dir)[-1]["learner/critic_loss"]
    assert set(tables["transitions"].whole()["reward"].flat) == {1}
    assert {curious.return_mean, rows[-1]["eval/return"], *(row["train/return"] for row in rows)} == {5}


@pytest.mark.parametrize("algo", ["sac", "dqn", "r2d2", "td3"])
def test_a_runs_errors_become_its_priorities(algo, tmp_path):
    result = run(tiny(algo), tmp_path / "run", replay={"prioritized": True})
    assert len(set(latest(result.dir)["training"]["loop"]["buffer"]["priorities"])) > 10


@pytest.mark.parametrize("method", ["copy", "mutual", "extra_updates"])
@pytest.mark.parametrize("algo", ["rainbow", "qmix", "td3", "maddpg"])
def test_it_takes_the_other_transfers(algo, method, tmp_path):
    transfer = {"method": method, "every": 30, "epochs": 1, "batches": 2, "batch_size": 8}
    result = run(tiny(algo), tmp_path / "run", population={"size": 2, "transfer": transfer})
    assert bool(events(result.dir, "transfer")) == (method != "mutual")
    assert not events(result.dir, "diverged")


@pytest.mark.parametrize("algo", sorted(ON_POLICY | RECURRENT))
def test_it_forms_a_population_whose_members_teach_each_other(algo, tmp_path):
    transfer = {"every": 30, "epochs": 1, "batches": 2, "batch_size": 8}
    result = run(tiny(algo), tmp_path / "run", population={"size": 2, "transfer": transfer})
    assert result.transfer_updates == 2 * len(events(result.dir, "transfer")) == 4
    assert not events(result.dir, "diverged")
