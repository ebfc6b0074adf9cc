"""`population.halve_at`: the worse half retires, and the rest get its updates."""

import numpy as np
import pytest
from teams import TEAMS, FixedRng, copied, learner_of, random_batch, stated
from tiny_runs import SOLO, TEAM, assert_same, changed, events, latest, metrics, run
from torch.testing import assert_close

from covey.envs.errors import InputError
from covey.experiments import load, resume
from covey.populations.members import Variety
from covey.populations.population import Population

SPEC = TEAMS["mixed"]
SEARCH = {"lr": {"log": [1e-4, 1e-2]}, "gamma": {"log": [0.5, 0.99]}, "n_step": {"choice": [1, 3]}}
HALVED = {"size": 4, "search": SEARCH, "halve_at": [80, 150], "transfer": {"every": 20}}
RUN = changed(SOLO, population=HALVED, learner={"horizon_scale": "linear:200,0.5,1"})


@pytest.mark.parametrize("survivors", [[1, 3], [2, 3], [2]])
def test_survivors_learn_from_the_whole_batch_as_each_would_alone_and_the_rest_stay(survivors):
    members = [stated(gamma=0.5), stated(gamma=0.6), stated(gamma=0.7, hidden=4), stated(gamma=0.8)]
    population = Population(SPEC, members, 0, variety=Variety(n_steps=(1, 2, 3, 4)))
    population.update(random_batch(SPEC, 4, seed=9))
    population.read_metrics()
    before = [copied(population.rows(member)) for member in range(4)]
    population.set_retired(~np.isin(range(4), survivors))
    for cohort, group in zip(population.cohorts, population.groups, strict=True):
        cohort.rng = FixedRng(group)
    slots = population.order[: len(survivors)] * (4 // len(survivors))
    assert sorted(set(slots)) == survivors
    assert population.gamma.tolist() == pytest.approx([members[member].gamma for member in slots])
    assert population.n_steps == [member + 1 for member in slots]

    alone = {member: learner_of(SPEC, [members[member]], [member]) for member in survivors}
    losses = {member: [] for member in survivors}
    for member, learner in alone.items():
        learner.set_rows(0, before[member])
    for seed in range(3):
        population.update(batch := random_batch(SPEC, 4, seed=seed))
        for slot, member in enumerate(slots):
            own = batch.map(lambda x, i=slot: x[i : i + 1])
            losses[member].append(float(alone[member].update(own).metrics[0].mean()))
    expected = [np.mean(losses[member]) if member in survivors else np.nan for member in range(4)]
    np.testing.assert_allclose(population.read_metrics()["critic_loss"], expected, rtol=1e-5)
    for member in range(4):
        assert_close(population.rows(member), alone[member].rows(0) if member in alone else before[member])


def test_the_worse_half_retires_and_has_no_further_part(tmp_path):
    result = run(RUN, tmp_path / "run", report=True)
    first, second = events(result.dir, "retired")
    assert (first["step"], second["step"]) == (80, 150)
    assert first["members"] == sorted(np.argsort(first["scores"])[:2])
    (last,) = {0, 1, 2, 3} - {*first["members"], *second["members"]}
    assert second["scores"][last] > second["scores"][second["members"][0]]
    later = [event for event in events(result.dir, "transfer") if event["step"] >= 80]
    assert later and all(event["step"] < 150 for event in later)
    assert all({event["teacher"], *event["students"]}.isdisjoint(first["members"]) for event in later)
    assert not events(result.dir, "revived") and not events(result.dir, "transfer_skipped")
    row = metrics(result.dir)[-1]
    assert row[f"member/{last}/probability"] == pytest.approx(1) and row["eval/member"] == last
    assert [i for i in range(4) if f"member/{i}/critic_loss" in row] == [last]
    assert row["updates"] == 4 * 50
    assert load(result.dir).act(np.zeros(3, np.float32)).shape == (1,)
    assert "one that retired" in (result.dir / "report.html").read_text()


@pytest.mark.parametrize(
    "settings",
    [
        RUN,
        changed(TEAM, population=HALVED | {"search": {"hidden": {"choice": [8, 12]}}}),
        changed(SOLO, env="CartPole-v1", algo="dqn", learner={"bonus": 0.1}, population=HALVED),
    ],
)
def test_it_resumes_exactly(settings, tmp_path):
    run(settings, tmp_path / "parts", steps=80)
    for steps in (134, 166, 240):
        resume(tmp_path / "parts", steps=steps, quiet=True)
    assert_same(tmp_path / "parts", run(settings, tmp_path / "whole").dir)


def test_a_member_that_has_diverged_retires_first_and_the_run_is_still_saved(tmp_path):
    members = [{"lr": 1e30}, {}, {}, {}]
    population = {"members": members, "halve_at": 100, "transfer": {"method": "none", "least_gap": 1000}}
    result = run(SOLO, tmp_path / "run", population=population)
    (event,) = events(result.dir, "retired")
    assert events(result.dir, "diverged") and 0 in event["members"]
    assert all(revival["step"] <= 100 for revival in events(result.dir, "revived"))
    assert latest(result.dir)["training"]["controller"]["step"] == 240


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"population.size": 6}, "that 4 divides"),
        ({"population.halve_at": [150, 80]}, "rising order"),
        ({"population.halve_at": [40]}, "after replay.start"),
        ({"population.halve_at": "soon"}, "does not fit"),
        ({"population.transfer.pull": 1}, "lasting pull"),
        ({"population.transfer.method": "mutual"}, "mutual"),
        ({"population.transfer.method": "extra_updates"}, "extra_updates"),
        ({"population.members": [{"batch_size": 8}, {}, {}, {}]}, "batch_size"),
        ({"replay.prioritized": True}, "prioritised"),
        ({"learner.lstm": True}, "sequences"),
        ({"actors": 1}, "actors"),
    ],
)
def test_what_cannot_be_halved_is_refused(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause) as refusal:
        run(changed(SOLO, population={"size": 4, "halve_at": [80, 150]}), tmp_path / "run", **changes)
    assert "halve_at" in str(refusal.value)
