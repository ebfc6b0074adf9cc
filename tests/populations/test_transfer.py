"""What each method does to a student, and that it does nothing to anybody else."""

import numpy as np
import pytest
import torch
from plain_sac import PlainMember, descend, member_of
from teams import PAPER, TEAMS, FixedRng, changed, copied, filled_replay, random_batch, stated
from torch.testing import assert_close

from covey.marl.rng import Rng
from covey.populations import transfer
from covey.populations.audit import distances
from covey.populations.lesson import Lesson, finish
from covey.populations.population import Population
from covey.populations.settings import TransferSettings

SPEC = TEAMS["mixed"]
BUDGET = {"epochs": 1, "batches": 2, "batch_size": 20, "lr": 1e-2, "parts": "both", "loss": "plain"}
POLICY, CRITIC = {"policy.network.weights"}, {"critic.head.weights", "target_critic.head.weights"}


def budget(**changes):
    return TransferSettings(**BUDGET | changes)


def trained(*members, spec=SPEC, **common):
    """After two updates, so that targets lag and Adam has a state."""
    population = Population(spec, [stated(**common | own) for own in members], 0)
    for seed in range(2):
        population.update(random_batch(spec, len(members), seed=seed))
    return population


def everybody(population):
    return [copied(population.rows(member)) for member in range(population.size)]


def changes(before, population):
    return [changed(rows, population.rows(member)) for member, rows in enumerate(before)]


class RowsInOrder(FixedRng):
    def integers(self, low, high, shape):
        return torch.arange(low, low + shape[1]).repeat(shape[0], 1)


@pytest.mark.parametrize("loss", ["plain", "rlbc"])
@pytest.mark.parametrize(
    ("team", "critic"), [("discrete", "concat"), ("box", "local"), ("mixed", "attention")]
)
def test_distillation_equals_a_plain_calculation(team, critic, loss):
    spec, share = TEAMS[team], 0.7 if loss == "rlbc" else 1
    population, replay = (
        trained({}, {"hidden": 12, "heads": 3}, spec=spec, critic=critic),
        filled_replay(spec),
    )
    population.rows(1)["policy.scaling.scale"].fill_(2)
    population.rows(1)["log_temperature"].fill_(1)
    student, teacher = (PlainMember(*population.place(member), 0) for member in range(2))
    batch = member_of(replay.batch(torch.arange(20)[None], population.gamma[:1]), 0)
    adam = torch.optim.Adam(student.networks.parameters(), 1e-2)
    for _ in range(3):
        total = 0
        for i in range(3):
            drawn, entropy = student.draw(i, policy := student.policy(i, batch))
            value = student.soft_value(i, policy, teacher.q(i, batch, drawn), entropy)
            own = share * student.kl_from(teacher, i, batch) - (1 - share) * value
            total += ((own + student.q_error(teacher, i, batch).sum(0)) * batch.present[i]).mean()
        descend(adam, total)
    student.targets.load_state_dict(student.networks.state_dict())
    transfer.distill(
        population, 1, [0], replay, budget(batches=3, loss=loss, kl_weight=0.7), RowsInOrder([0])
    )
    assert_close(PlainMember(*population.place(0)).weights(), student.weights(), rtol=0, atol=3e-4)


@pytest.mark.parametrize(
    "common", [{"critic": "attention"}, {"critic": "concat"}, PAPER], ids=["maac", "masac", "paper"]
)
@pytest.mark.parametrize("team", ["discrete", "box"])
def test_teams_of_other_widths_and_head_counts_come_close_to_the_teacher(team, common):
    members = {"hidden": 16, "heads": 4}, {"policy_output_scale": 4.0}, {"hidden": 12, "heads": 1, "depth": 3}
    population, replay = trained(*members, spec=TEAMS[team], **common), filled_replay(TEAMS[team])
    before, rows = distances(population, replay, 0), everybody(population)
    assert (
        transfer.distill(population, 1, [0, 2], replay, budget(epochs=4, batches=20, batch_size=64), Rng(0))
        == 160
    )
    after = distances(population, replay, 0)
    assert (after.kl[1, ::2] < 0.3 * before.kl[1, ::2]).all()
    assert (after.q_error[1, ::2] < 0.3 * before.q_error[1, ::2]).all()
    assert not changes(rows, population)[1]
    for name, target in population.rows(2).items():
        assert torch.equal(target, population.rows(2)[name.removeprefix("target_")])


