"""What learners make of sides, opponents and turns."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from games import Pennies, Turns
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from teams import TEAMS, changed, copied, learner_of, random_batch, stated
from torch.testing import assert_close

from covey.envs import make_vec
from covey.envs.spaces.actions import actions_for
from covey.envs.spaces.seating import seated
from covey.marl.acting.collection import LocalCollector
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.replay.rollouts import RolloutSampler
from covey.marl.rng import Rng
from covey.marl.settings import ReplaySettings
from covey.marl.settings.deterministic import DeterministicSettings
from covey.marl.settings.on_policy import OnPolicySettings
from covey.marl.settings.q_learning import QSettings
from covey.populations.population import Population

SIDES = seated(TEAMS["discrete"], {"rover": ["rover"]}, ())  # agents 0 and 2 against 1


def collector_of(envs):
    return LocalCollector(envs, lambda count: np.zeros(count, int), Rng(0), 0)


def test_vdn_regresses_each_sides_mean_q_on_its_own_reward():
    learner = learner_of(SIDES, [QSettings(mixer="vdn", hidden=8, double=False, huber=None)])
    batch = random_batch(SIDES)
    batch = batch._replace(present=torch.ones_like(batch.present))

    def values(obs):
        return learner.policy_outputs(learner.policy, obs)[0].detach()

    taken = values(batch.obs).gather(1, batch.action[0].long())[:, 0]
    best = values(batch.next_obs).masked_fill(~batch.next_mask[0], -1e9).amax(1) * batch.next_present[0]
    losses = learner._losses(learner._rows(batch))
    for index, side in enumerate(([0, 2], [1])):
        target = batch.reward[0, side].mean(0) + 0.9 * best[side].mean(0)
        assert_close(losses.error[0, index].abs(), (taken[side].mean(0) - target).abs())


@pytest.mark.parametrize("mixer", ["vdn", "qmix"])
def test_one_sides_reward_moves_only_its_own_q_networks(mixer):
    batch = random_batch(SIDES)
    weights = []
    for reward in (batch.reward, batch.reward * torch.tensor([1, -5, 1])[:, None]):
        learner = learner_of(SIDES, [QSettings(mixer=mixer, hidden=8)])
        learner.update(batch._replace(reward=reward))
        weights.append(learner.rows(0)["policy_adam.first0"])
    assert [torch.equal(*pair) for pair in zip(*weights, strict=True)] == [True, False, True]


@pytest.mark.parametrize(
    ("settings", "central"),
    [
        (stated(critic="local"), False),
        (stated(critic="attention"), True),
        (stated(critic="concat", other_actions="policy"), True),
        (DeterministicSettings(critic="concat", hidden=8), True),
    ],
)
@pytest.mark.parametrize("field", ["obs", "action", "next_action", "reward"])
def test_an_opponents_data_reaches_nothing_but_a_central_critics_view(settings, central, field):
    spec = TEAMS["discrete"]
    batch = random_batch(spec)
    own = torch.tensor([1.0, 0, 1])[:, None]
    batch = batch._replace(
        present=batch.present * own,
        next_present=batch.next_present * own,
        watched=batch.present * (1 - own),
        next_watched=batch.next_present * (1 - own),
        next_action=batch.action,
    )
    other = getattr(batch, field).clone()
    other[:, 1] = 1 - other[:, 1]
    rows = []
    for shown in (batch, batch._replace(**{field: other})):
        learner = learner_of(spec, [settings])
        before = copied(learner.rows(0))
        learner.update(shown)
        rows.append(learner.rows(0))
        name = next(name for name in before if name.startswith("policy.network"))
        assert [torch.equal(*x) for x in zip(before[name], rows[-1][name], strict=True)] == [
            False,
            True,
            False,
        ]
    assert bool(changed(*rows)) == (central and field != "reward")


@pytest.mark.parametrize("n_step", [1, 3])
def test_the_replay_shows_a_critic_what_the_opponent_did_next(n_step):
    with make_vec(Pennies) as envs:
        collector, replay, actions = collector_of(envs), ReplayBuffer(envs.spec, 100, n_step), []
        replay.shows_opponents = True
        for _ in range(10):
            chunk = collector.collect(None)
            actions.append(chunk.action[0, 1, 0])
            replay.add(chunk.played_as(np.array([[True, False]])))
    batch = replay.batch(torch.arange(10)[None], torch.ones(1))
    assert batch.present[0].tolist() == batch.next_present[0].tolist() == [[1] * 10, [0] * 10]
    assert batch.watched[0].tolist() == batch.next_watched[0].tolist() == [[0] * 10, [1] * 10]
    assert not batch.reward[0, 1].any()
    assert batch.next_action[0, 1, 0].tolist() == [
        actions[min(t + n_step, t // 5 * 5 + 4)] for t in range(10)
    ]


@given(order=st.text("ab", min_size=2, max_size=6))
def test_advantages_pass_from_turn_to_turn(order):
    gamma, trace = 0.9, 0.5
    settings = OnPolicySettings(
        hidden=8, gamma=gamma, gae_lambda=trace, rollout=2 * len(order), standardize_advantages=False
    )
    with make_vec(Turns, env_args={"order": order}) as envs:
        population = Population(envs.spec, [settings], 0)
        sampler = RolloutSampler(
            ReplayBuffer(envs.spec, 100), population, settings, ReplaySettings(start=0), Rng(0)
        )
        collector = collector_of(envs)
        for _ in 2 * order:
            sampler.add(collector.collect(None))
    learner = population.cohorts[0]
    rollout, goes_on, scale = sampler.rollout()
    value = learner.critic_scaling.restored(learner.critic(rollout.obs, rollout.present, None))[0].detach()
    found = learner.review(rollout, goes_on, scale).advantage[0]
    for agent, (name, pay) in enumerate(zip("ab", (1, -10), strict=True)):
        later, next_value, advantage = len(order), 0.0, 0.0
        for time in reversed([time for time, mover in enumerate(order) if mover == name]):
            reward = sum(gamma**n * pay * (time + n + 1) for n in range(later - time))
            advantage = (
                reward + gamma ** (later - time) * (next_value + trace * advantage) - value[agent, time]
            )
            assert_close(found[agent, [time, time + len(order)]], advantage.expand(2), rtol=1e-4, atol=1e-4)
            later, next_value = time, value[agent, time]


@pytest.mark.parametrize("joint", [1, 1024])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-1),
        spaces.Box(-2, 6, (2, 2)),
        spaces.MultiDiscrete([2, 3], start=[1, 5]),
        spaces.Dict(
            dial=spaces.Box(0, 1, (2,)), pair=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(3)])
        ),
    ],
)
def test_a_scripts_action_reaches_the_environment_as_it_was_given(space, joint):
    actions = actions_for(space, "action", joint)
    space.seed(0)
    for action in (space.sample() for _ in range(10)):
        again = actions.decode(actions.encode(action).astype(np.float32))
        np.testing.assert_allclose(spaces.flatten(space, again), spaces.flatten(space, action), atol=1e-6)


def test_memory_is_refused_where_agents_take_turns():
    with pytest.raises(ValueError, match=r"learner\.lstm: .* take turns"):
        QSettings(lstm=True).check(replace(SIDES, turns=True), ReplaySettings(), 1)


def test_an_epoch_of_a_turn_based_game_holds_each_move_once_and_few_empty_columns():
    settings = OnPolicySettings(hidden=8, rollout=14, epochs=1, batch_size=4, observation_scaling="none")
    with make_vec(Turns, env_args={"order": "abaabab"}) as envs:
        plan = ReplaySettings(start=0)
        population = Population(envs.spec, [settings], 0)
        sampler = RolloutSampler(ReplayBuffer(envs.spec, 100), population, settings, plan, Rng(0))
        collector = collector_of(envs)
        for _ in range(14):
            sampler.add(collector.collect(None))
    batches = list(sampler.batches(14, 0))
    assert [batch.present.shape[-1] for batch in batches] == [4, 4]
    for agent, times in enumerate(([0, 2, 3, 5], [1, 4, 6])):
        seen = torch.cat([batch.obs[0, agent, 0][batch.present[0, agent] > 0] for batch in batches])
        assert sorted(seen.tolist()) == sorted(2 * times)
