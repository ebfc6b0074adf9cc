"""A run that is killed, interrupted, extended or damaged ends where an unbroken one does."""

import json
import shutil
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from processes import Command, is_gone, wait_until
from tiny_runs import (
    POPULATION,
    QUIRKS,
    SOLO,
    TEAM,
    assert_same,
    config_file,
    contents,
    events,
    latest,
    metrics,
    run,
)

from covey.envs.errors import InputError, RunError
from covey.experiments import cli, load, resume
from covey.experiments.storage.checkpoints import Checkpoints
from covey.experiments.training import evaluation
from covey.populations import transfer

SETTINGS = {"solo": SOLO, "population": POPULATION, "team": TEAM}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return {name: run(settings, folder / name).dir for name, settings in SETTINGS.items()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def stop_at(step, number=signal.SIGINT):
    return lambda row: row["step"] == step and signal.raise_signal(number)


def test_the_comparison_covers_learning_transfers_and_a_replay_that_has_wrapped(unbroken, out):
    everything = contents(unbroken["population"])
    assert len(events(unbroken["population"], "transfer")) == 4
    assert int(everything["/replay/transitions/start"]) > 0
    run(POPULATION, out, seed=1)
    other = contents(out)
    differing = {key.split("/")[1] for key in everything if everything[key] != other.get(key)}
    assert differing == {"latest", "replay", "best", "metrics", "events", "tensorboard", "result"}


def test_workers_do_not_change_the_bits(unbroken, out):
    run(POPULATION, out, workers=2)
    assert_same(out, unbroken["population"])


@pytest.mark.parametrize(
    ("name", "workers", "writes"), [("team", 0, [6, 23, 14, 31, 20]), ("population", 2, [44, 27])]
)
def test_kills_in_the_middle_of_writes_lose_nothing(unbroken, out, tmp_path, name, workers, writes):
    words = ["train", config_file(SETTINGS[name], tmp_path / "tiny.yaml", workers=workers), f"out={out}"]
    for write in writes:
        with Command(*words, dies_at=write) as command:
            assert command.status() == -signal.SIGKILL, command.output.read()
        words = ["resume", out]
    resume(out, workers=0, quiet=True)
    assert_same(out, unbroken[name])


@pytest.mark.parametrize(
    ("name", "workers", "number", "status"),
    [
        ("team", 0, signal.SIGKILL, -signal.SIGKILL),
        ("population", 2, signal.SIGKILL, -signal.SIGKILL),
        ("population", 1, signal.SIGINT, 130),
        ("population", 1, signal.SIGTERM, 143),
    ],
)
def test_a_signal_from_outside_loses_nothing_and_leaves_no_process(
    out, tmp_path, name, workers, number, status
):
    file = config_file(SETTINGS[name], tmp_path / "tiny.yaml", workers=workers, steps=10**9)
    with Command("train", file, f"out={out}") as command:
        command.wait_until(lambda: len(metrics(out)) >= 5)
        children = command.workers()
        if number == signal.SIGKILL:
            command.process.kill()
        else:
            command.signal_everyone(number)
        assert command.status() == status
        assert "Traceback" not in command.output.read()
    assert bool(children) == bool(workers)
    wait_until(lambda: all(map(is_gone, children)))
    reached = metrics(out)[-1]["step"]
    assert number == signal.SIGKILL or latest(out)["policies"]["step"] >= reached
    resume(out, steps=reached + 100, workers=0, quiet=True)
    assert_same(out, run(SETTINGS[name], tmp_path / "unbroken", steps=reached + 100).dir)


@pytest.mark.parametrize(("module", "duty"), [(evaluation, "evaluate"), (transfer, "distill")])
def test_a_signal_abandons_a_long_duty_which_resume_does_again(unbroken, out, monkeypatch, module, duty):
    real, calls = getattr(module, duty), []

    def endless(*arguments, **named):
        calls.append(result := real(*arguments, **named))
        if len(calls) == 2:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(30)
            pytest.fail("the duty went on")
        return result

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(module, duty, endless)
        run(POPULATION, out)
    assert latest(out)["policies"]["step"] == (60 if duty == "evaluate" else 120)
    resume(out, quiet=True)
    assert_same(out, unbroken["population"])


def test_a_signal_during_the_last_save_keeps_the_result_and_still_stops_the_script(
    unbroken, out, monkeypatch
):
    save = Checkpoints.save

    def save_and_signal(self, name, state, *tables):
        save(self, name, state, *tables)
        if name == "latest" and state["policies"]["step"] == SOLO["steps"]:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Checkpoints, "save", save_and_signal)
    with pytest.raises(KeyboardInterrupt):
        run(SOLO, out)
    assert_same(out, unbroken["solo"])


