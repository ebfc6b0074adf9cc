"""Runs that start a Ray of their own. `test_ray.py` runs this."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from namespaces import assert_isolated, attempts_to_reach_out, other_processes, wait_until
from processes import Command
from tiny_runs import POPULATION, SOLO, config_file, events, latest, metrics

from covey.experiments import resume
from covey.experiments.cli import main

# Each training copy leaves its process's number, and the home folder that it sees.
MARKED = """
import os, pathlib, time
import gymnasium as gym

class Marked(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 1:
            pathlib.Path(__file__).with_name(f"pid-{os.getpid()}").write_text(os.environ["HOME"])
        time.sleep(0.01)
        return super().step(action)
"""


@pytest.fixture(autouse=True)
def nothing_is_left_or_reaches_out():
    assert_isolated()
    handler = signal.getsignal(signal.SIGTERM)
    yield
    assert other_processes() == []
    assert attempts_to_reach_out() == 0
    assert [path.name for path in Path.home().iterdir()] == ["ray_bootstrap_config.yaml"]
    assert signal.getsignal(signal.SIGTERM) == handler


def test_dead_actors_are_restarted_and_a_killed_learner_resumes(tmp_path):
    (tmp_path / "marked.py").write_text(MARKED)
    own = {"env": f"{tmp_path / 'marked.py'}:Marked", "actors": 1, "steps": 10**6, "ray.chunk": 10}
    own |= {"replay.prioritized": True, "eval.every": 10**6}
    own["population.transfer.evaluate_first"] = False  # so that the actor alone steps the environment
    folder, file = tmp_path / "run", config_file(POPULATION, tmp_path / "run.yaml", **own)
    with Command("train", file, f"out={folder}") as learner:

        def until(condition):
            wait_until(lambda: condition() or not learner.process.is_alive())
            assert learner.process.is_alive(), learner.output.read()

        try:
            until(lambda: len(metrics(folder)) > 3)
            tried_out = f"pid-{learner.process.pid}"  # before the run began
            (mark,) = (mark for mark in tmp_path.glob("pid-*") if mark.name != tried_out)
            assert mark.read_text() == os.environ["HOME"]
            (raylet,) = (process for process in other_processes() if process.name() == "raylet")
            home = Path(raylet.environ()["HOME"])
            assert home != Path.home() and (home / "ray_bootstrap_config.yaml").read_text() == "{}"
            listening = {socket.laddr.ip for socket in psutil.net_connections() if socket.status == "LISTEN"}
            assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
            os.kill(int(mark.name.removeprefix("pid-")), signal.SIGKILL)
            until(lambda: events(folder, "actor_restarted"))
            until(lambda: metrics(folder)[-1]["step"] > events(folder, "actor_restarted")[0]["step"] + 100)
        finally:
            learner.process.kill()
    wait_until(lambda: not other_processes())
    assert not home.exists()

    saved = latest(folder)["policies"]["step"]
    kept = [row for row in metrics(folder) if row["step"] <= saved]
    result = resume(folder, steps=saved + 100, quiet=True)
    assert metrics(folder)[: len(kept)] == kept
    assert result.actor_steps == [result.steps] == [saved + 100]
    assert result.updates == 3 * ((result.steps - 40) // 4) and min(result.member_steps) > 0
    assert metrics(folder)[-1]["eval/stochastic_return"] != metrics(folder)[-1]["eval/return"]
    assert list(Path("/dev/shm").glob("covey-*")) == []


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_an_address_where_nothing_answers_is_refused(tmp_path, capfd, command):
    file, out = config_file(SOLO, tmp_path / "run.yaml"), tmp_path / "out"
    (tmp_path / "study.yaml").write_text(f"base: {file}")
    words = {"train": [file, "actors=1", "ray.address=127.0.0.1:6379"]}
    words["sweep"] = [str(tmp_path / "study.yaml"), "--ray", "127.0.0.1:6379"]
    assert main([command, *words[command], f"out={out}"]) == 2
    assert "no Ray cluster answers at 127.0.0.1:6379 (Connection refused)" in capfd.readouterr().err
    assert not out.exists()
