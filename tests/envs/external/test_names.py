import subprocess
import sys

import pytest
import quirks
from pettingzoo import AECEnv

from covey.envs import make_vec
from covey.envs.errors import InputError

FACTORY = """
import gymnasium
def make(steps=9):
    return gymnasium.make("CartPole-v1", max_episode_steps=steps)
"""


@pytest.mark.parametrize(
    ("name", "first_agent"),
    [
        ("multi_speaker_listener", "rover_0"),
        ("fullobs_collect_treasure", "collector_0"),
        ("simple_speaker_listener", "speaker_0"),
        ("mpe/simple_tag_v4", "adversary_0"),
        ("mpe2.simple_push_v3:env", "adversary_0"),
        ("CartPole", "agent_0"),
        ("probes:relay", "early"),
    ],
)
def test_other_names_find_their_task(name, first_agent):
    with make_vec(name) as envs:
        assert envs.spec.agents[0].name == first_agent and envs.reset().alive[0, 0]


def test_a_class_of_the_users_is_not_taken_for_gymnasiums_id_of_that_name(monkeypatch):
    monkeypatch.setattr(quirks, "CartPole", quirks.Counter, raising=False)
    assert make_vec("quirks:CartPole").spec.obs_size == 2


@pytest.mark.parametrize("name", ["my_poles.py:make", "my_poles:make"])
def test_a_factory_is_found_in_the_current_folder_by_workers_too(name, tmp_path, monkeypatch):
    (tmp_path / "my_poles.py").write_text(FACTORY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with make_vec(name, env_args={"steps": 2}, workers=1) as envs:
        assert quirks.play(envs, 2)[-1].truncated.all()


@pytest.mark.parametrize(
    ("env", "env_args", "message"),
    [
        ("rovertower", {}, "did you mean rover_tower"),
        ("cartpole-v1", {}, "did you mean CartPole-v1"),
        ("Pendulm-v1", {}, "did you mean Pendulum-v1"),
        ("mpe/simple_spread-v3", {}, "did you mean mpe/simple_spread-v4"),
        ("Hopper-v3", {}, "use Hopper-v5"),
        ("probes:rely", {}, "did you mean relay"),
        ("mpe2.simple_psh_v3:env", {}, "there is no module .*did you mean mpe2.simple_push_v3"),
        ("nowhere:make", {}, "there is no module nowhere, installed or in the current folder"),
        ("nowhere.py:make", {}, "there is no file"),
        (AECEnv, {}, "no `possible_agents`"),
        (quirks.Counter(), {}, "pass the function that makes it"),
        (lambda env=quirks.Counter(): env, {}, "same object twice"),  # noqa: B008
        (lambda: None, {}, "return a Gymnasium Env or a PettingZoo ParallelEnv"),
        (lambda: 1 / 0, {}, r"ZeroDivisionError.*test_names\.py, line"),
        ("treasure", {"bank": 3}, r"env_args\.bank: .*did you mean banks"),
        ("treasure", {"banks": 0}, r"env_args\.banks: 0 must be"),
        ("Pendulum-v1", {"gravity": 3}, r"env_args\.gravity: .*it takes render_mode, g"),
        ("simple_spread", {"max_cycle": 3}, r"env_args\.max_cycle: .*did you mean max_cycles"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_way_out(env, env_args, message):
    with pytest.raises(InputError, match=message):
        make_vec(env, 2, env_args=env_args)


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("rware-tiny-2ag-v9", "rware", "rware"),
        ("DM-cartpole-swingup", "dm_control", r"shimmy\[dm-control\]"),
        ("mamujoco/HalfCheetah-2x3", "gymnasium_robotics", "gymnasium-robotics"),
    ],
)
def test_a_missing_package_is_named_with_its_install_command(name, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install '{package}'"):
        make_vec(name)


def test_imports_wait_until_they_are_needed_and_leave_no_variable_behind():
    program = """
import os, sys, covey.envs.errors
before = dict(os.environ)
print("numpy" in sys.modules)
from covey.envs.check import findings
from covey.envs import make
make.builtin_names(), make.make_vec("CartPole-v1").reset()
print("numba" in sys.modules, "torch" in sys.modules, os.environ == before)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\nFalse False True\n"
