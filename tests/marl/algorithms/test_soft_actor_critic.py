"""The default update against a plain calculation, and what it must ignore."""

import math

import pytest
import torch
from plain_sac import Networks, PlainMember, first_moments, member_of
from teams import (
    CRITICS,
    PAPER,
    TEAMS,
    changed,
    copied,
    learner_of,
    random_batch,
    seeded,
    spoiled_where_absent,
    stated,
)
from torch.testing import assert_close

from covey.envs.spaces.spec import Spec
from covey.marl.kernels.calling import computing
from covey.marl.rng import Rng

FIXED = {"learn_temperature": False}  # without ids, a role has one temperature; `test_large_teams.py` has it
VARIANTS = [
    ("solo", {}),
    ("solo", {"critic": "attention"}),
    ("solo", {"layer_norm": True, "activation": "relu", "depth": 3, "critic_hidden": 6, "critic_lr": 3e-3}),
    ("discrete", {"critic": "attention", "twin_critics": False, "learn_temperature": False}),
    ("discrete", {"critic": "attention", "other_actions": "policy", "heads": 4}),
    ("mixed", {"critic": "concat", "other_actions": "policy"}),
    (
        "mixed",
        {"critic": "attention", "critic_gradient_clip": 0.05, "policy_gradient_clip": 0.02, "depth": 1},
    ),
    ("box", {"critic": "attention", "share_weights": True, "layer_norm": True, "observation_clip": 1.0}),
    *(("mixed", {"critic": critic, "share_weights": True}) for critic in CRITICS),
    *(("mixed", {"critic": c, "share_weights": True, "agent_ids": False, **FIXED}) for c in CRITICS),
    *((team, {"critic": critic}) for team in ("discrete", "box", "mixed") for critic in CRITICS),
]


