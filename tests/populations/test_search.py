"""`population.search`, and members that differ in more than their shapes and rates."""

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from teams import TEAMS, FixedRng, changed, copied, filled_replay, learner_of, random_batch, stated
from tiny_runs import SOLO, assert_same, events, metrics, run
from torch.testing import assert_close

from covey.envs.errors import InputError
from covey.envs.make import make_vec
from covey.experiments import resume, train
from covey.experiments.config.reading import parse_overrides
from covey.experiments.config.resolving import resolve
from covey.experiments.config.schema import make_config
from covey.experiments.reports.lineage import lineage, stages
from covey.experiments.reports.records import Record
from covey.marl.acting.collection import LocalCollector
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.replay.sampler import member_windows
from covey.marl.rng import Rng
from covey.marl.settings.q_learning import QSettings
from covey.populations.members import with_values
from covey.populations.population import Population
from covey.populations.search import Range, perturbed
from covey.populations.settings import PopulationSettings

SPEC = TEAMS["mixed"]
RANGES = {
    "lr": Range(log=[1e-5, 1e-2]),
    "gamma": Range(uniform=[0.8, 0.999]),
    "entropy_target": Range(uniform=[-2, 0.5]),
    "n_step": Range(uniform=[1, 5]),
    "batch_size": Range(log=[4, 64]),
    "other_actions": Range(choice=["replay", "policy"]),
}
seeds = st.integers(0, 2**32)


def within(key, value):
    bounds = RANGES[key]
    return value in bounds.choice if bounds.choice else bounds.ends[0] <= value <= bounds.ends[1]


def population_with(learner=None, spec=SPEC, **section):
    settings, learner = PopulationSettings(**section), learner or stated()
    return Population(spec, settings.learners(learner), 0, variety=settings.variety(learner, 1, 0))


@given(seeds, st.integers(1, 12))
def test_members_start_in_the_ranges_one_in_each_equal_part(seed, size):
    starts = PopulationSettings(size=size, search=RANGES).starts(seed)
    assert all(within(key, getattr(start, key)) for start in starts for key in RANGES)
    assert sorted(int(np.log10(start.lr / 1e-5) / 3 * size) for start in starts) == list(range(size))


@given(seeds)
def test_a_discounts_log_range_is_even_over_horizons(seed):
    starts = PopulationSettings(size=3, search={"gamma": Range(log=[0.9, 0.9999])}).starts(seed)
    assert sorted(int(np.log10(1 / (1 - start.gamma))) for start in starts) == [1, 2, 3]


def test_a_listed_member_keeps_its_own_value_and_each_seed_draws_others():
    settings = PopulationSettings(members=[{"lr": 1.0}, {}], search=RANGES)
    assert [start.lr == 1 for start in settings.starts(0)] == [True, False]
    assert settings.starts(0) == settings.starts(0) != settings.starts(1)


@given(seeds, st.floats(1.01, 5), st.floats(0, 1))
def test_perturbing_again_and_again_stays_in_the_ranges_and_keeps_whole_numbers_whole(seed, factor, redraw):
    rng, values = (
        np.random.default_rng(seed),
        PopulationSettings(size=1, search=RANGES).starts(seed)[0].model_dump(),
    )
    for _ in range(20):
        values = perturbed(values, RANGES, factor, redraw, rng)
        assert all(within(key, value) for key, value in values.items())
        assert type(values["n_step"]) is type(values["batch_size"]) is int


def test_a_new_draw_may_raise_a_rate_to_any_height_but_never_lowers_it_by_more_than_the_factor():
    search = {key: Range(log=[1e-5, 1e-1]) for key in ("lr", "critic_lr", "tau")}
    rng = np.random.default_rng(0)
    draws = [perturbed(dict.fromkeys(search, 1e-3), search, 2, 1, rng) for _ in range(200)]
    for key in search:
        values = [draw[key] for draw in draws]
        assert max(values) > 5e-2
        assert min(values) < 2e-5 if key == "tau" else min(values) == 5e-4


@pytest.mark.parametrize(
    ("key", "value", "search", "wanted"),
    [
        ("lr", 0.01, {}, [0.005, 0.02]),
        ("tau", 0.8, {}, [0.4, 1]),
        ("gamma", 0.9, {}, [0.8, 0.95]),
        ("entropy_target", -2.0, {}, [-4, -1]),
        ("entropy_share", 0.6, {}, [0.3, 0.99]),
        ("n_step", 1, {}, [1, 2]),
        ("lr", 0.008, RANGES, [0.004, 0.01]),
        ("gamma", 0.95, RANGES, [0.9, 0.975]),
        ("entropy_target", 0.0, RANGES, [-0.625, 0.5]),
        ("n_step", 3, RANGES, [2, 4]),
    ],
)
def test_a_perturbed_value_is_one_of_two_neighbours(key, value, search, wanted):
    rng = np.random.default_rng(0)
    assert sorted({perturbed({key: value}, search, 2, 0, rng)[key] for _ in range(30)}) == pytest.approx(
        wanted
    )