@pytest.mark.parametrize("name", ["population", "team"])
def test_extending_a_run_equals_having_asked_for_more(unbroken, out, name):
    run(SETTINGS[name], out, steps=31)  # within the warm-up, and between log points
    resume(out, steps=120, quiet=True)  # an evaluation, a transfer and a log point
    assert cli.main(["resume", str(out), "steps=2.4e2"]) == 0
    assert_same(out, unbroken[name])


@pytest.mark.parametrize(
    ("population", "event"),
    [
        ({"members": [{}, {}], "transfer": {"method": "copy", "perturb": ["lr", "gamma"]}}, "transfer"),
        ({"members": [{}, {"lr": 1e30}], "transfer": {"method": "mutual", "least_gap": 10}}, "revived"),
        (
            {
                "score": {"source": "evaluation"},
                "selection": {"every": 30},
                "transfer": {"trigger": "adaptive", "threshold": 0.34, "least_gap": 10, "teacher": "random"},
            },
            "transfer",
        ),
    ],
)
def test_every_kind_of_population_state_survives_many_resumes(out, tmp_path, population, event):
    run(POPULATION, out, population=population, steps=44)
    for steps in (46, 54, 60, 78, 80, 104, 130):
        resume(out, steps=steps, quiet=True)
    assert events(out, event)
    assert_same(out, run(POPULATION, tmp_path / "unbroken", population=population, steps=130).dir)


def test_resuming_a_finished_run_changes_nothing(unbroken, out, caplog):
    shutil.copytree(unbroken["solo"], out)
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert resume(out).steps == 240 and "is finished" in caplog.text
    with pytest.raises(InputError, match="steps: 100 is the new total, but the run is at step 240"):
        resume(out, steps=100)
    with pytest.raises(InputError, match=r"seed: cannot change.*init_from"):
        resume(out, seed=1)
    assert files == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_stop_at_return_stops_early_and_can_be_lifted(unbroken, out):
    result = run(SOLO, out, stop_at_return=-1e6)
    assert result.steps == result.best_step == 60
    assert events(out, "target_reached") == [{"event": "target_reached", "step": 60, "target": -1e6}]
    assert cli.main(["resume", str(out), "stop_at_return=null"]) == 0
    assert_same(out, unbroken["solo"])


