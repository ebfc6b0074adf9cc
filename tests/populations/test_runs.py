"""Whole runs of small populations."""

import re
from pathlib import Path

import numpy as np
import probes
import pytest
from gymnasium import spaces
from teams import STATED

from covey.envs.errors import InputError, RunError
from covey.experiments import load, resume, train
from covey.experiments.config.resolving import resolve
from covey.experiments.config.schema import make_config
from covey.experiments.storage.logs import read_rows

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs" / "populations.md").read_text("utf-8")
PLAN = {"method": "distill", "trigger": "fixed", "every": 200, "teacher": "best", "least_gap": 100}
PLAN |= {"epochs": 2, "batches": 5, "batch_size": 32, "lr": 1e-2}
FROZEN = {"lr": 1e-12}


def quiz():
    """Eight questions, each worth 1."""
    return probes.Solo(probes.Role())


def run(out, members, steps=600, env=quiz, learner=None, selection=None, score=None, **plan):
    learner = STATED | {"hidden": 16, "batch_size": 32, "updates_per_step": 0.25} | (learner or {})
    population = {"members": members, "selection": selection or {"rule": "uniform"}, "transfer": PLAN | plan}
    return train(
        **{"env": env, "algo": "maac", "steps": steps, "num_envs": 4, "workers": 0, "threads": 1, "seed": 0},
        **{"precision": "fp32", "device": "cpu", "learner": learner, "out": str(out), "quiet": True},
        replay={"capacity": 2000, "start": 96, "n_step": 1},
        population=population | {"score": score or {"source": "training", "window": 5}},
        eval={"every": 300, "episodes": 4, "final_episodes": 8, "copies": 4},
        log={"every": 100},
        report=False,
    )


def events(result, name="transfer"):
    return [row for row in read_rows(result.dir / "events.jsonl") if row["event"] == name]


def accuracy(result, member, env=quiz):
    return probes.accuracy(env(), load(result.dir, checkpoint="latest", member=member), episodes=10)


def team_quiz():
    """Twelve cues in all, too many for a frozen policy to get right by luck."""
    wide = probes.Role(spaces.Discrete(7), lambda cue: 2 * cue + 1)
    return probes.Quiz({"a": probes.Role(), "b": probes.Role(), "c": wide, "d": wide})


@pytest.mark.parametrize("method", ["distill", "copy", "none", "extra_updates"])
def test_a_member_that_cannot_learn_becomes_good_only_by_being_taught(tmp_path, method):
    result = run(tmp_path, [FROZEN, {}], 1000, team_quiz, {"gamma": 0.5}, method=method, batches=20)
    assert accuracy(result, 1, team_quiz) == 1
    assert (accuracy(result, 0, team_quiz) == 1) == (method in ("distill", "copy"))


def test_the_best_checkpoint_is_the_best_member_and_selection_favours_it(tmp_path):
    selection = {"rule": "softmax", "temperature": 1.0, "standardize": True, "floor": 0.3}
    result = run(tmp_path, [FROZEN, {}, FROZEN], 1200, team_quiz, selection=selection, method="none")
    assert (result.best_member, result.return_mean) == (1, 8)
    assert probes.accuracy(team_quiz(), load(result.dir, checkpoint="best"), episodes=5) == 1
    assert np.argmax(result.member_steps) == 1 and min(result.member_steps) > 0


def test_members_are_ranked_on_common_episodes_and_the_winner_is_scored_on_fresh_ones(tmp_path):
    class Lottery(probes.Solo):
        def step(self, action):
            observation, _, *rest = super().step(0)
            return observation, self.np_random.normal(), *rest

    result = run(tmp_path, [{}] * 3, env=lambda: Lottery(probes.Role()), method="none")
    rows = [row for row in read_rows(result.dir / "metrics.jsonl") if "eval/return" in row]
    (ranking,) = {row[f"member/{member}/eval_score"] for row in rows for member in range(3)}
    assert result.return_mean not in {ranking, *(row["eval/return"] for row in rows)}