def test_a_new_learning_rate_reaches_the_critics_in_proportion_unless_they_get_their_own():
    settings = stated(lr=0.01, critic_lr=0.1)
    assert with_values(settings, {"lr": 0.02}).critic_lr == pytest.approx(0.2)
    assert with_values(settings, {"lr": 0.02, "critic_lr": 0.5}).critic_lr == 0.5


def test_a_member_with_a_changed_setting_learns_as_one_that_was_built_with_it():
    search = {"weight_decay": {"uniform": [0, 1]}, "temperature": {"log": [0.01, 1]}}
    population = population_with(stated(learn_temperature=False), size=2, search=search)
    population.update(batch := random_batch(SPEC, 2))
    population.change(1, values := {"weight_decay": 0.5, "temperature": 0.02})
    alone = learner_of(SPEC, [stated(learn_temperature=False, **values)], [1])
    alone.set_rows(0, {name: x for name, x in population.rows(1).items() if name != "log_temperature"})
    population.cohorts[1].rng = FixedRng([1])
    population.update(batch)
    alone.update(batch.map(lambda x: x[1:]))
    assert_close(population.rows(1), alone.rows(0))
    population.copy(1, 0)
    assert population.rows(0)["log_temperature"].exp()[0] == pytest.approx(population.settings(0).temperature)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"hidden": 4}, "hidden cannot change"), ({"lr": 0.5, "gamma": 2}, "less than or equal to 1")],
)
def test_a_change_that_is_refused_changes_nothing(values, message):
    population = population_with(size=2)
    with pytest.raises(ValueError, match=message):
        population.change(0, values)
    assert population.settings(0) == stated()


def test_each_member_gets_windows_of_its_own_length():
    with make_vec("Pendulum-v1", 1, seed=0) as envs:
        replay = ReplayBuffer(envs.spec, 50, 2)
        collector = LocalCollector(envs, lambda n: np.zeros(n, int), Rng(0), 0)
        for _ in range(9):
            replay.add(collector.collect(None))
    batch = member_windows(
        replay, torch.ones(3, 1, dtype=torch.long), torch.tensor([0.5, 0.9, 0.5]), [4, 1, None]
    )
    rewards = replay.rows.reward[1:, 0]
    wanted = [sum(g**k * rewards[k] for k in range(n)) for g, n in [(0.5, 4), (0.9, 1), (0.5, 2)]]
    assert batch.reward.ravel().tolist() == pytest.approx(wanted)
    assert batch.discount.ravel().tolist() == pytest.approx([0.5**4, 0.9, 0.5**2])


def test_a_slower_member_learns_from_its_share_of_the_batches_and_of_their_rows():
    population = population_with(members=[{}, {"updates_per_step": 0.5, "batch_size": 5}])
    alone = learner_of(SPEC, [population.settings(1)], [1])
    alone.set_rows(0, population.rows(1))
    population.cohorts[1].rng = FixedRng([1])
    batches = [random_batch(SPEC, 2, seed=seed) for seed in range(4)]
    for batch in batches:
        population.update(batch)
    losses = [alone.update(batch.map(lambda x: x[1:, ..., :5])).metrics[0].mean() for batch in batches[1::2]]
    assert_close(population.rows(1), alone.rows(0))
    assert population.skipped_updates == 2
    assert population.read_metrics()["critic_loss"][1] == pytest.approx(np.mean(losses))


def test_each_member_explores_at_its_own_rate():
    spec = TEAMS["discrete"]
    population = population_with(QSettings(hidden=4), spec, members=[{"epsilon": 0.0}, {"epsilon": 1.0}])
    obs, mask = (x[:64] for x in filled_replay(spec).rows[:2])
    for member, greedy in enumerate([True, False]):
        explored = population.act(obs, mask, np.full(64, member), Rng(0), rate=0.5)
        assert np.array_equal(explored, population.policy(member).act(obs, mask)[0]) == greedy


