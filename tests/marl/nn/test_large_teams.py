"""The critics for large teams and the statistics of a role, against plain loops."""

import math
from itertools import product

import pytest
import torch
from teams import learner_of, random_batch, seeded, stated
from torch.nn import functional
from torch.testing import assert_close

from covey.envs.spaces.spec import Spec
from covey.marl.kernels.calling import computing
from covey.marl.nn import neighbours
from covey.marl.nn.state_values import ValueScaling
from covey.marl.nn.team import Team
from covey.marl.settings.on_policy import OnPolicySettings
from covey.populations.population import Population

NAMES = ["red_0", "red_1", "blue_0", "red_2", "blue_1", "red_3"]
SPEC = Spec.plain([3] * 6, [4] * 6, names=NAMES)
NO_IDS = {"share_weights": True, "agent_ids": False}
NEAREST = {"critic": "attention", "neighbours": 2, "position": [2, 0], **NO_IDS}
SAMPLE = {"critic": "attention", "neighbours": 2, **NO_IDS}


def plain(network, owner, x, *, activated=False):
    """One weight set of the first member, on one input."""
    layers = list(network.layers(network.weights[0, owner]))
    for depth, (matrix, bias) in enumerate(layers, start=1):
        x = functional.linear(x, matrix, bias)
        if activated or depth < len(layers):
            x = functional.leaky_relu(x, network.slope)
    return x


def test_a_uniform_value_is_of_the_own_embedding_and_the_mean_of_the_others_present():
    learner = learner_of(SPEC, [OnPolicySettings(critic="uniform", hidden=8, **NO_IDS)])
    critic, owner = learner.critic, learner.team.owner
    batch = random_batch(SPEC, size=5)
    batch.present[0, 1:, 0] = 0  # in this row, the first agent is alone
    expected = []
    for i, row in product(range(6), range(5)):
        embedded = [plain(critic.embed, owner[j], batch.obs[0, j, :, row], activated=True) for j in range(6)]
        others = [embedded[j] for j in range(6) if j != i and batch.present[0, j, row]]
        mean = sum(others, torch.zeros(8)) / max(1, len(others))
        expected.append(plain(critic.network, owner[i], torch.cat([embedded[i], mean])))
    expected = torch.stack(expected).view(1, 6, 5)
    found = critic(batch.obs, batch.present, None)
    assert_close(found, expected)
    gradients = [torch.autograd.grad(x.square().sum(), list(critic.parameters())) for x in (found, expected)]
    assert_close(*gradients)


def plain_neighbours(critic, raw, present, i, lots):
    """Of agent i, in one row."""
    others = [j for j in range(len(raw)) if j != i and present[j]]
    position = critic.settings.position
    cost = (lambda j: math.dist(raw[i, position], raw[j, position])) if position else lots.__getitem__
    return sorted(others, key=cost)[: critic.settings.neighbours]


@pytest.mark.parametrize("changes", [NEAREST, SAMPLE], ids=["nearest", "sample"])
def test_attention_keeps_to_the_neighbours_that_a_plain_search_finds(changes, monkeypatch):
    monkeypatch.setattr(neighbours, "BAND", 4)
    learner = learner_of(SPEC, [stated(**changes)])
    learner.policy.scaling.scale[:, :, 0] = 5  # distances are those of the environment
    critic, owner = learner.critic, learner.team.owner
    batch = random_batch(SPEC, size=4)
    batch.present[0, 2:, 0] = 0  # fewer are present than could be attended to
    inputs = learner.inputs(batch)
    lots = neighbours.lots(torch.zeros(1), 6, 4)[0, :, 0]
    q = torch.zeros(1, 2, 6, 4, 4)
    squares = torch.zeros(1, 2, 6, 4)
    weights = torch.zeros(1, 2, 6, 6, 2, 4)
    for twin, i, row in product(range(2), range(6), range(4)):
        obs, action = inputs.obs[0, ..., row], inputs.action[0, ..., row]
        own = plain(critic.receiver, 2 * twin + owner[i], obs[i], activated=True)
        query = plain(critic.query, twin, own).view(2, 4)
        heard = torch.zeros(8)
        if near := plain_neighbours(
            critic, batch.obs[0, ..., row], batch.present[0, :, row], i, lots[:, row]
        ):
            sent = [
                plain(critic.sender, 2 * twin + owner[j], torch.cat([obs[j], action[j]]), activated=True)
                for j in near
            ]
            keys = torch.stack([plain(critic.key, twin, x).view(2, 4) for x in sent])
            values = torch.stack([plain(critic.value, twin, x, activated=True).view(2, 4) for x in sent])
            logits = (keys * query).sum(2)
            shares = (logits / 2).softmax(0)
            heard = (shares[..., None] * values).sum(0).flatten()
            weights[0, twin, i, near, :, row] = shares
            squares[0, twin, i, row] = logits.square().mean(0).sum()
        q[0, twin, i, :, row] = plain(critic.head, 2 * twin + owner[i], torch.cat([own, heard]))
    found = critic.forward(*inputs.critic)
    assert_close(found, (q, squares))
    assert_close(critic.attention(*inputs.critic), weights)
    losses = [sum(x.square().sum() for x in both) for both in (found, (q, squares))]
    gradients = [torch.autograd.grad(loss, list(critic.parameters())) for loss in losses]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)  # long sums, whose order depends on the processor


