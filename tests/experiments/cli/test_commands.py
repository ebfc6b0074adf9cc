"""The `covey` command as people type it."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import quirks
from tiny_runs import POPULATION, QUIRKS, SOLO, assert_same, config_file, run

from covey.experiments import cli
from covey.experiments.cli.commands import print_result
from covey.experiments.config.reading import read_settings
from covey.experiments.config.schema import PRESETS, make_config


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return str(run(POPULATION, tmp_path_factory.mktemp("trained"), steps=120).dir)


def test_help_lists_and_refusals_of_settings_need_no_torch():
    program = """
import sys
from covey.experiments.cli import main
for command in ([], *([name] for name in ("train", "resume", "eval", "check", "list", "maac", "cpo"))):
    try:
        main([*command, "--help"])
    except SystemExit as stop:
        assert stop.code == 0
assert main(["list"]) == 0
assert main(["train", "rover-tower", "learner.hiden=3"]) == 2
assert main(["cpo", "--env", "Hopper-v5", "--batch-size", "0"]) == 2
assert main(["maac", "simple_spread", "mine", "--tau", "7"]) == 2
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--n_rollout_threads" in done.stdout and "--cpo-distill-interval" in done.stdout


def test_list_names_every_preset_with_its_first_line_and_each_is_valid(capsys):
    assert cli.main(["list"]) == 0
    listed = capsys.readouterr().out
    for preset in PRESETS.glob("*.yaml"):
        first = preset.read_text().splitlines()[0]
        assert first.startswith("# ") and first[2:] in listed and f"  {preset.stem} " in listed
        assert make_config(preset.stem, {}).env
    assert "  maac " in listed and "  treasure " in listed


def test_train_numbers_its_folders_and_prints_only_the_result(capsys):
    file = config_file(SOLO, "tiny.yaml", env=f"{QUIRKS}:Chatty", steps=50)
    for number in (1, 2):
        assert cli.main(["train", file]) == 0
        printed = capsys.readouterr()
        assert printed.out.startswith(f"{Path('runs', f'tiny-{number}')}: return 91.00 ")
        assert "stepping" in printed.err and "stepping" not in printed.out
    stored = read_settings("runs/tiny-1/config.yaml")
    assert "auto" not in stored.values() and stored["learner"]["hidden"] == 8


def test_settings_as_people_type_them_give_the_same_run():
    text = Path(config_file(SOLO, "plain.yaml", steps=60)).read_text()
    typed = text.replace("algo: sac", "algo: SAC").replace("0.001", "1e-3").replace("150", "1_50")
    Path("typed.yaml").write_bytes(b"\xef\xbb\xbf" + typed.replace("\n", "\r\n").encode())
    assert cli.main(["train", "plain.yaml", "out=plain"]) == 0
    assert cli.main(["train", "typed.yaml", "steps=6e1", "device=CPU", "out=typed"]) == 0
    assert_same("plain", "typed")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("train", "name a preset"),
        ("train rover-towr", "did you mean rover-tower?"),
        ("train missing.yaml", "no such file"),
        ("train env=Pendulum-v1 learner.hiden=3", "did you mean learner.hidden?"),
        ("train env=Pendulm-v1", "did you mean Pendulum-v1?"),
        ("train env=Pendulum-v1 algo=sax", "did you mean sac?"),
        ("train env=Pendulum-v1 seed=1 seed=2", "seed: given twice"),
        ("train env=Pendulum-v1 learner.lr=0,001", "learner.lr"),
        ("train env=Pendulum-v1 learner.gamma=1.5", "learner.gamma: 1.5 is out of range"),
        ("train env=Pendulum-v1 env_args.gravity=1", "env_args.gravity"),
        ("train env=classic/tictactoe-v3 algo=r2d2", "take turns"),
        ("train env=Pendulum-v1 replay.capacity=1e13", "give a smaller replay.capacity"),
        ("train env=Pendulum-v1 learner.hidden=1e7", "give a smaller learner.hidden"),
        ("train env=Pendulum-v1 learner.batch_size=1e11", "give a smaller learner.batch_size"),
        ("train env=rover_tower num_envs=1e10 replay.capacity=4e10", "give a smaller"),
        ("train env=rover_tower eval.copies=1e11 eval.episodes=1e11", "give a smaller eval.copies"),
        ("train env=Pendulum-v1 device=cuda:99", "give device=cpu"),
        ("train env=Pendulum-v1 init_from=nowhere", "init_from"),
        ("train env=Pendulum-v1 population.size=2 population.selection.rule=nowhere:rule", "selection.rule"),
        ("train env=Pendulum-v1 population.score.role=pilot", "there is no role 'pilot'"),
        ("resume nowhere", "no such folder"),
        ("resume . seed=1", "cannot change"),
        ("eval . eval.episodes=5", "has --episodes N"),
        ("eval .", "not a covey run"),
    ],
)
def test_a_refusal_exits_2_with_the_way_out_and_leaves_no_folder(capsys, words, says):
    assert cli.main(words.split()) == 2
    printed = capsys.readouterr()
    assert says in printed.err and "Traceback" not in printed.err and printed.out == ""
    assert list(Path().iterdir()) == []


def test_eval_prints_one_json_object_that_depends_on_seed_and_member(trained, capsys):
    def score(*words):
        assert cli.main(["eval", trained, "--json", "--episodes", "4", *words]) == 0
        return json.loads(capsys.readouterr().out)

    first = score()
    assert first["episodes"] == 4 and first["return_ci"][0] < first["return_mean"] < first["return_ci"][1]
    assert score("--member", str(first["member"])) == first
    assert score("--seed", "1")["return_mean"] != first["return_mean"]
    assert score("--member", str((first["member"] + 1) % 3))["return_mean"] != first["return_mean"]
    assert score("--checkpoint", "LATEST")["step"] == 120


@pytest.mark.parametrize(
    ("words", "says"),
    [("--member 3", "from 0 to 2"), ("--episodes 0", "at least 1"), ("env=CartPole-v1", "other agents")],
)
def test_eval_refuses_what_the_run_does_not_have(trained, capsys, words, says):
    assert cli.main(["eval", trained, *words.split()]) == 2
    assert says in capsys.readouterr().err


def test_a_small_return_is_not_printed_as_zero(tmp_path, capsys):
    def tiny():
        return gym.wrappers.TransformReward(quirks.Counter(), lambda reward: 1e-6 * reward)

    print_result(run(SOLO, tmp_path, env=tiny, steps=2))
    assert "return 0.0000910 (95% interval 0.0000910 to 0.0000910)" in capsys.readouterr().out