@pytest.mark.parametrize(
    ("student", "options", "wanted"),
    [
        ({}, {}, POLICY | CRITIC),
        ({}, {"parts": "policy"}, POLICY),
        ({}, {"parts": "critics"}, CRITIC),
        ({}, {"parts": "policy", "loss": "rlbc"}, POLICY),
        ({"gamma": 0.5}, {}, POLICY),
        ({"entropy_target": -2.0}, {}, POLICY),
        ({"entropy_share": 0.1}, {}, POLICY),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),  # a set's order varies
)
def test_distillation_changes_only_the_students_chosen_and_comparable_networks(student, options, wanted):
    population = trained({}, {}, student)
    before = everybody(population)
    transfer.distill(population, 0, [2], filled_replay(SPEC), budget(**options), Rng(0))
    assert changes(before, population) == [set(), set(), wanted]


def test_students_taught_together_learn_as_each_would_alone():
    together, apart, replay = trained({}, {}, {}), trained({}, {}, {}), filled_replay(SPEC)
    transfer.distill(together, 1, [2, 0], replay, budget(), RowsInOrder([]))
    for student in (0, 2):
        transfer.distill(apart, 1, [student], replay, budget(), RowsInOrder([]))
    assert_close(everybody(together), everybody(apart))


def test_an_ensemble_teaches_the_mean_of_its_q_values_and_of_its_probabilities():
    spec = TEAMS["discrete"]
    population = trained(
        {"policy_output_scale": 9.0}, {"policy_output_scale": 9.0}, {"hidden": 32}, spec=spec
    )
    replay = filled_replay(spec, rows=4)
    batch = replay.batch(torch.arange(4)[None], population.gamma[:1])

    def shown():
        policy, q = population.outputs(batch)
        weight = batch.present[0, :, None] * batch.mask[0]
        return policy.masked_fill(~batch.mask, -1e9).softmax(-2) * weight, q * weight

    before = shown()
    transfer.distill(population, [0, 1], [2], replay, budget(batches=150, batch_size=4), RowsInOrder([]))
    for then, now in zip(before, shown(), strict=True):
        assert (now[2] - then[:2].mean(0)).abs().max() < 0.05 * (then[0] - then[1]).abs().max()


@pytest.mark.parametrize(("gamma", "source"), [(0.9, 0), (0.5, 1)])
def test_a_reinitialised_critic_relearns_its_teachers_values_or_if_those_differ_in_meaning_its_own(
    gamma, source
):
    population, replay = trained({}, {"gamma": gamma}), filled_replay(SPEC, rows=8)
    batch = replay.batch(torch.arange(8)[None], population.gamma[:1])
    before = population.outputs(batch)

    def error_from(member):
        now, then = population.outputs(batch), before._make(x[member] for x in before)
        return population.cohorts[0].divergence(batch, then, now)[1][1]

    former = {1: transfer.reinitialize(population, 1, np.random.default_rng(0), keep_temperature=True)}
    assert torch.equal(population.rows(1)["log_temperature"], former[1]["log_temperature"])
    updates = transfer.distill(
        population, 0, [1], replay, budget(batches=10, batch_size=8), RowsInOrder([]), former
    )
    assert 10 < updates <= 100 and error_from(source) < 0.1 * error_from(1 - source)


def rows_drawn(replay, settings):
    drawn = transfer.batches(replay, torch.ones(1), settings, Rng(0))
    return [batch.obs[0, 0, 0].tolist() for batch in drawn]


def test_each_whole_replay_epoch_takes_every_row_once_in_a_new_order():
    replay = filled_replay(SPEC, rows=50)
    stored, drawn = (
        replay.rows.obs[:50, 0, 0].tolist(),
        rows_drawn(replay, budget(epochs=2, batches="replay")),
    )
    assert list(map(len, drawn)) == [20, 20, 10] * 2
    first, second = ([row for batch in epoch for row in batch] for epoch in (drawn[:3], drawn[3:]))
    assert sorted(first) == sorted(second) == sorted(stored) and stored != first != second


def test_the_default_budget_does_not_grow_with_the_replay_and_is_not_consecutive_rows():
    small, large = (filled_replay(SPEC, rows) for rows in (30, 3000))
    few, many = (rows_drawn(replay, TransferSettings(batch_size=8)) for replay in (small, large))
    assert np.shape(few) == np.shape(many)
    number = {value: row for row, value in enumerate(large.rows.obs[:3000, 0, 0].tolist())}
    assert np.mean(np.diff([[number[value] for value in batch] for batch in many]) == 1) < 0.01


