"""What the learner and its actors do, all in this process. `test_ray.py` has them on a real Ray."""

import gc
import pickle
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest
import torch
from tiny_runs import POPULATION, PROBES, SOLO, TEAM, changed, events, latest, metrics, run

from covey.envs.errors import InputError, RunError
from covey.experiments import resume
from covey.experiments.cluster import collector as source
from covey.experiments.cluster import evaluators, prefetching, remote, session, training
from covey.experiments.cluster.actor import RayActor, acting_tensors
from covey.experiments.cluster.assignment import Assignment
from covey.experiments.cluster.packets import Orders, Weights, kept, packed
from covey.experiments.config.resolving import open_envs, resolve
from covey.experiments.config.schema import make_config
from covey.experiments.policies import video
from covey.experiments.storage.checkpoints import Checkpoints
from covey.experiments.sweeps import ray_pool
from covey.experiments.sweeps.messages import Job
from covey.experiments.training.progress import Progress
from covey.experiments.training.run_state import RunState
from covey.marl.settings import ALGORITHMS
from covey.marl.settings.learner import OffPolicySettings

ACTORS = {"actors": 2, "ray.chunk": 5, "ray.sync": 1}
OFF_POLICY = [name for name, algo in ALGORITHMS.items() if issubclass(algo.settings, OffPolicySettings)]


class Held:
    def __init__(self, value):
        self.value = value

    def open(self):
        return self.value


@pytest.fixture
def residents(monkeypatch):
    """Calls are carried out at once, unless `fate(resident, method)` gives "hangs", "dies" or "late"."""
    pytest.importorskip("ray")

    class Resident:
        everyone, late, fate = [], [], staticmethod(lambda *_: None)

        def __init__(self, _, kind, *arguments):
            self.inner, self.calls = kind(stack, *arguments), []
            self.everyone.append(self)

        def call(self, method, *arguments):
            call, fate, arguments = Future(), self.fate(self, method), pickle.loads(pickle.dumps(arguments))
            self.calls.append(arguments)
            if fate == "dies":
                call.set_exception(remote.Lost("gone"))
            elif fate == "late":
                self.late.append(lambda: call.set_result(getattr(self.inner, method)(*arguments)))
            elif fate != "hangs":
                call.set_result(getattr(self.inner, method)(*arguments))
            return call

        def kill(self):
            pass

    for module in (source, evaluators):
        monkeypatch.setattr(module, "Remote", Resident)
    monkeypatch.setattr(remote, "_unwrapped", lambda get: get())
    monkeypatch.setattr(remote.Needs, "places", lambda _: 99)
    monkeypatch.setattr(training, "connected", lambda *_: nullcontext(True))
    monkeypatch.setattr(training, "dismiss", lambda _: stack.close())
    monkeypatch.setattr(training, "Parcel", Held)
    with ExitStack() as stack:
        yield Resident


def values(folder, column):
    return [row[column] for row in metrics(folder) if column in row]


@pytest.mark.parametrize("algo", OFF_POLICY)
def test_every_off_policy_learner_keeps_its_ratio_of_updates_with_actors(residents, tmp_path, algo):
    continuous = ALGORITHMS[algo].settings.FAMILY != "q"
    settings = changed(
        SOLO if continuous else TEAM, **ACTORS, steps=100, algo=algo, replay={"prioritized": True}
    )
    settings["learner"].pop("heads", None)
    result = run(settings, tmp_path / "run", eval={"every": 1000})
    assert (result.updates, result.actor_steps) == ((100 - 40) / 4, [50, 50])


@pytest.mark.parametrize("algo", sorted(set(ALGORITHMS) - set(OFF_POLICY)))
def test_an_on_policy_learner_is_refused_actors(algo):
    with pytest.raises(InputError, match=f"actors: algo={algo} is on-policy"):
        make_config(None, {"env": "CartPole-v1", "algo": algo, "actors": 2})


