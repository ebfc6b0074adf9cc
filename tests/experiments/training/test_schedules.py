"""`learner.lr_scale` and `learner.horizon_scale` reach every learner, and depend on the step alone."""

import pytest
from tiny_runs import POPULATION, SOLO, assert_same, changed, contents, run

from covey.envs.errors import InputError
from covey.experiments import resume, train

DECAY = {"lr_scale": "linear:200,1,0.1", "horizon_scale": "linear:200,0.1,1"}
RANGE = {"log": [1e-4, 1e-2]}
SEARCH = {"size": 3, "search": {"lr": RANGE, "weight_decay": RANGE}, "transfer": {"every": 40}}
ON_POLICY = SOLO | {"algo": "ppo", "learner": {"hidden": 8, "rollout": 10, "batch_size": 10}, "replay": {}}


def tensors(result):
    return {key: x for key, x in contents(result.dir).items() if "latest" in key and "tensors" in key}


@pytest.mark.parametrize(
    "settings",
    [SOLO, changed(SOLO, algo="td3"), ON_POLICY, changed(SOLO, algo="dqn", env="CartPole-v1")],
    ids=lambda settings: settings["algo"],
)
def test_constant_scales_are_another_learning_rate_and_discount(settings, tmp_path):
    rates = ["lr"] if settings["algo"] == "dqn" else ["lr", "critic_lr"]
    scales = {"lr_scale": 0.25, "gamma": 0.875, "horizon_scale": 0.5}
    scaled = run(settings, tmp_path / "scaled", learner=dict.fromkeys(rates, 2**-8) | scales)
    plain = run(settings, tmp_path / "plain", learner=dict.fromkeys(rates, 2**-10) | {"gamma": 0.75})
    assert tensors(scaled) and tensors(scaled) == tensors(plain)


def test_members_follow_the_schedules_through_changes_of_settings(tmp_path):
    seen = []

    class Watch:
        def on_log(self, run, row):
            population = run._controller.population
            for member in range(3):
                cohort, place = population.place(member)
                given = population.settings(member).lr * max(0.1, 1 - 0.9 * row["step"] / 200)
                seen.append(given)
                assert [cohort.lr[place], cohort.critic_lr[place]] == pytest.approx([given] * 2)
                horizon = 100 * min(1, 0.1 + 0.9 * row["step"] / 200)
                assert population.gamma.tolist() == pytest.approx([1 - 1 / horizon] * 3)

    run(SOLO, tmp_path / "run", learner=DECAY, population=SEARCH, callbacks=[Watch()])
    assert len(set(seen)) > 20


@pytest.mark.parametrize(
    "settings", [POPULATION, changed(SOLO, population=SEARCH, replay={"recency": "linear:200,1,3"})]
)
def test_it_resumes_exactly(settings, tmp_path):
    run(settings, tmp_path / "parts", learner=DECAY, steps=80)
    for steps in (134, 240):
        resume(tmp_path / "parts", steps=steps, quiet=True)
    assert_same(tmp_path / "parts", run(settings, tmp_path / "whole", learner=DECAY).dir)


@pytest.mark.parametrize(
    ("scale", "spent"), [("linear:4,1.6,0.02", True), ("linear:4,1,0.5", False), ("linear:6,1,0", False)]
)
def test_a_run_that_outlasts_its_rates_is_pointed_out_new_or_extended(scale, spent, tmp_path, caplog):
    short = run(SOLO, tmp_path / "short", learner={"lr_scale": scale}, steps=4)
    assert "lr_scale" not in caplog.text
    resume(short.dir, steps=8, quiet=True)
    assert ("give linear:8,1.6,0.02" in caplog.text) == spent
    caplog.clear()
    run(SOLO, tmp_path / "long", learner={"lr_scale": scale}, steps=8)
    assert ("lr_scale" in caplog.text) == spent


@pytest.mark.parametrize("key", ["lr_scale", "horizon_scale"])
@pytest.mark.parametrize("scale", [-1, "linear:100,1,-1", "cosine", float("nan")])
def test_a_bad_scale_is_refused(key, scale, tmp_path):
    with pytest.raises(InputError, match=f"learner.{key}"):
        run(SOLO, tmp_path / "run", learner={key: scale})


@pytest.mark.parametrize("recency", [0.5, "linear:100,1,101", "cosine", float("nan")])
def test_a_bad_recency_is_refused(recency, tmp_path):
    with pytest.raises(InputError, match=r"replay\.recency"):
        run(SOLO, tmp_path / "run", replay={"recency": recency})


@pytest.mark.parametrize("algo", ["ppo", "rainbow", "r2d2"])
def test_recency_is_refused_where_it_would_do_nothing(algo, tmp_path):
    with pytest.raises(InputError, match=r"replay\.recency"):
        train(env="CartPole-v1", algo=algo, replay={"recency": 2}, out=tmp_path / "run")
