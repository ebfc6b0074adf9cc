"""Whole runs with a user's own parts: they resume, load, export, and are refused early when at fault."""

import re
import shutil
from pathlib import Path

import numpy as np
import own_parts
import pytest
import torch
from processes import Command
from tiny_runs import POPULATION, PROBES, SOLO, assert_same, changed, config_file, events, metrics, run
from torch import nn

from covey.experiments import InputError, load, results, resume
from covey.experiments.cli import main

PARTS = Path(own_parts.__file__)
TQC = f"{PARTS.parents[2] / 'examples' / 'own_algorithm.py'}:TQC"
SHORT = changed(SOLO, steps=60, **{"eval.every": 1000, "eval.final_episodes": 1})
ALL = {
    "learner.network": f"{PARTS}:network",
    "learner.encoder": f"{PARTS}:encoder",
    "learner.extra_loss": f"{PARTS}:Predictor",
}
ON_POLICY = {"learner": {"hidden": 8, "rollout": 8, "batch_size": 16, "epochs": 1}, "replay": {"start": 20}}
MIXED = changed(SHORT, env=f"{PROBES}:mixed", wrappers={"time_limit": 4})
DISCRETE = changed(SHORT, env=f"{PROBES}:relay")
FAMILIES = {
    "maac": changed(MIXED, algo="maac", **{"learner.heads": 2}),
    "masac": changed(MIXED, algo="masac", **{"learner.bonus": 0.1}),
    "maddpg": changed(MIXED, algo="maddpg", **{"learner.critic": f"{PARTS}:Critic"}),
    "qmix": changed(DISCRETE, algo="qmix", **{"replay.prioritized": True}),
    "r2d2": changed(DISCRETE, algo="r2d2", **{"learner.sequence": 2, "learner.burn_in": 1}),
    "mappo": MIXED | ON_POLICY | {"algo": "mappo"},
    "copies": changed(SHORT, population={"size": 2, "transfer": {"method": "copy", "every": 8}}),
    "distils": changed(POPULATION, steps=60, **{"population.transfer.every": 8, "eval.every": 1000}),
}


def interrupt_at(step):
    def on_log(row):
        if row["step"] == step:
            raise KeyboardInterrupt

    return on_log


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_own_parts_and_an_extended_run_equals_an_unbroken_one(family, tmp_path):
    settings = changed(FAMILIES[family], **ALL)
    whole = run(settings, tmp_path / "whole")
    run(settings, tmp_path / "parts", steps=50)
    resume(tmp_path / "parts", steps=60, quiet=True)
    assert "learner/extra_loss/prediction" in results(whole.dir).metrics
    first, second = (load(tmp_path / name, "latest", 0, trust_code=True) for name in ("whole", "parts"))
    for name, tensor in first._player.policy.state_dict().items():
        if not name.endswith("seeds"):
            assert torch.equal(tensor, second._player.policy.state_dict()[name]), name


def test_tqc_distils_as_a_population_is_killed_and_resumes_to_the_same_bits(tmp_path):
    own = {"algo": TQC, "steps": 140, "learner.quantiles": 3, "learner.dropped": 1, "learner.critics": 3}
    whole = run(POPULATION, tmp_path / "whole", **own)
    transfers = events(whole.dir, "transfer")
    assert transfers and all(sum(t["q_error_after"]) < sum(t["q_error_before"]) for t in transfers)
    config = config_file(POPULATION, tmp_path / "tqc.yaml", **own)
    with Command("train", config, f"out={tmp_path / 'killed'}", dies_at=30) as killed:
        assert killed.status() < 0
    assert 40 <= metrics(tmp_path / "killed")[-1]["step"] < 140
    resume(tmp_path / "killed", quiet=True)
    assert_same(whole.dir, tmp_path / "killed")


def test_an_algorithms_settings_and_defaults_are_stored_and_its_policy_needs_none_of_its_code(tmp_path):
    result = run(SHORT, tmp_path / "run", algo=own_parts.Scaled, **{"learner.factor": "2.0"})
    row = results(result.dir).runs.iloc[0]
    assert (row["learner.factor"], row["learner.tau"], row["learner.base"]) == (2, 0.5, "sac")
    assert load(result.dir).act(np.zeros(3, np.float32)).shape == (1,)


NETWORK = """
from pathlib import Path
from torch import nn
Path({mark!r}).touch()
def make(inputs, outputs):
    n = {width}
    return nn.Sequential(nn.Linear(inputs, n), nn.BatchNorm1d(n), nn.{activation}(), nn.Linear(n, outputs))
"""


