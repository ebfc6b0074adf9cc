"""The update of `ddpg`, `td3` and `maddpg` against a plain calculation, and how their policies explore."""

import numpy as np
import pytest
import torch
from plain_ddpg import PlainMember
from plain_sac import member_of
from taping import assert_replay_is_faithful
from teams import (
    STATED,
    TEAMS,
    changed,
    copied,
    filled_replay,
    learner_of,
    random_batch,
    seeded,
    spoiled_where_absent,
)
from torch.testing import assert_close

from covey.envs.errors import InputError
from covey.experiments.config.resolving import resolve
from covey.experiments.config.schema import make_config
from covey.marl.algorithms.imitation import Outputs, Peers
from covey.marl.kernels.calling import computing
from covey.marl.rng import Rng
from covey.marl.settings.deterministic import DeterministicSettings
from covey.populations import transfer
from covey.populations.audit import distances
from covey.populations.population import Population
from covey.populations.settings import TransferSettings

COMMON = {key: value for key, value in STATED.items() if key in DeterministicSettings.model_fields}
DDPG = {"twin_critics": False, "target_noise": 0.0, "policy_delay": 1, "noise_type": "ou"}
TD3 = {"twin_critics": True, "target_noise": 0.8, "target_noise_clip": 0.9, "policy_delay": 2}
MADDPG = DDPG | {"critic": "concat", "gumbel_temperature": 0.7}
ALL = MADDPG | TD3 | {"share_weights": True, "layer_norm": True, "logit_penalty": 0.1}
MIXED = TEAMS["mixed"]


def stated(**changes):
    return DeterministicSettings(**COMMON | changes)


def weighted(batch):
    return batch._replace(weight=torch.rand(batch.reward[:, :1].shape, generator=seeded(0)))


@pytest.mark.parametrize(
    ("team", "changes", "prioritised"),
    [
        ("solo", DDPG, False),
        ("solo", TD3, True),
        ("box", TD3 | {"policy_delay": 3, "logit_penalty": 0.1}, False),
        ("box", MADDPG, True),
        ("discrete", MADDPG, False),
        ("discrete", ALL, True),
        ("mixed", MADDPG, False),
        ("mixed", ALL, True),
    ],
)
def test_updates_equal_a_plain_calculation_for_each_agent(team, changes, prioritised):
    learner = learner_of(TEAMS[team], [stated(weight_decay=0.01, **changes)])
    learner.policy.scaling.mean[:, :, :3], learner.policy.scaling.scale[:] = 0.2, 1.5
    plain = PlainMember(learner, 0)
    for seed in range(3):
        batch = random_batch(TEAMS[team], seed=seed)
        batch = weighted(batch) if prioritised else batch
        found, (metrics, errors) = learner.update(batch), plain.update(member_of(batch, 0))
        assert_close(found.metrics[:, 0], metrics, rtol=1e-4, atol=1e-5)
        assert_close(found.errors, errors[None] if prioritised else None, rtol=1e-4, atol=1e-5)
    assert_close(PlainMember(learner, 0).weights(), plain.weights(), rtol=0, atol=1e-4)


def test_errors_are_those_of_an_update_and_change_nothing():
    learner, batch = learner_of(MIXED, [stated(**ALL | {"policy_delay": 1})]), weighted(random_batch(MIXED))
    before, errors = copied(learner.rows(0)), learner.errors(batch)
    assert not changed(before, learner.rows(0))
    assert_close(errors, learner.update(batch).errors)


@pytest.mark.parametrize(("size", "critic_steps"), [(20, 3), (2, 2)])
def test_the_critics_step_once_for_each_share_and_the_policy_once(size, critic_steps):
    learner = learner_of(MIXED, [stated(**ALL | {"policy_delay": 3})])
    assert learner.update(random_batch(MIXED, size=size)).metrics.isfinite().all()
    assert (learner.critic_adam.steps.item(), learner.policy_adam.steps.item()) == (critic_steps, 1)


def test_an_update_of_the_policy_alone_leaves_the_critics():
    learner = learner_of(MIXED, [stated(**ALL)])
    before = copied(learner.rows(0))
    learner.update(random_batch(MIXED), policy_only=True)
    moved = {name.partition(".")[0] for name in changed(before, learner.rows(0))}
    assert moved == {"policy", "target_policy", "policy_adam"}