def test_every_transfer_is_audited_and_every_cost_is_counted_over_all_members(tmp_path):
    result = run(tmp_path, [{}, FROZEN | {"hidden": 8}, FROZEN], evaluate_first=True, audit_returns=True)
    audits = events(result)
    assert [audit["step"] for audit in audits] == [296, 496]
    for audit in audits:
        assert set(audit) - {"event", "step"} == listed_audit_fields() - {"settings", "teachers", "taught"}
        assert audit["scores"][audit["teacher"]] == max(audit["scores"])
        assert audit["return_before"] == [audit["scores"][student] for student in audit["students"]]
        assert audit["probabilities"] == pytest.approx([1 / 3] * 3) and audit["updates"] == 2 * 2 * 5
    for measure in ("kl", "q_error", "diversity"):
        assert np.all(np.less(audits[0][f"{measure}_after"], audits[0][f"{measure}_before"]))
    assert (result.steps, sum(result.member_steps)) == (600, 600)
    assert (result.updates, result.transfer_updates) == (3 * (600 - 96) // 4, 40)
    assert result.eval_steps == 8 * (2 * (3 + 1) * 4 + 2 * (3 + 2 + 2) * 4 + 8)
    assert b"transfer/kl_after/1" in next((result.dir / "tensorboard").iterdir()).read_bytes()


def listed_audit_fields():
    table = MANUAL.partition("| Field of `transfer` |")[2].partition("\n\n")[0]
    return {name for line in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", line.split("|")[1])}


def losses(result, member):
    return [row.get(f"member/{member}/critic_loss") for row in read_rows(result.dir / "metrics.jsonl")]


def test_the_audit_changes_nothing_that_is_learned(tmp_path):
    plain, audited = (run(tmp_path / str(on), [{}, {}], 400, audit_returns=on) for on in (False, True))
    assert losses(plain, 0) == losses(audited, 0) and audited.eval_steps > plain.eval_steps


class ZeroSum(probes.Quiz):
    """What the hunter earns, the prey loses."""

    def __init__(self):
        wide = probes.Role(spaces.Discrete(7))
        super().__init__({"hunter": wide, "prey": wide})

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | {"prey": -rewards["hunter"]}, *rest


@pytest.mark.parametrize(("role", "teacher"), [("hunter", 1), ("prey", 0)])
def test_in_a_zero_sum_game_the_evaluated_role_decides_who_teaches(tmp_path, role, teacher):
    result = run(tmp_path, [FROZEN, {}], env=ZeroSum, score={"source": "evaluation", "role": role})
    (row,) = (row for row in read_rows(result.dir / "metrics.jsonl") if row["step"] == 300)
    assert [event["step"] for event in events(result, "transfer_skipped")] == [296]
    assert events(result)[0]["scores"] == [row[f"member/{member}/eval_score"] for member in range(2)]
    assert events(result)[0]["teacher"] == teacher


@pytest.mark.parametrize(
    ("method", "reckless", "env"),
    [("copy", {}, quiz), ("distill", {"hidden": 8}, probes.lopsided), ("mutual", {}, probes.mixed)],
)
def test_a_diverging_member_is_revived_while_the_others_go_on(tmp_path, method, reckless, env):
    result = run(tmp_path, [reckless | {"lr": 1e30}, {}, {}], 900, env, {"gamma": 0.5}, method=method)
    assert {event["member"] for event in events(result, "diverged")} == {0}
    assert len(revivals := events(result, "revived")) > 1 and all(event["teacher"] for event in revivals)
    assert result.best_member and result.return_mean > 6.5
    assert None not in losses(result, 1) + losses(result, 2)


def test_a_run_fails_once_no_healthy_member_is_left(tmp_path):
    with pytest.raises(RunError, match="the last healthy one"):
        run(tmp_path, [{"lr": 1e30}, {"lr": 1e30}])


def test_an_own_method_that_would_never_be_called_is_pointed_out(caplog):
    resolve(
        make_config(None, {"env": "Pendulum-v1", "population": {"transfer": {"method": "builtins:repr"}}})
    )
    assert "builtins:repr is never called with one member" in caplog.text


def test_a_copy_between_shapes_is_refused_before_the_run_exists(tmp_path):
    with pytest.raises(InputError, match="copy needs members of equal shape"):
        run(tmp_path / "run", [{}, {"hidden": 8}], method="copy")
    assert not (tmp_path / "run").exists()


def test_a_population_with_perturbation_and_divergence_resumes_to_the_same_bits(tmp_path):
    members, plan = [{}, {"gamma": 0.5}, {"lr": 1e30}], {"method": "copy", "perturb": ["tau", "gamma"]}
    whole = run(tmp_path / "whole", members, 900, **plan)
    resumed = resume(run(tmp_path / "parts", members, 600, **plan).dir, steps=900, env=quiz, quiet=True)
    assert losses(whole, 1) == losses(resumed, 1) and whole.member_steps == resumed.member_steps
    assert [event["settings"] for event in events(whole)] == [event["settings"] for event in events(resumed)]


def test_the_manuals_own_rule_and_method_run_from_a_file(tmp_path):
    (mine := tmp_path / "mine.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
    )
    selection = {"rule": f"{mine}:by_rank"}
    result = run(tmp_path / "run", [FROZEN, {}, FROZEN], selection=selection, method=f"{mine}:halfway")
    for audit in (audits := events(result)):
        assert sorted(audit["probabilities"]) == pytest.approx([1 / 6, 2 / 6, 3 / 6])
        assert audit["updates"] == 2 * 5 and np.all(np.less(audit["kl_after"], audit["kl_before"]))
    assert len(audits) == 2