def test_a_policys_code_runs_only_if_trusted_and_as_it_was_trained(tmp_path, caplog, capsys):
    file, mark = tmp_path / "net.py", tmp_path / "ran"

    def write(width, activation):
        file.write_text(NETWORK.format(mark=str(mark), width=width, activation=activation))

    write(8, "Tanh")
    folder = run(SHORT, tmp_path / "run", **{"learner.network": f"{file}:make"}).dir
    seen = np.float32([0.3, -0.2, 1.0])
    action = load(folder, trust_code=True).act(seen)
    write(8, "ReLU")
    mark.unlink()

    with pytest.raises(InputError, match=r"learner.network=.*net.py:make.*trust_code=True"):
        load(folder)
    exported = tmp_path / "policy.pt2"
    assert main(["export", str(folder), str(exported)]) == 2
    assert "--trust-code" in capsys.readouterr().err
    assert main(["report", str(folder)]) == 0
    assert not mark.exists()

    sent = shutil.copytree(folder, tmp_path / "sent")
    assert load(sent, trust_code=True).act(seen) == action
    assert main(["eval", str(sent), "--episodes", "1"]) == 0
    assert main(["export", str(sent), str(exported), "--trust-code"]) == 0
    assert str(tmp_path).encode() not in exported.read_bytes()
    program = torch.export.load(exported).module()
    assert program(torch.tensor(seen).expand(5, -1))[4].numpy() == pytest.approx(action, abs=1e-5)

    resume(folder, steps=70, quiet=True)
    assert "learner.network" in caplog.text and events(folder, "code_changed")
    write(9, "ReLU")
    with pytest.raises(InputError, match="do not fit the networks as they are now"):
        resume(folder, steps=80, quiet=True)


def test_an_object_without_a_name_is_kept_with_the_run(tmp_path):
    width = 5
    own = {
        "learner.network": lambda inputs, outputs: nn.Sequential(
            nn.Linear(inputs, width), nn.Linear(width, outputs)
        )
    }
    whole = run(SOLO, tmp_path / "whole", steps=80, **own)
    with pytest.raises(KeyboardInterrupt):
        run(SOLO, tmp_path / "broken", interrupt_at(60), steps=80, **own)
    resume(tmp_path / "broken", quiet=True)
    assert_same(whole.dir, tmp_path / "broken")
    with pytest.raises(InputError, match="trust_code"):
        load(whole.dir)
    assert load(whole.dir, trust_code=True).act(np.zeros(3, np.float32)).shape == (1,)


def test_eager_differs_only_by_rounding_and_lets_anomaly_mode_name_the_operation(tmp_path):
    recorded, eager = (run(SHORT, tmp_path / str(eager), eager=eager) for eager in (False, True))
    assert recorded.return_mean == pytest.approx(eager.return_mean, rel=1e-3)

    def loss(batch, outputs):
        return (0 * outputs.q.sum(1)).sqrt()

    with (
        pytest.warns(UserWarning),
        torch.autograd.detect_anomaly(),
        pytest.raises(InputError, match="returned nan values"),
    ):
        run(SHORT, tmp_path / "nan", eager=True, **{"learner.extra_loss": loss})


def line_of(text):
    return next(n for n, line in enumerate(PARTS.read_text().splitlines(), 1) if text in line)


FAULTS = [
    (
        {"learner.network": "too_wide"},
        rf"own_parts.py:{line_of('def too_wide')}: returned \[16, 3\].*to \[B, 2\]",
    ),
    ({"learner.network": "no_module"}, "returned a list, not a torch.nn.Module"),
    ({"learner.network": "Squeezing"}, r"returned \[2\], with B = 1"),
    ({"learner.network": "Raising"}, rf"own_parts.py:{line_of('self.missing')}: AttributeError"),
    ({"learner.network": "netwrok"}, "learner.network: .* has no 'netwrok'; did you mean network"),
    ({"learner.network": "encoder"}, r"it must take \(inputs, outputs\)"),
    ({"learner.network": nn.Linear(3, 2)}, "each agent and member needs a new one"),
    ({"learner.extra_loss": "misnaming"}, rf"py:{line_of('batch.reward.mean')}: .*did you mean rewards"),
    ({"learner.extra_loss": "broadcasting"}, r"extra_loss is \[16, 16\]"),
    ({"learner.extra_loss": "Predictor"}, "feature_size, which is that of a learner.encoder"),
    (
        {"env": "rover_tower", "learner.critic": "PeekingCritic"},
        "outputs for rover_0 change with that agent's own action",
    ),
    ({"algo": "dqn", "learner.critic": "Critic"}, "learner.critic: algo=dqn has no such setting"),
    ({"algo": "network"}, "not a class derived from"),
    ({"algo": "Scaled", "learner.factr": 2}, "learner.factr: unknown key; did you mean learner.factor"),
    ({"algo": "Scaled", "learner.factor": 0.5}, "learner.factor: 0.5 is not a whole number"),
    ({"algo": "Scaled", "learner.base": "dqn"}, "give one of sac, maac, masac"),
    ({"algo": "Scaled", "learner.estimator": "paper"}, "give learner.estimator=exact"),
    ({"algo": "Misspelt"}, "never calls critic_los; did you mean critic_loss"),
    ({"algo": "Detached"}, "policy_loss returned a loss without a gradient"),
    ({"algo": "MeanLoss", "env": "CartPole-v1"}, r"returned \[\], .*must return \[B\]"),
]


@pytest.mark.parametrize(("changes", "message"), FAULTS)
def test_a_fault_in_a_users_code_is_named_before_a_folder_is_made(changes, message, tmp_path):
    code = re.compile(r"learner\.(network|critic|extra_loss)|algo")
    changes = {
        key: f"{PARTS}:{x}" if code.fullmatch(key) and isinstance(x, str) and x != "dqn" else x
        for key, x in changes.items()
    }
    with pytest.raises(InputError, match=message):
        run(SHORT, tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()