def test_members_of_one_shape_can_copy_each_other_whatever_else_differs():
    population = population_with(members=[{}, {"weight_decay": 0.1}])
    before = copied(population.rows(0))
    population.copy(0, 1)
    assert not changed(before, population.rows(1)) and population.settings(1).weight_decay == 0.1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["population.size=null", "population.search.lr={log: [1, 2]}"], "give population.size"),
        (["population.search.lrr={log: [1, 2]}"], "did you mean lr"),
        (["population.search.lr={log: [0, 2]}"], "population.search.lr: a log range cannot start at 0"),
        (["population.search.lr={log: [2, 1]}"], "the lower first"),
        (["population.search.lr=[1, 2]"], "population.search.lr: .*log"),
        (["population.search.lr={log: [1, 2], choice: [1]}"], "exactly one"),
        (["population.search.gamma={uniform: [0.9, 1.1]}"], "gamma: 1.1 is not allowed"),
        (["population.search.n_step={uniform: [1, 2.5]}"], "n_step: 2.5 is not allowed"),
        (["population.search.layer_norm={uniform: [0, 1]}"], "give a choice"),
        (["population.search.bonus={uniform: [0, 1]}"], "all members have the same bonus"),
        (["population.search.gae_lambda={uniform: [0, 1]}"], "this algo has no gae_lambda"),
        (["population.search.n_step={choice: [1, 3]}", "learner.lstm=true"], "cannot differ in n_step"),
        (["population.search.epochs={choice: [1, 3]}", "algo=a2c"], "no member can have 3"),
        (["population.search.batch_size={log: [8, 64]}", "replay.prioritized=true"], "differ in batch_size"),
        (["population.members=[{share_weights: true}, {}]"], "all members have the same share_weights"),
        (["population.transfer.perturb=[hidden]"], "each member keeps its hidden"),
        (["population.transfer.perturb=[batch_size]"], "needs a range"),
        (["population.transfer.pull=1", "learner.lstm=true"], "not available with learner.lstm"),
        (["population.transfer.method=distill", "algo=ppo", "learner.lstm=true"], "give copy"),
    ],
)
def test_a_search_that_cannot_work_is_refused_with_the_reason(words, message):
    size = [] if any(word.startswith("population.size") for word in words) else ["population.size=2"]
    with pytest.raises(InputError, match=message):
        resolve(make_config(None, parse_overrides(["env=Pendulum-v1", *size, *words])))


def test_a_searched_key_without_effect_and_a_run_too_short_to_tune_are_pointed_out(caplog):
    words = [
        "env=CartPole-v1",
        "steps=5000",
        "population.size=2",
        "population.search.entropy_target={uniform: [-2, 0]}",
    ]
    resolve(make_config(None, parse_overrides(words)))
    assert "population.search.entropy_target has no effect without an agent with Box actions" in caplog.text
    assert "ends before the first transfer at step 5000" in caplog.text


SEARCH = {
    "learner.lr": {"log": [1e-4, 1e-2]},
    "replay.n_step": {"uniform": [1, 4]},
    "hidden": {"choice": [4, 8]},
    "updates_per_step": {"uniform": [0.1, 0.25]},
}
TRANSFER = {"every": 40, "epochs": 1, "batches": 2, "batch_size": 16, "recover": False}


@pytest.mark.slow
def test_a_search_replaces_the_worst_resumes_to_the_same_bits_and_leaves_the_winners_config(tmp_path):
    population = {"size": 4, "search": SEARCH, "transfer": TRANSFER}
    whole = run(SOLO, tmp_path / "whole", population=population, report=True)
    parts = run(SOLO, tmp_path / "parts", population=population, steps=120)
    assert_same(resume(parts.dir, steps=240, quiet=True).dir, whole.dir)

    transfers = events(whole.dir, "transfer")
    assert sorted(event["step"] for event in transfers for _ in event["students"]) == sorted(
        2 * [80, 120, 160, 200]
    )
    assert len({score for event in transfers for score in event["scores"]}) == 4 * 4
    for event in transfers:
        ranked = np.argsort(event["scores"])
        assert event["teacher"] in ranked[2:] and set(event["students"]) <= set(ranked[:2])
        row = metrics(whole.dir)[event["step"] // 20]
        for student, settings in zip(event["students"], event["settings"], strict=True):
            assert row[f"member/{student}/setting/lr"] == settings["lr"]
    assert 0.1 * 4 * 200 < whole.updates < 0.25 * 4 * 200

    winner = yaml.safe_load((whole.dir / "winner.yaml").read_text())
    last = lineage(stages(Record.read(whole.dir), 4), whole.best_member, whole.best_step)[-1]
    assert last.values == {key: (winner["learner"] | winner["replay"])[key] for key in last.values}
    page = (whole.dir / "report.html").read_text("utf-8")
    assert "Lineage" in page and "mathdefault" not in page
    alone = train(whole.dir / "winner.yaml", steps=2, report=False, out=tmp_path / "alone", quiet=True)
    assert alone.member_steps == [2]


def test_a_lineage_goes_back_through_the_teachers_and_leaves_out_what_came_later():
    def transfer(step, teacher, student, lr):
        return {
            "event": "transfer",
            "step": step,
            "teacher": teacher,
            "students": [student],
            "settings": [{"lr": lr}],
        }

    config = {"learner": {"lr": 1}, "replay": {}, "population": {"members": [{"lr": 2}, {"lr": None}, {}]}}
    record = Record(
        config, {}, [], [transfer(10, 1, 0, 3), transfer(20, 0, 2, 4), transfer(30, 1, 2, 5)], None
    )
    found = [(stage.step, stage.member, stage.values["lr"]) for stage in lineage(stages(record, 3), 2, 30)]
    assert found == [(0, 1, 1), (10, 0, 3), (20, 2, 4)]