def test_an_actor_that_never_answers_holds_nobody_up_and_no_queue_grows(residents, tmp_path):
    residents.fate = staticmethod(lambda who, _: "hangs" if who is residents.everyone[0] else None)
    result = run(SOLO, tmp_path / "run", **ACTORS)
    assert result.actor_steps == [0, 240]
    slow, fast = residents.everyone[:2]
    assert (len(slow.calls), len(fast.calls)) == (source.DEPTH, 240 // 10 + source.DEPTH)
    # A packet waits behind one other, so its first step is 20 steps late and its last 28: at 4 an update,
    # 5 to 7 updates.
    assert 5 <= values(result.dir, "actors/weights_age")[-1] <= 7
    assert values(result.dir, "actors/actions_per_version")[-1] == 10
    assert set(values(result.dir, "actors/queue_depth")) == {1}
    assert set(values(result.dir, "actor/0/steps_per_second")) == {0}


def test_each_actor_explores_at_its_own_rate(residents, tmp_path):
    result = run(SOLO, tmp_path / "run", **ACTORS | {"actors": 3}, algo="td3", steps=100)
    bold, middle, careful = (values(result.dir, f"actor/{i}/exploration")[-1] for i in range(3))
    assert bold > middle > careful > 0


def test_learning_goes_on_during_an_evaluation_whose_own_weights_are_kept(residents, tmp_path):
    def fate(who, method):
        return "late" if method == "compare" and not who.calls else None

    def on_log(row):
        if row["step"] == 140:
            residents.late.pop()()

    residents.fate = staticmethod(fate)
    result = run(POPULATION, tmp_path / "run", on_log, **ACTORS, stop_at_return=-1e9)
    (row,) = (row for row in metrics(result.dir) if "eval/return" in row)
    assert (row["eval/step"], row["step"], result.best_step, result.steps) == (60, 142, 60, 142)
    assert row["eval/stochastic_return"] != row["eval/return"]
    judged = residents.everyone[2].calls[0][0]["members"][result.best_member]["tensors"]
    for kept_as, same in ((Checkpoints(result.dir).load("best"), True), (latest(result.dir), False)):
        weights = kept_as["policies"]["members"][result.best_member]["tensors"]["network.weights"]
        assert np.array_equal(weights, judged["network.weights"]) == same


def test_resuming_keeps_the_weights_that_reached_the_target(residents, tmp_path):
    first = run(SOLO, tmp_path / "run", **ACTORS, stop_at_return=-1e9)
    assert latest(first.dir)["training"]["judge"]["best"]["step"] == first.best_step


def test_a_sweep_refuses_actors_that_would_wait_for_its_own_cpus():
    with pytest.raises(InputError, match="leave it out"):
        ray_pool._Work.of(Job(0, "check", changed(SOLO, **ACTORS, **{"ray.address": "auto"})))


def test_a_dead_evaluator_is_replaced_and_an_actor_that_keeps_dying_ends_the_run(residents, tmp_path):
    residents.fate = staticmethod(lambda who, _: "dies" if residents.everyone.index(who) in (0, 2) else None)
    result = run(SOLO, tmp_path / "run", **ACTORS)
    assert [event["actor"] for event in events(result.dir, "actor_restarted")] == [0]
    assert values(result.dir, "eval/step") == [60, 120, 180, 240] and min(result.actor_steps) > 0
    residents.fate = staticmethod(lambda *_: "dies")
    with pytest.raises(RunError, match="actor 0 died 5 times in a row"):
        run(SOLO, tmp_path / "other", **ACTORS)


def test_a_resumed_run_may_change_the_number_of_actors_but_not_to_none(residents, tmp_path):
    first = run(SOLO, tmp_path / "run", **ACTORS, steps=100)
    assert resume(first.dir, steps=160, actors=3, quiet=True).actor_steps == [70, 70, 20]
    seeds = [who.inner.collector.envs.seed for who in residents.everyone if isinstance(who.inner, RayActor)]
    assert len(set(seeds)) == 5
    with pytest.raises(InputError, match="cannot gain or lose all of them"):
        resume(first.dir, steps=200, actors=0)


@pytest.mark.parametrize("actors", [0, 2])
def test_a_finished_runs_replay_and_population_are_freed_at_once(residents, tmp_path, monkeypatch, actors):
    """A sweep's worker does one run after another, and a full garbage collection is rare."""
    build, parts = RunState.__init__, []

    def remembered(self, *arguments):
        build(self, *arguments)
        parts.extend(map(weakref.ref, (self.replay, self.population)))

    monkeypatch.setattr(RunState, "__init__", remembered)
    gc.disable()
    try:
        run(
            POPULATION, tmp_path / "run", **ACTORS | {"actors": actors, "learner.lstm": not actors}, steps=100
        )
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()


@pytest.fixture
def pair():
    """Makes a learner, an actor of its, and the actor's orders with the learner's weights."""
    with ExitStack() as stack:

        def make(settings, **changes):
            config = resolve(make_config(None, changed(settings, actors=1, **changes)))
            envs = stack.enter_context(open_envs(config, None, config.num_envs, 0))
            learner = RunState(config, envs, envs)

            def orders(version, **changes):
                weights = Weights(version, version, Held(acting_tensors(config, learner.population)))
                scalings = learner.replay.reward_scaling, learner.replay.state_scaling
                rest = learner.controller.chances, learner.controller.healthy, scalings
                return Orders(weights, 0.0, *rest)._replace(**changes)

            return learner, RayActor(stack, Assignment.of(config, None, True), seed=1), orders

        yield make


def test_a_packet_gives_back_the_steps_that_went_into_it(pair):
    learner, _, _ = pair(SOLO, env=f"{PROBES}:Faulty", env_args={"fault": "raises", "after": 10**6})
    originals, copies = [], []
    for _ in range(30):
        chunk = learner.loop.collector.collect(None)
        originals.append(pickle.loads(pickle.dumps(chunk)))
        copies.append(kept(chunk))
    assert sum(chunk.step.done.any() for chunk in originals) > 1
    for ours, theirs in zip(packed(copies).chunks(), originals, strict=True):
        np.testing.assert_equal(ours._replace(step=None), theirs._replace(step=None))
        for name, array in theirs.step._asdict().items():
            rows = theirs.step.done if name.startswith("final_") else slice(None)
            np.testing.assert_equal(getattr(ours.step, name)[rows], array[rows])


@pytest.mark.parametrize(
    ("probe", "changes"),
    [("dot", {"algo": "dqn", "wrappers.frame_stack": 3}), ("Overseen", {"algo": "qmix"})],
)
def test_frames_and_global_states_reach_the_replay_as_they_do_without_packets(pair, probe, changes):
    own = {"env": f"{PROBES.with_name('pictures.py')}:{probe}", "replay.prioritized": True, "ray.chunk": 12}
    learner, actor, orders = pair(SOLO, **own, **changes)
    actor.play(orders(1))
    for chunk in actor.play(orders(1)).packet.chunks():
        assert np.isfinite(chunk.error).all() and (chunk.step.obs.dtype == np.uint8) == (probe == "dot")
        learner.sampler.add(chunk)
    rows, gamma = torch.arange(24)[None], learner.population.gamma
    arrived, played = learner.replay.batch(rows, gamma), actor.sampler.replay.batch(rows + 24, gamma)
    assert (arrived.state is not None) == (probe == "Overseen")
    torch.testing.assert_close(arrived, played, rtol=0, atol=0)


def test_the_evaluator_films(residents, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "ENOUGH_FRAMES", 2)
    result = run(TEAM, tmp_path / "run", **ACTORS, steps=60, eval={"video": True})
    assert [(file.stem, file.stat().st_size > 0) for file in result.dir.glob("videos/*")] == [
        ("step-000000060", True)
    ]


def test_first_priorities_are_the_errors_that_the_learner_would_find(pair):
    learner, actor, orders = pair(POPULATION, replay={"prioritized": True}, ray={"chunk": 20})
    learner.replay.reward_scaling[1] = 0.3
    for cohort in (*learner.population.cohorts, *actor.population.cohorts):
        cohort.rng.generator.manual_seed(0)
    actor.play(orders(1, weights=None))
    chunks = []
    for chunk in actor.play(orders(1)).packet.chunks():
        learner.sampler.add(chunk)
        chunks.append(chunk.error)
    errors = learner.sampler.appraise(40)
    np.testing.assert_allclose(np.concatenate(chunks), errors, rtol=1e-5)
    np.testing.assert_allclose(learner.sampler.state_dict()["priorities"], (errors + 1e-3) ** 0.6, rtol=1e-5)


@pytest.mark.parametrize(
    ("sync", "changes_at"), [(1, [5, 10, 15, 20, 25]), (16, [8, 16, 24]), ("episode", [13, 26])]
)
def test_an_actor_takes_up_new_weights_only_when_they_are_due(pair, sync, changes_at):
    _, actor, orders = pair(SOLO, ray={"chunk": 5, "sync": sync})
    versions = np.concatenate([actor.play(orders(version)).updates for version in range(1, 7)])
    assert (np.flatnonzero(np.diff(versions)) + 1).tolist() == changes_at


def test_an_actor_picks_a_member_for_each_episode_and_drops_a_diverged_one(pair):
    _, actor, orders = pair(POPULATION, ray={"chunk": 10})
    only = np.eye(3)
    given = [orders(1, chances=only[2]), orders(1, chances=only[0])]
    given.append(orders(1, chances=only[1], healthy=np.array([False, True, True])))
    members = np.concatenate([actor.play(x).packet.columns["member"][:, 0] for x in given])
    assert members.tolist() == [2] * 13 + [0] * 7 + [1] * 10


def test_a_prefetched_batch_gives_its_errors_to_its_own_rows(pair, monkeypatch):
    learner, actor, orders = pair(SOLO, replay={"prioritized": True, "alpha": 1}, ray={"chunk": 60})
    for chunk in actor.play(orders(1)).packet.chunks():
        learner.sampler.add(chunk)
    sample, drawn, done = learner.sampler.sample, [], 0
    monkeypatch.setattr(learner.sampler, "sample", lambda steps: drawn.append(steps) or sample(steps))
    monkeypatch.setattr(prefetching, "WORTH_A_THREAD_BYTES", 0)
    with ThreadPoolExecutor(1) as pool:
        buffer, ahead = prefetching.Prefetching(learner.sampler, pool, 0.25, total=120), []
        for steps in range(44, 121, 4):
            for batch in buffer.batches(steps, done):
                buffer.reprioritize(100 + batch.action[:, 0, 0])  # an error that tells the row
                done += 1
                ahead.append(len(drawn) - done)
    assert done == 20 and sum(ahead) >= 15 and max(ahead) == 1
    priorities = torch.from_numpy(learner.sampler.state_dict()["priorities"])
    actions = torch.from_numpy(learner.replay.rows.action[: len(priorities), 0, 0])
    touched = priorities > 90
    assert touched.sum() > 10
    torch.testing.assert_close(priorities[touched], 100.001 + actions[touched])


def test_the_display_shows_how_the_actors_do(residents, tmp_path, capsys):
    row = metrics(run(SOLO, tmp_path / "run", **ACTORS, steps=100).dir)[-1]
    row |= {"actor/0/steps_per_second": 1234, "actor/1/steps_per_second": 56, "updates_per_second": 78}
    with Progress(100, 0, "run") as progress:
        progress.show(row, [])
    shown = capsys.readouterr().err
    assert "actors' steps/s 1,234 | 56, updates/s 78" in shown and "10 actions a version, queue 3.0" in shown


def test_missing_ray_is_named_with_the_way_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setattr(session, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"actors: needs Ray.*pip install 'covey\[ray\]'"):
        run(SOLO, tmp_path / "run", actors=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("program", "timeout", "message"),
    [
        ("import time; time.sleep(600)", 0.2, "within ray.timeout=0.2 seconds"),
        ("raise ConnectionError('another\\nversion')", 240, r"\(ConnectionError: another version\)"),
    ],
)
def test_a_cluster_that_cannot_be_joined_is_given_up(monkeypatch, program, timeout, message):
    monkeypatch.setattr(session, "_PROBE", program)
    with pytest.raises(InputError, match=message):
        session._probe("ray.address", "auto", timeout)


@pytest.mark.parametrize(
    ("ray", "message"),
    [
        ({"address": "ray://head:10001"}, "ray.address: 'ray://head:10001' is not an address"),
        ({"address": "head"}, "HOST:PORT"),
        ({"cpus": 1.5}, "ray.cpus: Ray cannot grant 1.5"),
        ({"sync": "episodes"}, "did you mean episode"),
    ],
)
def test_settings_that_ray_cannot_use_are_refused(ray, message):
    with pytest.raises(InputError, match=message):
        make_config(None, {"env": "CartPole-v1", "ray": ray})


def test_info_comes_from_actors_and_evaluators_and_a_callback_stops_them(residents, tmp_path):
    class Stop:
        def on_episode(self, run, episode):
            if run.step >= 80 and episode["info"]["collisions"] == episode["return"]:
                run.stop()

    settings = SOLO | {"env": "reporting:Errand", "log": {"every": 20, "info": {"sum": ["collisions"]}}}
    result = run(settings, tmp_path / "run", **ACTORS, callbacks=[Stop()], **{"eval.env_args": {"length": 6}})
    assert set(values(result.dir, "train/info/age")) == {4}
    assert values(result.dir, "train/info/collisions") == values(result.dir, "train/return")
    assert set(values(result.dir, "eval/info/age")) == {result.info["age"]} == {6}
    assert 80 <= result.steps == values(result.dir, "eval/step")[-1] < 100