@pytest.mark.parametrize("fused", [True, False])
def test_a_stack_equals_separate_learners_even_beside_a_diverged_one(fused):
    unlike = [{"lr": 1e-2, "tau": 0.1}, {"lr": 1e-3, "tau": 1.0, "critic_lr": 3e-2}, {}]
    members = [stated(**ALL | own, critic_gradient_clip=0.1, policy_gradient_clip=0.05) for own in unlike]
    stack, alone = learner_of(MIXED, members), [learner_of(MIXED, [members[i]], [i]) for i in range(2)]
    for tensor in stack.rows(2).values():
        tensor.fill_(torch.nan)
    with computing(fused=fused):
        for seed in range(2):
            batch = weighted(random_batch(MIXED, 3, seed=seed))
            metrics, errors = stack.update(batch)
            for i, one in enumerate(alone):
                wanted = one.update(batch.map(lambda x, i=i: x[i : i + 1]))
                assert_close((metrics[:, i], errors[i]), (wanted.metrics[:, 0], wanted.errors[0]))
                assert_close(stack.rows(i), one.rows(0))
    assert metrics[:, 2].isnan().all()


def test_garbage_in_the_rows_of_absent_agents_changes_nothing():
    batch, other = weighted(random_batch(MIXED)), random_batch(MIXED, seed=1)
    spoiled = spoiled_where_absent(batch, other)
    clean, dirty = (learner_of(MIXED, [stated(**ALL)]) for _ in range(2))
    assert_close(clean.update(batch), dirty.update(spoiled), rtol=0, atol=0)
    assert not changed(clean.rows(0), dirty.rows(0))


def trained(team):
    members = [stated(**ALL, hidden=hidden) for hidden in (8, 4, 8)]
    population, replay = Population(TEAMS[team], members, 0, mutual=True), filled_replay(TEAMS[team])
    rng, memory, seen = Rng(0), np.zeros((3, 3, population.memory_size), np.float32), []
    for turn in range(3):
        seen.append(population.update(weighted(replay.sample(population.gamma, 21, rng))).clone())
        obs, mask = replay.rows.obs[turn : turn + 3], replay.rows.mask[turn : turn + 3]
        seen.append(population.act(obs, mask, np.arange(3), rng, memory, 0.4 * turn))
    lessons = TransferSettings(epochs=1, batches=2, loss="rlbc")
    transfer.distill(population, 0, [1], replay, lessons, rng)
    return [population.rows(member) for member in range(3)], population.totals, seen, memory


@pytest.mark.parametrize("team", ["discrete", "mixed"])
def test_taped_updates_acting_and_distillation_are_faithful(team):
    assert_replay_is_faithful(lambda: trained(team))


def test_an_update_never_waits_for_the_host():
    population = Population(MIXED, [stated(**ALL)] * 2, 0, "meta", mutual=True)
    errors = population.update(weighted(random_batch(MIXED, 2)).map(lambda x: x.to("meta")))
    assert errors.is_meta and errors.shape == (2, 20)