def check_against_plain(team, changes):
    spec, settings = TEAMS[team], stated(weight_decay=0.01, **changes)
    learner = learner_of(spec, [settings])
    learner.policy.scaling.mean[:, :, :3], learner.policy.scaling.scale[:] = 0.2, 1.5
    plain = PlainMember(learner, 0)
    for seed in range(2):
        batch = random_batch(spec, seed=seed)
        assert_close(
            learner.update(batch).metrics[:3, 0], plain.update(member_of(batch, 0)), rtol=1e-4, atol=1e-5
        )
    state = plain.critic_adam.state | plain.policy_adam.state
    gradients = {name: state[x]["exp_avg"] for name, x in plain.networks.named_parameters()}
    found = Networks(learner, settings, first_moments(learner, 0)).state_dict()
    assert_close(found, gradients, rtol=1e-3, atol=1e-6)
    assert_close(PlainMember(learner, 0).weights(), plain.weights(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("team", "changes"), VARIANTS, ids=str)
def test_updates_equal_a_plain_calculation_for_each_agent(team, changes):
    check_against_plain(team, changes)


@pytest.mark.parametrize("size", [64, 192])
@pytest.mark.parametrize(
    ("team", "critic"), [("mixed", "attention"), ("discrete", "attention"), ("box", "uniform")]
)
def test_a_stacks_batches_of_whole_blocks_give_the_plain_calculation_too(team, critic, size):
    learner = learner_of(TEAMS[team], [stated(critic=critic, share_weights=True, weight_decay=0.01)] * 2)
    members, batch = [PlainMember(learner, row) for row in range(2)], random_batch(TEAMS[team], 2, size)
    metrics = learner.update(batch).metrics
    for row, plain in enumerate(members):
        assert_close(metrics[:3, row], plain.update(member_of(batch, row)), rtol=1e-4, atol=1e-5)
        assert_close(PlainMember(learner, row).weights(), plain.weights(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("critic", CRITICS)
def test_updates_without_the_kernels_equal_the_plain_calculation_too(critic):
    with computing(fused=False):
        check_against_plain("mixed", {"critic": critic, "share_weights": True, "layer_norm": True})


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    "changes", [*({"critic": critic} for critic in CRITICS), PAPER], ids=[*CRITICS, "paper"]
)
def test_garbage_in_the_rows_of_absent_agents_changes_nothing(changes, fused):
    spec, settings = TEAMS["mixed"], stated(**changes | {"share_weights": True, "logit_penalty": 0.01})
    batch, other = random_batch(spec), random_batch(spec, seed=1)
    spoiled = spoiled_where_absent(batch, other)
    if settings.estimator != "exact":  # the paper's entropy term counts even after a termination
        spoiled = spoiled._replace(next_mask=batch.next_mask)
    clean, dirty = learner_of(spec, [settings]), learner_of(spec, [settings])
    with computing(fused=fused):
        assert torch.equal(clean.update(batch).metrics, dirty.update(spoiled).metrics)
    assert not changed(clean.rows(0), dirty.rows(0))


@pytest.mark.parametrize("changes", [{"critic": "attention"}, PAPER], ids=["exact", "paper"])
def test_an_agent_absent_from_a_whole_batch_keeps_its_policy_and_temperature(changes):
    learner, batch = learner_of(TEAMS["mixed"], [stated(**changes)]), random_batch(TEAMS["mixed"])
    batch.present[:, 1] = batch.next_present[:, 1] = 0
    before = copied(learner.rows(0))
    assert learner.update(batch).metrics.isfinite().all()
    for name in ("policy.network.weights", "log_temperature", "policy.scaling.mean", "policy.scaling.scale"):
        assert_close(learner.rows(0)[name][1], before[name][1], rtol=1e-6, atol=0)
    assert not torch.equal(learner.rows(0)["policy.network.weights"][0], before["policy.network.weights"][0])


@pytest.mark.parametrize("other_actions", ["replay", "policy"])
@pytest.mark.parametrize("critic", CRITICS)
def test_a_box_agents_loss_reaches_no_other_policy_and_no_critic(critic, other_actions):
    learner = learner_of(TEAMS["box"], [stated(critic=critic, other_actions=other_actions)])
    inputs = learner.inputs(random_batch(TEAMS["box"]))
    policy = learner.policy.distribution(inputs.obs, inputs.mask)
    learner.policy_loss(inputs, policy, torch.zeros(1, 3, 1))[0][0, 1].sum().backward()
    assert learner.policy.network.weights.grad[0].any(1).tolist() == [False, True, False]
    assert all(weights.grad is None for weights in learner.critic.parameters())


def test_each_agent_is_initialised_from_its_own_fan_in():
    learner = learner_of(Spec.plain([2, 50], [3, 0], [0, 4]), [stated(hidden=64, critic="attention")])
    for name, layer in PlainMember(learner, 0).networks.named_modules():
        if isinstance(layer, torch.nn.Linear):
            assert 0.9 < layer.weight.abs().max() * math.sqrt(layer.in_features) <= 1 + 1e-6, name


def test_twins_start_different_and_targets_start_equal():
    learner = learner_of(TEAMS["solo"], [stated()])
    weights = learner.rows(0)["critic.head.weights"]
    assert not torch.equal(*weights)
    assert torch.equal(learner.rows(0)["target_critic.head.weights"], weights)


def test_actions_are_drawn_with_the_policys_probabilities_and_never_masked():
    spec, draws = TEAMS["mixed"], 4000
    learner, batch = learner_of(spec, [stated(policy_output_scale=8.0)]), random_batch(spec, size=1)
    batch.mask[0, 0, :, 0], batch.mask[0, 2, :, 0] = torch.tensor([False, True, True]), True
    obs, mask = (x[0, ..., 0].expand(draws, -1, -1).contiguous().numpy() for x in batch[:2])
    rng = Rng(0)
    actions, plain = torch.tensor(learner.policy.act(obs, mask, rng)[0]), PlainMember(learner, 0)
    greedy = torch.tensor(learner.policy.act(obs[:1], mask[:1])[0, 0])
    for i in (0, 2):
        chances = plain.policy(i, member_of(batch, 0)).probs[0].detach()
        assert_close(actions[:, i, 0].long().bincount(minlength=3) / draws, chances, rtol=0, atol=0.035)
        assert greedy[i, 0] == chances.argmax()
    assert actions[:, 0, 0].min() == 1
    gaussian = plain.policy(1, member_of(batch, 0))
    wanted = (gaussian.mean + gaussian.stddev * torch.randn(draws, 2, generator=seeded(0))).tanh()
    assert_close(torch.std_mean(actions[:, 1], 0), torch.std_mean(wanted, 0), rtol=0, atol=0.07)
    assert_close(greedy[1], gaussian.mean[0].tanh())