@pytest.mark.parametrize("changes", [NEAREST, SAMPLE], ids=["nearest", "sample"])
def test_neighbours_are_the_same_in_a_stack_of_whole_blocks_and_without_the_kernels(changes):
    learner = learner_of(SPEC, [stated(**changes)] * 2)
    inputs = learner.inputs(random_batch(SPEC, 2, 128)).critic
    with computing(fused=False):
        expected = learner.critic.forward(*inputs)
    assert_close(learner.critic.forward(*inputs), expected)


@pytest.mark.parametrize("changes", [NEAREST, SAMPLE], ids=["nearest", "sample"])
def test_a_recorded_update_finds_its_neighbours_anew(changes):
    settings = [stated(logit_penalty=0.01, **changes)]
    taped, eager = (Population(SPEC, settings, 0) for _ in range(2))
    for seed in range(3):
        with computing():
            taped.update(random_batch(SPEC, seed=seed))
        eager.update(random_batch(SPEC, seed=seed))
    assert_close(taped.rows(0), eager.rows(0), rtol=1e-3, atol=1e-4)


def test_a_sample_takes_every_pair_of_agents_about_equally_often_and_anew_at_each_update():
    turns = torch.arange(500.0)
    drawn = neighbours.sampled(neighbours.lots(turns, 10, 16), torch.ones(500, 10, 16), 1)[:, :, 0]
    pairs = torch.bincount((10 * drawn[..., 0] + drawn[..., 1]).flatten(), minlength=100).view(10, 10)
    counts = pairs[~torch.eye(10, dtype=torch.bool)]
    expected = 500 * 16 / 90
    assert ((counts - expected).square() / expected).sum() < 136  # chi-squared, 89 degrees, at 0.1%
    assert (drawn[1:, :, 0] == drawn[:-1, :, 0]).float().mean() == pytest.approx(0.1, abs=0.015)


def test_without_ids_a_role_has_one_scale_of_values():
    scaling = ValueScaling(1, Team(SPEC, True, agent_ids=False))
    returns = torch.randn(1, 6, 30, generator=seeded(0)) + 5 * torch.arange(6.0)[:, None]
    present = random_batch(SPEC, size=30).present
    scaling.add(returns, present)
    for role in map(list, SPEC.roles.values()):
        own = returns[0, role][present[0, role] > 0]
        assert_close(scaling.mean[0, role, 0], own.mean().expand(len(role)))
        assert_close(scaling.variance[0, role, 0], own.var(correction=0).expand(len(role)))


def test_without_ids_a_roles_temperature_follows_its_mean_excess_of_entropy():
    learner = learner_of(SPEC, [stated(critic="uniform", **NO_IDS)])
    batch = random_batch(SPEC)
    entropy = learner.update(batch).metrics[2, 0]
    target = (0.4 * batch.mask.sum(2).log() * batch.present).mean(-1)[0]
    for role in map(list, SPEC.roles.values()):
        gradient = learner.temperature_adam.first0[0, role, 0] / 0.1
        assert_close(gradient, (entropy - target)[role].mean().expand(len(role)))
