"""`covey fork`, `covey distill`, and a finished run as the teacher of a new one."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from tiny_runs import POPULATION, PROBES, SOLO, assert_same, changed, contents, events, latest, metrics, run

from covey.envs.errors import InputError
from covey.experiments import load, results, resume
from covey.experiments.cli import main
from covey.experiments.config.reading import write_settings

pytestmark = pytest.mark.slow


def covey(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return run(POPULATION, tmp_path_factory.mktemp("fork") / "parent", steps=120).dir


def test_a_fork_without_a_change_equals_its_parent_which_is_only_read(parent, tmp_path):
    before = contents(parent)
    assert covey("fork", parent, f"out={tmp_path / 'same'}") == 0
    assert_same(tmp_path / "same", parent)
    assert covey("fork", parent, "steps=200", f"out={tmp_path / 'longer'}") == 0
    assert contents(parent) == before
    assert_same(
        tmp_path / "longer", resume(shutil.copytree(parent, tmp_path / "resumed"), steps=200, quiet=True).dir
    )


def test_a_fork_has_its_own_settings_from_its_first_step_on_and_resumes(parent, tmp_path):
    changes = ["learner.lr=0", "learner.updates_per_step=0.5", "population.transfer.every=1000"]
    assert covey("fork", parent, "steps=200", f"out={tmp_path / 'fork'}", *changes) == 0
    then, now = (
        latest(folder)["training"]["population"]["members"] for folder in (parent, tmp_path / "fork")
    )
    name = "policy.network.weights"
    frozen = [
        np.array_equal(old["tensors"][name], new["tensors"][name]) for old, new in zip(then, now, strict=True)
    ]
    assert frozen == [True, False, True]  # the second has a rate of its own
    assert metrics(tmp_path / "fork")[-1]["updates"] == 3 * (80 * 0.25 + 80 * 0.5)
    assert events(tmp_path / "fork", "transfer") == events(parent, "transfer")

    assert covey("fork", parent, "steps=160", f"out={tmp_path / 'parts'}", *changes) == 0
    assert_same(resume(tmp_path / "parts", steps=200, quiet=True).dir, tmp_path / "fork")


def test_a_fork_that_was_killed_before_its_first_checkpoint_starts_from_its_parent_again(parent, tmp_path):
    assert covey("fork", parent, f"out={tmp_path}") == 0
    shutil.rmtree(tmp_path / "checkpoints")
    (tmp_path / "result.json").unlink()
    assert_same(resume(tmp_path, quiet=True).dir, parent)


def test_a_fork_with_another_seed_draws_other_batches(parent, tmp_path):
    for seed in (0, 1):
        assert covey("fork", parent, "steps=140", f"seed={seed}", f"out={tmp_path / str(seed)}") == 0
    assert len({metrics(tmp_path / seed)[-1]["learner/critic_loss"] for seed in "01"}) == 2


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("learner.depth=3", "learner.depth: a fork cannot change this from 2 to 3"),
        ("population.size=2", "population.size: a fork cannot change this from 3 to 2"),
        ("replay.capacity=999", "replay.capacity: a fork cannot"),
        ("steps=50", "it starts at step 120"),
        ("fork_from=nowhere", "fork_from: .*no such folder"),
    ],
)
def test_a_fork_that_cannot_take_over_the_state_is_refused_and_leaves_no_folder(
    word, message, parent, tmp_path, capsys
):
    assert covey("fork", parent, word, f"out={tmp_path / 'fork'}") == 2
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "fork").exists()


def test_a_studys_variants_share_a_trunk_and_differ_only_after_it(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("covey.experiments.reports.study_report.write_study_report", lambda *_: NO_REPORT)
    variants = {"same": None, "frozen": {"learner.lr": 0}, "unforked": {"fork_from": None}}
    study = {
        "base": changed(SOLO, steps=120),
        "variants": variants,
        "fork_at": 80,
        "out": str(tmp_path / "out"),
    }
    (file := tmp_path / "study.yaml").write_text(write_settings(study))
    assert covey("sweep", file, "--workers", 1) == 0
    same, frozen, unforked = (tmp_path / "out/Pendulum-v1" / name / "seed-0" for name in variants)
    losses = [
        [row.get("learner/critic_loss") for row in metrics(folder)] for folder in (same, frozen, unforked)
    ]
    assert losses[0] == losses[2] and losses[0][:4] == losses[1][:4] and losses[0][4] != losses[1][4]
    assert metrics(same)[0] == metrics(frozen)[0] != metrics(unforked)[0]  # by their clocks
    assert len(results(tmp_path / "out").runs) == 3

    assert covey("sweep", file, "fork_at=60") == 2
    assert "fork_at: was 80, is now 60" in capsys.readouterr().err
    file.write_text(write_settings(study | {"variants": {"wide": {"learner.hidden": 9}}}))
    assert covey("sweep", file) == 2
    assert "learner.hidden: a fork cannot change" in capsys.readouterr().err


NO_REPORT = SimpleNamespace(lines=[], file="")
QUIZ = {"env": f"{PROBES}:mixed", "algo": "maac", "num_envs": 4, "workers": 0, "report": False}
QUIZ |= {"replay": {"start": 100}, "eval": {"episodes": 2, "final_episodes": 10}}
QUIZ["learner"] = {"hidden": 48, "gamma": 0.5, "lr": 0.01, "batch_size": 32, "updates_per_step": 0.25}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return run(QUIZ, tmp_path_factory.mktemp("distill") / "teacher", steps=900)


def weights(folder):
    return latest(folder)["policies"]["members"][0]["tensors"]["network.weights"].size


@pytest.mark.parametrize("replay", [False, True])
def test_a_team_with_a_tenth_of_the_weights_plays_as_well_as_its_teacher(teacher, replay, tmp_path):
    words = (
        "steps=1200",
        "learner.lr=0.02",
        "learner.batch_size=32",
        "report=false",
        f"teachers.replay={replay}",
    )
    assert covey("distill", teacher.dir, *words, f"out={tmp_path}") == 0
    assert 0.07 * weights(teacher.dir) < weights(tmp_path) <= 0.1 * weights(teacher.dir)
    assert json.loads((tmp_path / "result.json").read_text())["return_mean"] > 0.95 * teacher.return_mean > 6


def test_a_teacher_makes_a_new_run_good_before_its_rewards_could(teacher, tmp_path):
    changes = {"steps": 260, "learner.hidden": 16, "learner.critic_lr": 0, "teachers.weight": 10}
    guided = run(QUIZ, tmp_path / "guided", **changes, **{"teachers.runs": str(teacher.dir)})
    assert guided.return_mean > 6 > run(QUIZ, tmp_path / "alone", **changes).return_mean


@pytest.mark.parametrize("algo", ["dqn", "a2c"])
def test_several_teachers_teach_a_student_that_resumes_without_them(algo, tmp_path):
    settings = {"env": "CartPole-v1", "algo": algo, "steps": 8, "report": False, "num_envs": 2, "workers": 0}
    settings |= {"learner": {"hidden": 16}, "eval": {"episodes": 1, "final_episodes": 1}}
    teachers = [run(settings, tmp_path / f"seed={seed}", seed=seed).dir for seed in range(2)]
    for name, steps in ("whole", 80), ("parts", 40):
        words = f"steps={steps}", "report=false", "log.every=20", "learner.hidden=8", f"out={tmp_path / name}"
        assert covey("distill", *teachers, *words) == 0
    assert yaml.safe_load((tmp_path / "whole/config.yaml").read_text())["teachers"]["runs"] == list(
        map(str, teachers)
    )
    for folder in teachers:
        shutil.rmtree(folder)
    assert_same(resume(tmp_path / "parts", steps=80, quiet=True).dir, tmp_path / "whole")
    assert metrics(tmp_path / "whole")[-1]["learner/kl"] < metrics(tmp_path / "whole")[0]["learner/kl"]
    assert load(tmp_path / "whole").act(np.zeros(4, "f4")) in (0, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Pendulum-v1", "algo": "sac"}, "does not fit"),
        ({"algo": "maddpg"}, "give an algo of its family"),
        ({"learner.lstm": True}, "not available with learner.lstm"),
        ({"teachers.replay": True}, "give teachers.only=true"),
        ({"teachers.runs": ["nowhere"]}, "teachers.runs: .*no such folder"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_and_leaves_no_folder(changes, message, teacher, tmp_path):
    with pytest.raises(InputError, match=message):
        run(QUIZ, tmp_path / "run", **{"teachers.runs": [str(teacher.dir)]} | changes)
    assert not (tmp_path / "run").exists()