@pytest.mark.parametrize("file", ["state.json", "arrays.safetensors"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(unbroken, out, caplog, file):
    with pytest.raises(KeyboardInterrupt):
        run(SOLO, out, stop_at(140))
    newest = max((out / "checkpoints" / "latest").iterdir()) / file
    newest.write_bytes(newest.read_bytes()[:-9] + b"0" * 9)
    resume(out, quiet=True)
    assert f"{newest} " in caplog.text and "using the checkpoint before it" in caplog.text
    assert_same(out, unbroken["solo"])


def test_a_run_whose_checkpoints_are_beyond_use_is_left_as_it_is(unbroken, out):
    shutil.copytree(unbroken["solo"], out)
    for file in out.glob("checkpoints/latest/*/state.json"):
        file.write_text("{")
    with pytest.raises(RunError, match="no latest checkpoint can be read"):
        resume(out, steps=300)
    shutil.rmtree(out / "checkpoints" / "latest")
    with pytest.raises(InputError, match="checkpoints/latest is gone"):
        resume(out, steps=300)
    assert metrics(out) == metrics(unbroken["solo"]) and (out / "result.json").exists()
    assert load(out).act(np.zeros(3)).shape == (1,)


def test_an_edited_config_is_refused_and_not_silently_ignored(unbroken, out):
    shutil.copytree(unbroken["solo"], out)
    config = out / "config.yaml"
    config.write_text(config.read_text().replace("  lr: 0.001", "  lr: 0.5", 1))
    with pytest.raises(InputError, match=r"learner.lr: .* has 0.5, but the run was trained with 0.001"):
        resume(out, steps=300)


def test_an_edited_population_is_refused_too(unbroken, out):
    shutil.copytree(unbroken["population"], out)
    config = out / "config.yaml"
    config.write_text(config.read_text().replace("method: distill", "method: none"))
    with pytest.raises(InputError, match=r"population.transfer.method: .* was trained with distill"):
        resume(out, steps=300)


def test_an_environment_that_cannot_be_replayed_goes_on_from_new_episodes(out, caplog):
    with pytest.raises(KeyboardInterrupt):
        run(SOLO, out, stop_at(100), env=f"{QUIRKS}:GlobalChance")
    assert resume(out, quiet=True).steps == 240
    assert "goes on from new episodes" in caplog.text
    assert events(out, "episodes_restarted") == [{"event": "episodes_restarted", "step": 100}]
    assert [row["step"] for row in metrics(out)] == list(range(20, 241, 20))


def test_a_closure_is_given_again(unbroken, out):
    name = "Pendulum-v1"
    with pytest.raises(KeyboardInterrupt):
        run(SOLO, out, stop_at(100), env=lambda: gym.make(name))
    with pytest.raises(InputError, match=r"resume\(run, env=factory\)"):
        resume(out)
    with pytest.raises(InputError, match="other agents or spaces"):
        resume(out, env=lambda: gym.make("CartPole-v1"))
    resume(out, env=lambda: gym.make(name), quiet=True)
    assert_same(out, unbroken["solo"])


def test_a_run_s_config_repeats_it(unbroken, out):
    config = str(unbroken["population"] / "config.yaml")
    assert cli.main(["train", config]) == 2
    assert cli.main(["train", config, f"out={out}"]) == 0
    assert_same(out, unbroken["population"])
    assert json.loads((out / "meta.json").read_text())["format_version"] == 2


def weights(folder):
    members = latest(folder)["training"]["population"]["members"]
    return [
        np.concatenate(
            [x.ravel() for k, x in member["tensors"].items() if k.startswith(("policy.", "critic."))]
        )
        for member in members
    ]


def test_init_from_starts_from_the_weights_of_any_population_that_fits(unbroken, tmp_path):
    def started_from(name, settings, **changes):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return weights(run(settings, folder, init_from=unbroken[name], steps=2, seed=5, **changes).dir)

    members, (solo,) = weights(unbroken["population"]), weights(unbroken["solo"])
    np.testing.assert_equal(started_from("population", POPULATION), members)
    np.testing.assert_equal(started_from("solo", SOLO, population={"size": 2}), [solo, solo])
    np.testing.assert_equal(started_from("population", SOLO, learner={"hidden": 12}), [members[1]])
    with pytest.raises(InputError, match=r"has learner\.hidden=8, and this run has 12"):
        started_from("solo", POPULATION)
    with pytest.raises(InputError, match=r"init_from: .* was trained on agents with"):
        started_from("team", SOLO)
    assert len(list(tmp_path.iterdir())) == 3


def test_init_from_keeps_a_temperature_that_the_new_run_fixes(unbroken, out):
    run(
        SOLO,
        out,
        init_from=unbroken["solo"],
        learner={"temperature": 7, "learn_temperature": False},
        steps=60,
    )
    assert metrics(out)[-1]["learner/temperature"] == pytest.approx(7)


def test_a_run_from_init_from_resumes_without_its_source(unbroken, out, tmp_path):
    source = shutil.copytree(unbroken["solo"], tmp_path / "source")
    whole = run(SOLO, tmp_path / "whole", init_from=source).dir
    run(SOLO, out, init_from=source, steps=20)
    shutil.rmtree(source)
    resume(out, steps=240, quiet=True)
    assert_same(out, whole)