def test_a_copy_takes_all_of_the_teachers_state_and_keeps_its_own_learning_rate():
    population = trained({"lr": 1e-2}, {"lr": 1e-3}, {})
    population.rows(0)["policy.scaling.mean"].fill_(0.5)
    before = everybody(population)
    assert {"log_temperature", "policy_adam.first0", *CRITIC} < changed(before[0], before[1])
    population.copy(0, 1)
    assert not changed(before[0], population.rows(1)) and not any(changes(before, population)[::2])
    population.cohorts[0].rng = FixedRng([0, 0, 0])
    population.update(random_batch(SPEC).repeated(3))
    teacher, student = (
        population.rows(i)["critic.head.weights"] - before[0]["critic.head.weights"] for i in (0, 1)
    )
    assert_close(student, teacher / 10, rtol=1e-3, atol=1e-7)


def test_reinitialising_gives_new_weights_level_targets_and_an_empty_adam():
    population = trained({}, {})
    before = everybody(population)
    transfer.reinitialize(population, 1, np.random.default_rng(0))
    rows = population.rows(1)
    assert not changes(before, population)[0] and changes(before, population)[1] > POLICY | CRITIC
    assert not any(tensor.any() for name, tensor in rows.items() if "adam" in name)
    assert torch.equal(rows["critic.head.weights"], rows["target_critic.head.weights"])
    assert_close(rows["log_temperature"].exp(), torch.full((3, 1), 0.3))


def test_extra_updates_are_ordinary_updates_of_everybody():
    control, plain, replay, rng = (
        trained({}, {"hidden": 4}),
        trained({}, {"hidden": 4}),
        filled_replay(SPEC),
        Rng(0),
    )
    assert transfer.extra_updates(control, replay, budget(epochs=2), Rng(0)) == 8
    for _ in range(4):
        plain.update(replay.sample(plain.gamma, 20, rng))
    assert changes(everybody(plain), control) == [set(), set()]


def test_extra_updates_of_the_policy_move_the_temperature_and_leave_the_critics():
    population = trained({}, {})
    before = everybody(population)
    transfer.extra_updates(population, filled_replay(SPEC), budget(parts="policy"), Rng(0))
    for names in changes(before, population):
        assert names > POLICY | {"log_temperature"} and not any("critic" in name for name in names)


def lesson_for(population, students):
    means = population, filled_replay(SPEC), budget(), Rng(0)
    return Lesson(0, students, np.zeros(population.size), 0, np.random.default_rng(0), means)


def test_an_own_method_can_edit_students_only_and_their_targets_follow():
    population = trained({}, {}, {})
    before, lesson = everybody(population), lesson_for(population, [1])
    for member in range(3):
        for weights in lesson.weights(member).values():
            weights.fill_(2)
    assert finish(lesson) == (0, [1], [])
    assert changes(before, population) == [set(), POLICY | CRITIC, set()]
    assert (population.rows(1)["target_critic.head.weights"] == 2).all()


def test_targets_follow_only_the_networks_that_an_own_method_has_changed():
    population = trained({}, {}, {}, **PAPER)
    before, lesson = everybody(population), lesson_for(population, [1, 2])
    lesson.weights(1)
    lesson.weights(2)["policy.network.weights"].mul_(2)
    assert finish(lesson).taught == [2]
    assert changes(before, population) == [set(), set(), POLICY | {"target_policy.network.weights"}]


def test_an_own_method_can_draw_rows_of_the_replay_and_retune_students_only():
    population = trained({}, {})
    lesson = lesson_for(population, [1])
    batch, stored = lesson.batch(5), filled_replay(SPEC).rows
    rows = batch.rewards.amax(1).long()  # each row's reward is its number
    assert_close(batch.observations, torch.tensor(stored.obs[rows]))
    assert_close(batch.actions, torch.tensor(stored.action[rows]))
    lesson.retune(1, gamma=np.float64(0.5), n_step=3)
    assert population.gamma.tolist() == pytest.approx([0.9, 0.5]) and lesson.settings(1)["n_step"] == 3
    with pytest.raises(ValueError, match="not one of the students"):
        lesson.retune(0, lr=1)


def test_an_own_method_can_copy_and_distil_but_not_into_the_teacher_or_another_shape():
    population = trained({}, {}, {"hidden": 4})
    lesson = lesson_for(population, [1, 2])
    lesson.distill()
    lesson.copy(1)
    assert finish(lesson).updates == 4 and not changed(population.rows(0), population.rows(1))
    with pytest.raises(ValueError, match="member 0 is not one of the students"):
        lesson.distill([0])
    with pytest.raises(ValueError, match="another shape"):
        lesson.copy(2)