def test_mutual_learning_pulls_actions_and_q_values_toward_a_peers():
    learner, peer = (learner_of(MIXED, [stated(weight_decay=0.01, **ALL)], [number]) for number in (0, 1))
    plain, batch, one = PlainMember(learner, 0), random_batch(MIXED), torch.ones(1, 1)
    found = learner.update(batch, Peers(Outputs(*(x[None] for x in peer.outputs(batch))), one, one))
    wanted = plain.update(member_of(batch, 0), [PlainMember(peer, 0)])[0]
    assert_close(found.metrics[:, 0], wanted, rtol=1e-4, atol=1e-5)
    assert_close(PlainMember(learner, 0).weights(), plain.weights(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("policy", "critics", "kl_weight"), [(True, False, 1), (False, True, 1), (True, True, 0.8)]
)
def test_the_imitation_loss_equals_a_plain_calculation(policy, critics, kl_weight):
    learners = [learner_of(MIXED, [stated(**ALL, hidden=hidden)]) for hidden in (8, 6)]
    (student, teacher), batch = (PlainMember(learner, 0) for learner in learners), random_batch(MIXED)
    found = learners[0].imitation_loss(
        batch, learners[1], policy=policy, critics=critics, kl_weight=kl_weight
    )
    wanted, rows = 0, member_of(batch, 0)
    for i in range(3):
        own = kl_weight * student.distance(teacher, i, rows) - (1 - kl_weight) * student.value(
            teacher, i, rows
        )
        loss = policy * own + critics * student.q_error(teacher, i, rows).sum(0)
        wanted += (loss * rows.present[i]).mean()
    assert_close(found, wanted)


def test_distillation_brings_a_student_and_its_targets_to_the_teacher():
    members = [stated(**ALL, hidden=hidden, policy_output_scale=3.0) for hidden in (8, 16)]
    population, replay = Population(MIXED, members, 0), filled_replay(MIXED)
    before = distances(population, replay, 0)
    with computing():
        lessons = TransferSettings(epochs=1, batches=60, batch_size=64, lr=1e-2)
        transfer.distill(population, 0, [1], replay, lessons, Rng(0))
    after, rows = distances(population, replay, 0), population.rows(1)
    assert after.kl[0, 1] < before.kl[0, 1] / 5 and after.q_error[0, 1] < before.q_error[0, 1] / 5
    for name in ("policy.network.weights", "critic.head.weights"):
        assert torch.equal(rows["target_" + name], rows[name])


def copies_of_one_state(copies, **changes):
    """A mixed team's policy, and that state. Agent 0 may not take action 0."""
    policy, batch = learner_of(MIXED, [stated(**ALL | changes)]).policy, random_batch(MIXED, size=1)
    batch.mask[0, 0, :, 0] = torch.tensor([False, True, True])
    obs, mask = (x[0, ..., 0].expand(copies, -1, -1).contiguous().numpy() for x in batch[:2])
    return policy, obs, mask


@pytest.mark.parametrize(("noise_type", "kept"), [("gaussian", 0.0), ("ou", 0.7)])
def test_each_copy_has_noise_of_its_own_with_the_stated_deviation_and_correlation(noise_type, kept):
    policy, obs, mask = copies_of_one_state(4000, noise_type=noise_type, ou_theta=0.3)
    rng, memory = Rng(0), np.zeros((4000, 3, policy.memory_size), np.float32)
    greedy = policy.act(obs, mask)[0, :, 1]
    shifts = [policy.act(obs, mask, rng, memory, 0.05)[0, :, 1] - greedy for _ in range(12)]
    assert not greedy.std(0).round(4).any()
    np.testing.assert_allclose(shifts[0].std(0), 0.05, rtol=0.05)
    np.testing.assert_allclose(shifts[-1].std(0), 0.05 / np.sqrt(1 - kept**2), rtol=0.05)
    np.testing.assert_allclose(shifts[-1].mean(0), 0, atol=0.005)
    correlations = np.corrcoef([shifts[-1][:, 0], shifts[-2][:, 0], shifts[-1][:, 1]])[0]
    np.testing.assert_allclose(correlations, [1, kept, 0], atol=0.05)


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_a_discrete_agent_draws_from_its_softmax_or_at_the_rate_from_all_legal_actions(rate):
    policy, obs, mask = copies_of_one_state(4000, noise_type="gaussian", policy_output_scale=20.0)
    logits = policy.network(policy.scaling(torch.tensor(obs[0, ..., None])))[0, 0, 1:, 0].detach()
    assert logits.softmax(0).max() > 0.8
    chosen = torch.tensor(policy.act(obs, mask, Rng(0), None, rate)[0, :, 0, 0]).long()
    assert chosen.min() == 1 and policy.act(obs, mask)[0, 0, 0, 0] == 1 + logits.argmax()
    wanted = (1 - rate) * logits.softmax(0) + rate / 2
    assert_close(chosen.bincount(minlength=3)[1:] / 4000, wanted, rtol=0, atol=0.025)


def test_actions_stay_legal_under_large_noise_and_after_divergence():
    policy, obs, mask = copies_of_one_state(200, noise_type="gaussian")
    policy.network.weights.detach().fill_(torch.nan)
    actions = policy.act(obs, mask, Rng(0), None, 5.0)[0]
    assert set(actions[:, 0, 0]) == {1, 2}
    assert (actions[:, 1].min(), actions[:, 1].max()) == (-1, 1)


def test_the_rate_follows_its_schedule_and_actors_spread_around_it():
    settings = stated(noise="linear:100,0.5,0.1")
    assert [settings.exploration_at(step) for step in (0, 50, 999)] == pytest.approx([0.5, 0.3, 0.1])
    assert [settings.actor_exploration(50, rank) for rank in (0, 0.5, 1)] == pytest.approx([0.6, 0.3, 0.15])


@pytest.mark.parametrize(
    ("env", "algo", "learner", "message"),
    [
        ("Pendulum-v1", "td3", {"noise": -0.1}, "learner.noise: -0.1 is out of range"),
        ("Pendulum-v1", "td3", {"noise": "loud"}, "learner.noise: 'loud' is not a schedule"),
        ("Pendulum-v1", "td3", {"batch_size": 1}, "learner.batch_size: 1 .* at least 2"),
        ("CartPole-v1", "ddpg", {}, "discrete actions.*give algo=maddpg"),
        ("CartPole-v1", "td3", {"gumbel_temperature": 1}, "give algo=maddpg"),
        ("CartPole-v1", "maddpg", {"gumbel_temperature": None}, "without a learner.gumbel_temperature"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_way_out(env, algo, learner, message):
    with pytest.raises(InputError, match=message):
        resolve(make_config(None, {"env": env, "algo": algo, "learner": learner}))
