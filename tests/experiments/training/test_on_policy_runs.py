"""Whole runs of `a2c`, `ppo` and `mappo`: what they learn with their defaults, and what is refused."""

import probes
import pytest
from tiny_runs import PROBES, run

from covey.envs.errors import InputError
from covey.experiments import load
from covey.experiments.config.reading import parse_overrides
from covey.experiments.config.resolving import resolve
from covey.experiments.config.schema import make_config

QUICK = {
    "workers": 0,
    "report": False,
    "replay": {"start": 200},
    "eval": {"episodes": 1, "final_episodes": 1},
}


@pytest.mark.parametrize(("algo", "probe"), [("mappo", "mixed"), ("ppo", "relay")])
def test_every_agent_learns_its_right_action(algo, probe, tmp_path):
    result = run(QUICK, tmp_path / "run", env=f"{PROBES}:{probe}", algo=algo, steps=5000)
    assert probes.accuracy(getattr(probes, probe)(), load(result.dir, "latest"), episodes=5) == 1


def test_truncation_bootstraps_and_termination_does_not(tmp_path):
    settings = QUICK | {"env": f"{PROBES}:TimeLimit", "algo": "ppo", "learner": {"rollout": 16, "epochs": 4}}
    result = run(settings, tmp_path / "run", steps=4000)
    assert probes.accuracy(probes.TimeLimit(), load(result.dir, "latest"), episodes=1) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=ppo replay.prioritized=true", "replay.prioritized: .*on-policy"),
        ("algo=ppo replay.n_step=3", "replay.n_step: 3.*learner.gae_lambda"),
        ("algo=ppo replay.capacity=100 learner.rollout=10 num_envs=5", "replay.capacity: 100.*at least 110"),
        ("algo=ppo learner.rollout=1 num_envs=1", "learner.rollout: 1.*longer"),
        ("algo=ppo learner.critic=central", "give algo=mappo"),
        ("algo=a2c learner.epochs=4", "give algo=ppo or mappo"),
        ("algo=a2c learner.batch_size=16", "give at least 64"),
        ("algo=ppo learner.bonus=0.1", "algo=ppo has no such setting"),
        ("algo=ppo population.transfer.method=extra_updates", "extra_updates .*on-policy"),
    ],
)
def test_settings_that_make_no_sense_on_policy_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        resolve(make_config(None, parse_overrides(["env=CartPole-v1", *words.split()])))
