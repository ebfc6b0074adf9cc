"""Collection, the schedule of updates, and evaluation."""

import gymnasium as gym
import numpy as np
import probes
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from teams import learner_of, stated

from covey.envs import make_vec
from covey.marl.acting.collection import LocalCollector
from covey.marl.acting.evaluation import evaluate
from covey.marl.loop import TrainingLoop
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.replay.rollouts import RolloutSampler
from covey.marl.replay.sampler import Sampler
from covey.marl.rng import Rng
from covey.marl.settings import ReplaySettings
from covey.marl.settings.on_policy import OnPolicySettings
from covey.populations.population import Population


class Countdown(gym.Env):
    """Lasts 1 to 9 steps and pays `pay` for each. Shows the steps left, plus 100."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,)), gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 10))
        return np.float32([100 + self.left]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([100 + self.left]), self.pay, self.left == 0, False, {}


class Recorder:
    """A learner that only takes notes."""

    gamma = torch.tensor([0.9])

    def __init__(self, spec):
        self.spec, self.batches, self.acted, self.scaling = spec, [], 0, None

    def act(self, obs, mask, members, rng, memory, rate):
        self.acted += len(obs)
        return np.zeros((*obs.shape[:2], 1), np.float32)

    def update(self, batch):
        self.batches.append(batch)

    def rescale(self, mean, scale):
        self.scaling = mean.item(), scale.item()


def loop_of(copies, start, pay=1.0, env=Countdown, **changes):
    envs = make_vec(env, copies, env_args={"pay": pay})
    collector = LocalCollector(envs, lambda count: np.zeros(count, int), Rng(0), 0)
    learner, plan = Recorder(envs.spec), ReplaySettings(start=start)
    sampler = Sampler(ReplayBuffer(envs.spec, 5000), learner, stated(**changes), plan, Rng(1))
    return TrainingLoop(collector, sampler, learner)


@given(
    copies=st.sampled_from([1, 3, 8]),
    start=st.sampled_from([0, 1, 10, 24]),
    per_hundred=st.sampled_from([4, 10, 70, 200]),
    every=st.sampled_from([1, 7, 20]),
)
def test_updates_keep_pace_with_the_steps_after_the_warm_up(copies, start, per_hundred, every):
    loop = loop_of(copies, start, updates_per_step=per_hundred / 100, update_every=every)
    for steps in range(copies, 80, copies):
        loop.advance()
        earning = max(0, steps - start) // every * every
        assert len(loop.learner.batches) == loop.updates == earning * per_hundred // 100
    assert loop.learner.acted == copies * sum(begun >= start for begun in range(0, steps, copies))


@pytest.mark.parametrize(("recency", "power"), [(1, 1), (2, 2), ("linear:1000,1,9", 5)])
def test_a_drawn_step_s_age_is_a_uniform_number_to_the_power_of_recency(recency, power, monkeypatch):
    loop = loop_of(4, 10**6, batch_size=50_000)
    for _ in range(2000):  # the replay wraps
        loop.advance()
    replay = loop.replay
    loop.sampler.plan = ReplaySettings(recency=recency)
    monkeypatch.setattr(replay, "batch", lambda rows, *_: rows.numpy())
    rows = loop.sampler.sample(500)
    assert 0 < replay.oldest <= rows.min() and rows.max() == replay.transitions.stop - 1
    ages = (replay.transitions.stop - rows) / (replay.transitions.stop - replay.oldest)
    for share in (0.01, 0.25, 0.9):
        assert np.mean(ages <= share) == pytest.approx(share ** (1 / power), abs=0.01)


@pytest.mark.parametrize(("scaling", "reward"), [("scale", -1), ("standardize", 0), ("none", -40)])
def test_the_first_update_already_sees_scaled_rewards_and_observations(scaling, reward):
    loop, seen = loop_of(4, 200, pay=-40.0, reward_scaling=scaling, updates_per_step=0.25), []
    while not loop.updates:
        seen += [] if loop.warm else loop.collector.envs.current.obs.flatten().tolist()
        loop.advance()
    np.testing.assert_allclose(loop.learner.batches[0].reward, reward, atol=1e-6)
    np.testing.assert_allclose(loop.learner.scaling, [np.mean(seen), 1 / np.std(seen)], rtol=1e-6)


class Jackpot(Countdown):
    steps = 0

    def step(self, action):
        self.steps += 1
        self.pay = 100.0 if self.steps == 30 else -0.001
        return super().step(action)


def test_a_first_large_reward_never_reaches_a_rollout_at_the_scale_of_the_small_ones():
    envs, settings = make_vec(Jackpot, 1), OnPolicySettings(hidden=4, rollout=8, epochs=1)
    learner, plan = Population(envs.spec, [settings], 0), ReplaySettings(start=8)
    sampler = RolloutSampler(ReplayBuffer(envs.spec, 100), learner, settings, plan, Rng(1))
    loop = TrainingLoop(LocalCollector(envs, lambda count: np.zeros(count, int), Rng(0), 0), sampler, learner)
    for _ in range(32):
        loop.advance()
    assert 1 < learner.cohorts[0].critic_scaling.deviation < 10


def test_a_first_large_reward_never_reaches_an_update_at_the_scale_of_the_small_ones():
    loop = loop_of(1, 20, env=Jackpot, reward_scaling="scale", batch_size=256)
    for _ in range(60):
        loop.advance()
    assert 1 < max(batch.reward.max() for batch in loop.learner.batches) < 30


def test_one_member_plays_a_whole_episode_and_is_credited_with_it():
    tickets = iter(range(10_000))
    collector = LocalCollector(make_vec(Countdown, 3), lambda n: [next(tickets) for _ in range(n)], Rng(0), 0)
    played, reported = [], []
    for _ in range(40):
        chunk = collector.collect(None)
        played += chunk.member.tolist()
        reported += list(zip(*chunk.episodes[:3], strict=True)) if chunk.episodes else []
    assert len(reported) > 10
    assert all(played.count(member) == length == returns[0] for member, returns, length in reported)


@pytest.mark.parametrize("probe", [probes.mask_in_info, probes.relay, probes.mixed])
def test_what_real_environments_store_gives_finite_updates(probe):
    envs = make_vec(probe, 2)
    collector, replay = (
        LocalCollector(envs, lambda n: np.zeros(n, int), Rng(0), 0),
        ReplayBuffer(envs.spec, 100, 3),
    )
    for _ in range(20):  # the probes raise on an illegal action
        replay.add(collector.collect(None))
    learner = learner_of(envs.spec, [stated(critic="attention", logit_penalty=0.01)])
    for _ in range(2):
        assert learner.update(replay.sample(learner.gamma, 64, Rng(0))).metrics.isfinite().all()


def policy_for(envs):
    return learner_of(envs.spec, [stated()]).policy


def test_evaluation_does_not_favour_short_episodes_and_counts_its_steps():
    envs = make_vec(Countdown, 8)
    found = evaluate(envs, policy_for(envs), 403, seed=0, max_length=100)
    assert found.returns.shape == (403, 1) and found.steps == found.returns.sum()
    assert found.returns.mean() == pytest.approx(5, abs=4 * np.std(range(1, 10)) / 403**0.5)


def test_a_seed_gives_the_same_episodes_whatever_was_played_before():
    envs = make_vec(Countdown, 3)
    first, other, again = (evaluate(envs, policy_for(envs), 10, seed, 100).returns for seed in (0, 50, 0))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_evaluation_reports_the_true_return_under_a_delayed_reward_and_warns_of_a_cut(caplog):
    delayed, plain = make_vec(Countdown, 4, wrappers={"delay_reward": 5}), make_vec(Countdown, 4)
    whole = evaluate(plain, policy_for(plain), 12, 0, 100).returns
    assert not caplog.text
    assert np.array_equal(evaluate(delayed, policy_for(plain), 12, 0, 3).returns, whole.clip(max=3))
    assert f"{(whole > 3).sum()} of 12 evaluation episodes were cut off" in caplog.text
