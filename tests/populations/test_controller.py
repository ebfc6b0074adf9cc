"""Who plays, when a transfer happens, who teaches, and what becomes of a diverged member."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from teams import TEAMS, changed, copied, filled_replay, random_batch, stated

from covey.envs.errors import RunError
from covey.marl.acting.collection import Chunk, Episodes
from covey.populations.controller import Controller, OwnParts
from covey.populations.pairing import Pairing
from covey.populations.population import Population
from covey.populations.settings import PopulationSettings, TransferSettings

SPEC = TEAMS["mixed"]
RAW = {"rule": "softmax", "standardize": False, "floor": 0.0, "temperature": 1.0}
PLAN = {"method": "copy", "trigger": "fixed", "every": 10, "teacher": "best", "least_gap": 10}
PLAN |= {"epochs": 1, "batches": 2, "batch_size": 8}


def controller_of(members=({}, {}, {}), start=0, selection=RAW, evaluated=(), score=None, own=None, **plan):
    score = {"source": "training", "window": 1} | (score or {})
    settings = PopulationSettings(members=members, score=score, selection=selection, transfer=PLAN | plan)
    population, evaluated = Population(SPEC, settings.learners(stated()), 0), np.array(evaluated, float)
    return Controller(population, filled_replay(SPEC), settings, start, 0, lambda who: evaluated[who], own)


def advance(controller, scores=None, copies=10, length=1):
    """One step of every copy, in which members end an episode with these scores. Returns the events."""
    episodes = None
    if scores:
        returns = np.array([[score] * 3 for score in scores.values()], float)
        episodes = Episodes(np.array(list(scores)), returns, np.full(len(scores), length))
    controller.observe(Chunk(None, None, None, np.zeros(copies, int), None, episodes))
    return controller.bench_diverged() + (controller.intervene() if controller.due else [])


def shares(controller):
    return np.bincount(controller.choose(10_000), minlength=controller.population.size) / 10_000


def break_weights(controller, member):
    controller.population.rows(member)["critic.head.weights"].fill_(torch.nan)


def diverge(controller, *members):
    for member in members:
        break_weights(controller, member)
    controller.population.update(random_batch(SPEC, controller.population.size))


def test_selection_is_uniform_in_the_warm_up_whose_episodes_earn_no_score():
    controller = controller_of(start=20, method="none")
    advance(controller, {0: 9, 1: 0, 2: 0})
    np.testing.assert_allclose(shares(controller), 1 / 3, atol=0.02)
    advance(controller)
    advance(controller, {0: 9}, length=3)
    assert np.isnan(controller.scores.values()).all()
    advance(controller, {0: 0, 1: 2, 2: 1}, length=2)
    np.testing.assert_allclose(shares(controller), softmax([0, 2, 1]), atol=0.02)


@pytest.mark.parametrize(("every", "wanted"), [(None, [0, 1, 2, 0, 1, 2]), (25, [0, 0, 2, 2, 1, 1])])
def test_probabilities_are_recomputed_for_each_episode_or_at_intervals(every, wanted):
    controller, chosen = controller_of(selection={"rule": "eps_greedy", "epsilon": 0, "every": every}), []
    for turn in range(6):
        advance(controller, {member: member == turn % 3 for member in range(3)})
        chosen += controller.choose(1).tolist()
    assert chosen == wanted


def test_a_fixed_transfer_happens_whenever_the_steps_since_the_warm_up_cross_the_interval():
    controller = controller_of(start=12, every=20)
    events = [event for _ in range(14) for event in advance(controller, {0: 1}, copies=7)]
    assert [event["step"] for event in events] == [35, 56, 77, 98]


def test_a_delay_skips_the_first_transfers_and_a_fork_keeps_the_schedule():
    whole, forked = controller_of(start=10, every=20, delay=2), controller_of(start=10, method="none")
    assert [event["step"] for _ in range(11) for event in advance(whole, {0: 1})] == [70, 90, 110]
    for step in range(10, 111, 10):
        advance(forked)
        whole.load_state_dict(forked.state_dict())
        whole.reschedule(copies=10)
        assert whole.next_transfer == min(due for due in (70, 90, 110) if due >= step)


def test_an_adaptive_transfer_needs_a_clear_lead_an_episodes_end_and_the_least_gap():
    controller = controller_of(({}, {}), trigger="adaptive", threshold=0.8, least_gap=30)
    clear, close = {0: 0, 1: np.log(4.1)}, {0: 0, 1: np.log(3.9)}
    script = [clear, clear, close, clear, clear, clear, None, None, clear]
    assert [event["step"] for scores in script for event in advance(controller, scores)] == [40, 90]


@pytest.mark.parametrize("method", ["none", "mutual"])
def test_methods_without_a_teacher_never_transfer(method):
    assert advance(controller_of(method=method), {0: 1}) == []


@pytest.mark.parametrize(("method", "updates"), [("distill", 0), ("extra_updates", 2)])
def test_a_lone_learner_gets_only_extra_updates(method, updates):
    controller = controller_of([{}], method=method)
    assert len(advance(controller, {0: 1})) == bool(updates) and controller.transfer_updates == updates


@pytest.mark.parametrize(("teacher", "wanted"), [("best", {3}), ("worst", {1}), ("random", {1, 2, 3})])
def test_the_teacher_is_chosen_among_members_that_have_a_score(teacher, wanted):
    controller = controller_of([{}] * 4, teacher=teacher)
    events = [advance(controller, {1: -9, 2: -5, 3: -1})[0] for _ in range(30)]
    assert {event["teacher"] for event in events} == wanted
    assert all(sorted([event["teacher"], *event["students"]]) == [0, 1, 2, 3] for event in events)


def test_while_nobody_has_a_score_a_transfer_is_skipped():
    assert advance(controller_of()) == [
        {"event": "transfer_skipped", "step": 10, "reason": "no member has a score yet"}
    ]


def test_a_member_broken_by_its_last_update_does_not_teach():
    controller = controller_of()
    break_weights(controller, 2)
    assert advance(controller, {0: 0, 1: 1, 2: 2})[0]["teacher"] == 1
    assert all(x.isfinite().all() for member in range(3) for x in controller.population.rows(member).values())


def test_evaluating_first_overrules_the_training_returns():
    (event,) = advance(controller_of(evaluate_first=True, evaluated=[1, 5, 2]), {0: 9, 1: 0, 2: 0})
    assert (event["teacher"], event["scores"]) == (1, [1, 5, 2])


@pytest.mark.parametrize(("inherit", "wanted"), [(False, [1, 5, np.nan]), (True, [5, 5, 5])])
def test_students_inherit_the_teachers_returns_on_request(inherit, wanted):
    advance(controller := controller_of(inherit_returns=inherit), {0: 1, 1: 5})
    np.testing.assert_equal(controller.scores.values(), wanted)


def test_only_the_students_that_an_own_method_has_taught_inherit_the_teachers_returns():
    def method(lesson):
        lesson.copy(0)
        lesson.weights(2)
        lesson.retune(2, lr=lesson.settings(1)["lr"] / 2)

    controller = controller_of(method="mine:method", own=OwnParts(method=method), inherit_returns=True)
    (event,) = advance(controller, {0: 1, 1: 5, 2: 2})
    assert controller.scores.values().tolist() == [5, 5, 2] and controller.last_teacher.tolist() == [
        1,
        -1,
        -1,
    ]
    assert (event["taught"], event["settings"]) == ([0], [{"lr": 0.01}, {"lr": 0.005}])


def test_after_a_transfer_only_later_episodes_count_and_none_that_a_student_began_before_it():
    controller = controller_of(score={"reset": True, "window": 5}, every=30)
    advance(controller, {0: 9, 1: 1, 2: 1}, copies=30)
    assert np.isnan(controller.scores.values()).all()
    advance(controller, {0: 3, 1: 7}, length=2)
    advance(controller, {2: 4}, length=2)
    np.testing.assert_equal(controller.scores.values(), [3, np.nan, 4])


def test_a_transfer_voids_the_evaluations_of_its_students_alone():
    score = {"source": "evaluation", "reset": True}
    controller = controller_of(score=score, evaluate_first=True, evaluated=[1, 5, 2], students="worst")
    advance(controller)
    np.testing.assert_equal(controller.scores.values(), [np.nan, 5, 2])


def test_each_transfer_has_new_episodes_and_as_many_as_its_interval_affords():
    controller = controller_of(score={"episodes": "by_length"}, every=1000)
    first = controller.trial(10)
    advance(controller, {0: 1}, length=100)
    assert (first.episodes, controller.trial(10).episodes, controller.trial(3).episodes) == (1, 5, 3)
    assert len({first.purpose, controller.trial(10).purpose, "ranking"}) == 3


@given(st.lists(st.integers(0, 5), min_size=2, max_size=12), st.floats(0.05, 0.5))
def test_the_worst_learn_from_better_members_among_the_best(scores, share):
    scores, everybody = np.array(scores, float), np.ones(len(scores), bool)
    pairing = Pairing(TransferSettings(students="worst", share=share), np.random.default_rng(0))
    classes = pairing.classes(scores, everybody, everybody)
    if not np.ptp(scores):
        assert classes == "no member is behind"
        return
    count, ordered = max(1, int(share * len(scores))), np.sort(scores)
    students = [student for group in classes for student in group.students]
    assert len(set(students)) == len(students) == min(count, (scores < scores.max()).sum())
    for (teacher,), own in classes:
        assert (
            scores[own].max() < scores[teacher] >= ordered[-count] and scores[own].max() <= ordered[count - 1]
        )


def test_students_in_turn_learn_from_the_best_of_the_others():
    controller = controller_of(students="in_turn")
    events = [advance(controller, {0: 1, 1: 3, 2: 2})[0] for _ in range(4)]
    assert [(event["teacher"], *event["students"]) for event in events] == [(1, 0), (2, 1), (1, 2), (1, 0)]


def test_a_reset_renews_one_member_at_a_time_which_then_counts_as_the_worst():
    controller = controller_of(method="reset", students="in_turn")
    for member, scores in enumerate([[2, 3, 2], [2, 2, 2]]):
        before = [copied(controller.population.rows(each)) for each in range(3)]
        (event,) = advance(controller, None if member else {0: 9, 1: 3, 2: 2})
        assert [bool(changed(rows, controller.population.rows(i))) for i, rows in enumerate(before)] == [
            i == member for i in range(3)
        ]
        assert event["teacher"] is None and controller.scores.values().tolist() == scores


def test_an_ensemble_teaches_every_member_and_they_end_closer_together():
    controller = controller_of(method="distill", teacher="ensemble", batches=15, lr=0.01)
    (event,) = advance(controller, {0: 1, 1: 3, 2: 2})
    assert (event["teacher"], event["teachers"], event["students"]) == (None, [1, 2, 0], [0, 1, 2])
    assert event["diversity_after"] < 0.5 * event["diversity_before"]


def test_a_transfer_is_audited_again_later():
    controller = controller_of(every=100, audit_after=15, audit_returns=True, evaluated=[4, 5, 6])
    (transfer,) = advance(controller, {0: 1}, copies=100)
    controller.population.update(random_batch(SPEC, 3))
    assert advance(controller) == []
    (later,) = advance(controller)
    assert (later["event"], later["step"], later["transfer_step"]) == ("audit", 120, 100)
    assert max(transfer["kl_after"]) == 0 < min(later["kl_later"]) and later["return_later"] == [5, 6]
    assert advance(controller) == []


def test_a_lasting_pull_is_mutual_learning_from_the_teacher_alone_and_fades():
    pulled, mutual, plain = (
        controller_of([{}] * 2, every=100, pull=pull, pull_steps=40) for pull in (2, 0, 0)
    )
    for controller in pulled, mutual, plain:
        advance(controller, {1: 1}, copies=100)
        controller.population.rows(0)["policy.network.weights"].mul_(0.5)
        controller.population.rows(0)["critic.head.weights"].mul_(0.5)
        advance(controller, copies=20)  # by now the pull is 1, as that of a peer is
    mutual.population.set_pull(1 - np.stack([np.eye(2)] * 2))
    for controller in pulled, mutual, plain:
        controller.population.update(random_batch(SPEC, 2))
    assert not changed(pulled.population.rows(0), mutual.population.rows(0))
    assert changed(pulled.population.rows(0), plain.population.rows(0))
    assert not changed(pulled.population.rows(1), plain.population.rows(1))
    advance(pulled, copies=20)
    assert pulled.population.peers.on(random_batch(SPEC, 2), None) is None


def test_a_reinitialised_student_that_is_left_far_from_its_teacher_is_warned_of(caplog):
    controller = controller_of([{}] * 2, method="distill", reinitialize=True)
    controller.population.copy(0, 1)
    advance(controller, {0: 1})
    assert "raised the Q error of member 1" in caplog.text and "recover=true" in caplog.text


@pytest.mark.parametrize("reinitialize", [False, True])
def test_a_student_starts_afresh_on_request_and_the_teacher_never(reinitialize):
    controller = controller_of(method="distill", reinitialize=reinitialize, lr=1e-9)
    before = [copied(controller.population.rows(member)) for member in range(2)]
    advance(controller, {0: 1})
    moved = controller.population.rows(1)["policy.network.weights"] - before[1]["policy.network.weights"]
    assert (moved.abs().max() > 1e-3) == reinitialize
    assert not changed(before[0], controller.population.rows(0))


def test_perturbed_settings_take_effect_are_logged_and_are_saved():
    members, plan = (
        [{"lr": 0.01, "gamma": 0.8}, {"lr": 1.0}],
        {"perturb": ["lr", "gamma"], "perturb_factor": 2},
    )
    controller, restored = controller_of(members, **plan), controller_of(members, **plan)
    (settings,) = advance(controller, {0: 1})[0]["settings"]
    assert settings["lr"] in (0.005, 0.02) and round(settings["gamma"], 9) in (0.6, 0.9)
    restored.population.load_state_dict(controller.population.state_dict())
    for population in (controller.population, restored.population):
        assert population.gamma.tolist() == pytest.approx([0.8, settings["gamma"]])
        assert population.cohorts[0].critic_lr.tolist() == pytest.approx([0.01, settings["lr"]])


def test_a_diverged_member_becomes_a_copy_of_the_best_and_loses_its_score():
    controller = controller_of(method="none")
    advance(controller, {0: 9, 1: 1, 2: 2})
    diverge(controller, 0)
    assert advance(controller) == [
        {"event": "diverged", "step": 20, "member": 0, "agent": "rover_0"},
        {"event": "revived", "step": 20, "member": 0, "teacher": 2},
    ]
    assert not changed(controller.population.rows(2), controller.population.rows(0))
    np.testing.assert_equal(controller.scores.values(), [np.nan, 1, 2])
    diverge(controller)
    assert advance(controller) == []


def test_a_revival_is_taught_by_the_best_and_not_by_members_without_a_score():
    controller = controller_of([{}] * 12, method="none")
    advance(controller, {11: -5})
    diverge(controller, *range(8))
    assert [event["teacher"] for event in advance(controller) if event["event"] == "revived"] == [11] * 8


def test_a_member_of_another_shape_is_revived_by_distillation_even_before_any_score():
    controller = controller_of([{}, {"hidden": 4}], method="none")
    diverge(controller, 1)
    assert advance(controller)[1]["teacher"] == 0 and controller.transfer_updates == 2
    assert all(x.isfinite().all() for x in controller.population.rows(1).values())


def test_a_member_that_keeps_diverging_waits_ever_longer_and_neither_plays_nor_learns_meanwhile():
    controller, revived = controller_of(every=10, least_gap=10), []
    for _ in range(16):
        diverge(controller, 1)
        events = advance(controller, {0: 1, 2: 0})
        revived += [event["step"] for event in events if event["event"] == "revived"]
        if not controller.healthy[1]:
            assert shares(controller)[1] == 0 and events[-1]["students"] == [2]
    assert revived == [10, 30, 70, 150]


def test_the_run_stops_when_the_last_healthy_member_diverges():
    diverge(controller := controller_of(), 0, 1, 2)
    with pytest.raises(RunError, match=r"the last healthy one.*step 10.*learner\.lr"):
        advance(controller)


def test_a_restored_controller_makes_the_same_decisions():
    def decisions(controller):
        made = []
        for _ in range(4):
            diverge(controller, 1)
            events = advance(controller, {0: 1, 2: 0})
            made += [controller.choose(9).tolist(), *(event | {"cpu_seconds": 0} for event in events)]
        return made, controller.state_dict(), controller.population.state_dict()

    first, second = (controller_of(method="distill", teacher="random", every=15) for _ in range(2))
    _, state, weights = decisions(first)
    second.load_state_dict(state)
    second.population.load_state_dict(weights)
    np.testing.assert_equal(decisions(second), decisions(first))
