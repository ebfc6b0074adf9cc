"""The examples and the tutorial work as they are written."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import covey.envs
import covey.experiments
from covey.experiments.cli import main

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted(file.name for file in (ROOT / "examples").glob("*.py"))
# The arguments of each example, and something that it must print.
TRIALS = {
    "batched_simulator.py": (["128", "4"], r"return -\d"),
    "compare_methods.py": (["64", "1"], r"a2c.*ppo"),
    "early_stopping.py": (["64"], r"waited 0\nended at step 64: success rate 0.00, mean tilt 0.\d"),
    "composite_actions.py": (["64"], r"lamp \d is broken"),
    "export_policy.py": (["64"], r"loaded policy's return: (\S+)\n(.|\n)*exported policy's return: \1\n"),
    "extra_loss.py": (["64"], r"the prediction's error went from \d"),
    "gymnasium_env.py": (["64"], r"the cart went from"),
    "own_algorithm.py": (["96"], r"alone, the return is -\d+\nas a population that distils, it is -\d"),
    "own_critic.py": (["256"], r"with the graph critic, the return is -?\d"),
    "own_encoder.py": (["64"], r"it reaches \d+ of 100 goals"),
    "own_transfer.py": (["96"], r"KL from member"),
    "pettingzoo_team.py": (["64"], r"they end in cells"),
    "poker_league.py": (["128"], r"wins 0\.\d+ a hand from plain self-play\n.*from the league's mixture"),
    "population.py": (["96"], r"KL from the teacher"),
    "read_results.py": (["64", "1"], r"learner.lr=0.0001 +learner.lr=0.003(.|\n)*paper.report.html"),
    "step_by_hand.py": (["800"], r"random: .*\nscripted: 1\d\d"),
    "stop_and_resume.py": (["400"], r"interrupted\nresumed: (.*)\nunbroken: \1\n"),
}


@pytest.fixture
def small(tmp_path, monkeypatch):
    """Runs start learning at once and evaluate little, and commands run in this process."""
    train, run = covey.experiments.train, subprocess.run

    def small_train(*source, **settings):
        settings["report"] = False
        settings["eval"] = settings.get("eval", {}) | {"episodes": 1, "final_episodes": 2}
        settings["replay"] = settings.get("replay", {}) | {"start": 32}
        if "transfer" in settings.get("population", {}):
            settings["wrappers"] = {"time_limit": 5}
            settings["population"]["transfer"] |= {"every": 40, "epochs": 1, "batches": 2}
        return train(*source, **settings)

    def run_here(words, **options):
        if words[:3] != [sys.executable, "-m", "covey.experiments"]:
            return run(words, **options)
        assert main([str(word) for word in words[3:]]) == 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(covey.experiments, "train", small_train, raising=False)
    monkeypatch.setattr(subprocess, "run", run_here)


@pytest.fixture
def output_of(tmp_path, monkeypatch, capsys):
    """Runs an example as a program, in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, small, output_of):
    arguments, expected = TRIALS[name]
    assert re.search(expected, output_of(name, *arguments))


# Untrained, the first reaches about 10 goals, the second has a return near -45, and the others below -1,200.
@pytest.mark.parametrize(
    ("name", "steps", "score", "least"),
    [
        ("own_encoder.py", 15_000, r"reaches (\d+)", 70),
        ("own_critic.py", 80_000, r"return is (\S+)", 60),
        ("extra_loss.py", 5000, r"return is (\S+)", -500),
        ("own_algorithm.py", 5000, r"distils, it is (\S+)", -500),
    ],
)
def test_an_example_of_a_users_own_part_learns(name, steps, score, least, output_of):
    assert float(re.search(score, output_of(name, str(steps)))[1]) >= least


def test_every_example_is_in_the_manual():
    assert (
        sorted(re.findall(r"(?m)^\| `(\w+\.py)`", (ROOT / "docs/examples.md").read_text("utf-8"))) == EXAMPLES
    )


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"(?m)^::: (.*)", (ROOT / "docs/api.md").read_text("utf-8"))
    modules = (covey.envs, covey.experiments)
    assert {f"{module.__name__}.{name}" for module in modules for name in module.__all__} <= set(listed)


def test_the_tutorial_leads_from_an_environment_to_a_figure_and_a_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    page = re.sub(r"(steps[=: ]+\d\d)000", r"\g<1>0", page)  # a hundredth of each budget
    for name, text in re.findall(r'(?s)```\w+ title="(.*?)"\n(.*?)```', page):
        Path(name).write_text(text)
    little = ["replay.start=300", "learner.hidden=8", "eval.episodes=2", "eval.final_episodes=2"]
    more = {"train": little, "sweep": [*little, "seeds=2", "--workers", "1"]}
    for line in "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines():
        program, *words = shlex.split(line)
        if program == "python":
            runpy.run_path(words[0])
        else:
            assert main(words + more.get(words[0], [])) == 0, line
    assert "the team earned" in capsys.readouterr().out
    named = set(re.findall(r"`((?:runs/|first)[\w/.]+)`", page)) | {"robots.pt2"}
    assert len(named) > 4
    assert [name for name in named if not Path(name).exists()] == []
