"""The on-policy update, against plain torch modules and plain loops."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm
from taping import assert_replay_is_faithful
from teams import TEAMS, filled_replay, random_batch, seeded
from torch import nn
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

from covey.marl.algorithms.on_policy import PolicyGradient
from covey.marl.nn.likelihood import LOG_STD_RANGE, ClippedGaussian
from covey.marl.nn.state_values import MEMORY, ValueScaling
from covey.marl.nn.team import Team
from covey.marl.replay.rollouts import RolloutSampler
from covey.marl.rng import Rng
from covey.marl.settings import ReplaySettings
from covey.marl.settings.on_policy import OnPolicySettings
from covey.populations.population import Population

STATED = {
    **{"hidden": 8, "depth": 2, "layer_norm": False, "activation": "relu", "share_weights": False},
    **{"critic": "local", "lr": 1e-2, "critic_lr": 3e-2, "gamma": 0.9, "gae_lambda": 0.7, "ratio_clip": 0.05},
    **{"standardize_advantages": True, "entropy_weight": 0.1, "initial_std": 0.7, "gradient_clip": 0.2},
    **{"rollout": 1, "epochs": 2, "batch_size": 20, "observation_scaling": "running"},
}
CENTRAL = {"critic": "central", "share_weights": True, "layer_norm": True}


def stated(**changes):
    return OnPolicySettings(**STATED | changes)


def learner_of(spec, members, numbers=None):
    learner = PolicyGradient(spec, members, Rng(0))
    for row, number in enumerate(numbers or range(len(members))):
        learner.initialise(row, number)
    return learner


def rollout_of(spec, members=1):
    """5 steps of 4 copies, in which many Box actions lie on a bound."""
    batch, box = random_batch(spec, members), torch.tensor([agent.action_size > 0 for agent in spec.agents])
    batch.action[:, box] = (1.5 * batch.action[:, box]).clamp(-1, 1)
    return batch, torch.ones(spec.num_agents, 5, 4), torch.ones(spec.num_agents)


def plain_copy(network, agent):
    layers = []
    for matrix, bias in network.layers(network.weights.detach()[0, agent]):
        layer = nn.Linear(matrix.shape[1], matrix.shape[0])
        layer.load_state_dict({"weight": matrix, "bias": bias})
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class PlainAgent:
    """One agent, on the rows in which it acted. Its batches come first."""

    def __init__(self, learner, experience, index):
        self.spec, self.settings, here = (
            learner.spec.agents[index],
            learner.settings,
            experience.present[0, index] > 0,
        )
        self.rows = experience.map(lambda x: x[0, index].movedim(-1, 0)[here])
        self.policy, self.critic = (plain_copy(x.network, index) for x in (learner.policy, learner.critic))
        self.log_std = nn.Parameter(torch.full((self.spec.action_size,), math.log(STATED["initial_std"])))
        self.adams = [
            torch.optim.Adam([*self.policy.parameters(), self.log_std], STATED["lr"]),
            torch.optim.Adam(self.critic.parameters(), STATED["critic_lr"]),
        ]
        self.old, self.clipped = self.assess()[0].detach(), 0

    def assess(self):
        outputs, size = self.policy(self.rows.obs), self.spec.action_size
        if not size:
            policy = Categorical(
                logits=outputs[:, : self.rows.mask.shape[1]].masked_fill(~self.rows.mask, -math.inf)
            )
            return policy.log_prob(self.rows.action.argmax(1)), policy.entropy()
        policy, action = Normal(outputs[:, :size], self.log_std.exp()), self.rows.action[:, :size]
        below, density = policy.cdf(action), policy.log_prob(action).exp()
        likelihood = torch.where(action == 1, 1 - below, torch.where(action == -1, below, density))
        return likelihood.log().sum(1), policy.entropy().sum(1)

    def step(self):
        (log_prob, entropy), advantage, limit = self.assess(), self.rows.advantage, self.settings.ratio_clip
        gain = log_prob * advantage
        if limit:
            ratio = (log_prob - self.old).exp()
            gain = advantage * torch.where(
                advantage > 0, ratio.clamp(max=1 + limit), ratio.clamp(min=1 - limit)
            )
            self.clipped += int((gain != advantage * ratio).sum())
        errors = self.critic(self.rows.obs)[:, 0] - self.rows.target
        losses = -(gain + STATED["entropy_weight"] * entropy).sum() / 20, errors.square().sum() / 20
        for loss, adam in zip(losses, self.adams, strict=True):
            adam.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(adam.param_groups[0]["params"], STATED["gradient_clip"])
            adam.step()
        return torch.stack([losses[1], losses[0], entropy.sum() / 20]).detach()


@pytest.mark.parametrize("team", ["discrete", "box", "mixed"])
def test_ppo_steps_equal_those_of_plain_modules_on_the_rows_of_present_agents(team):
    learner = learner_of(TEAMS[team], [stated()])
    experience = learner.review(*rollout_of(TEAMS[team]))
    agents = [PlainAgent(learner, experience, index) for index in range(3)]
    for _ in range(8):
        wanted = torch.stack([agent.step() for agent in agents], 1)
        assert_close(learner.update(experience).metrics[:3, 0], wanted, rtol=1e-3, atol=1e-4)
    assert all(agent.clipped for agent in agents)
    for index, agent in enumerate(agents):
        assert_close(agent.old, experience.log_prob[0, index][experience.present[0, index] > 0])


def test_one_unclipped_step_is_the_plain_policy_gradient():
    learner = learner_of(TEAMS["mixed"], [stated(ratio_clip=None)])
    experience = learner.review(*rollout_of(TEAMS["mixed"]))
    agents = [PlainAgent(learner, experience, index) for index in range(3)]
    learner.update(experience)
    network = learner.policy.network
    for index, agent in enumerate(agents):
        agent.step()
        # Adam's first moment is a tenth of the first gradient.
        found = [
            10 * x for layer in network.layers(learner.rows(0)["policy_adam.first1"][index]) for x in layer
        ]
        assert_close(found, [x.grad for x in agent.policy.parameters()], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("kind", [{}, CENTRAL])
def test_a_stack_of_members_equals_separate_learners(kind):
    spec, members = TEAMS["mixed"], [stated(**kind), stated(**kind, lr=1e-3, critic_lr=None)]
    batch, *rest = rollout_of(spec, 2)

    def trained(numbers):
        learner = learner_of(spec, [members[i] for i in numbers], numbers)
        for _ in range(2):
            experience = learner.review(batch.map(lambda x: x[numbers]), *rest)
            learner.update(experience)
            learner.update(experience)
        return [learner.rows(row) for row in range(len(numbers))]

    assert_close(trained([0, 1]), trained([0]) + trained([1]))


def updated(spec, settings, device="cpu"):
    population = Population(spec, [settings], 0, device)
    replay, plan = filled_replay(spec, device=device), ReplaySettings(start=0)
    for batch in RolloutSampler(replay, population, settings, plan, Rng(0, device)).batches(64, 0):
        population.update(batch)
    assert population.summed == 8
    return population, replay


@pytest.mark.parametrize(("team", "kind"), [("discrete", {}), ("box", CENTRAL), ("mixed", CENTRAL)])
def test_taped_updates_and_acting_are_faithful(team, kind):
    def results():
        (population, replay), rng = updated(TEAMS[team], stated(**kind)), Rng(0)
        seen = [(replay.rows.obs[i : i + 3], replay.rows.mask[i : i + 3]) for i in range(3)]
        actions = [population.act(*x, np.zeros(3, int), rng) for x in seen]
        return population.rows(0), population.totals, actions

    assert_replay_is_faithful(results)


@pytest.mark.parametrize("kind", [{}, CENTRAL])
def test_a_rollout_and_its_updates_never_wait_for_the_host(kind):
    population, _ = updated(TEAMS["mixed"], stated(**kind), "meta")
    assert all(x.is_meta for x in population.rows(0).values())


@pytest.mark.parametrize("kind", [{}, CENTRAL])
def test_what_absent_agents_hold_changes_no_weight(kind):
    def trained(junk):
        learner, (batch, *rest) = learner_of(TEAMS["mixed"], [stated(**kind)]), rollout_of(TEAMS["mixed"])
        absent, gone = (1 - x[:, :, None] for x in (batch.present, batch.next_present))
        batch = batch._replace(
            obs=batch.obs + junk * absent,
            next_obs=batch.next_obs + junk * gone,
            reward=batch.reward + junk * absent[:, :, 0],
            discount=batch.discount * batch.present,
            action=batch.action * (1 - absent) if junk else batch.action,
        )
        learner.update(learner.review(batch, *rest))
        return learner.rows(0)

    assert_close(trained(0), trained(3), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("critic", "state_size", "seen"),
    [("local", 4, {"own"}), ("central", 0, {"own", "other"}), ("central", 4, {"own", "state"})],
)
def test_a_central_value_sees_the_state_if_there_is_one_and_else_the_others(critic, state_size, seen):
    spec = dataclasses.replace(TEAMS["discrete"], state_size=state_size)
    learner, obs = learner_of(spec, [stated(critic=critic)]), random_batch(spec).obs.requires_grad_()
    state = torch.ones(1, 1, 4, 20, requires_grad=True)
    value = learner.critic(obs, torch.ones(1, 3, 20), state if state_size else None)[0, 0].sum()
    by_obs, by_state = torch.autograd.grad(value, [obs, state], materialize_grads=True)
    gradients = {"own": by_obs[0, 0], "other": by_obs[0, 1], "state": by_state}
    assert {name for name, gradient in gradients.items() if gradient.any()} == seen


def gaussian(mean, std, count):
    return ClippedGaussian(
        mean.expand(1, 1, 1, count), torch.full((1, 1, 1, 1), math.log(std)), torch.ones(1, 1, 1)
    )


def test_a_bound_is_drawn_as_often_as_its_log_probability_says():
    mean, bounds = torch.tensor(0.4), torch.tensor([[[[-1.0, 1.0]]]])
    drawn = gaussian(mean, 0.9, 50_000).choose(Rng(0))
    said = gaussian(mean, 0.9, 2).log_prob(bounds).exp().flatten().numpy()
    np.testing.assert_allclose(said, [norm.cdf(-1, 0.4, 0.9), norm.sf(1, 0.4, 0.9)], rtol=1e-5)
    np.testing.assert_allclose(said, [(drawn == bound).float().mean() for bound in (-1, 1)], atol=0.01)


def test_an_action_far_from_a_narrow_gaussian_has_a_finite_gradient():
    mean = torch.tensor([-1e4, -30.0, 30.0, 1e4]).repeat(3).requires_grad_()
    action = torch.tensor([-1.0, 0.5, 1.0]).repeat_interleave(4)
    log_prob = gaussian(mean, math.exp(LOG_STD_RANGE[0]), 12).log_prob(action)
    assert log_prob.isfinite().all() and torch.autograd.grad(log_prob.sum(), mean)[0].isfinite().all()


def test_an_entropy_bonus_widens_a_gaussian_only_up_to_a_limit():
    learner = learner_of(TEAMS["solo"], [stated(lr=0.5, entropy_weight=1e3)])
    for _ in range(6):
        learner.update(learner.review(*rollout_of(TEAMS["solo"])))
    assert learner.policy.log_std.flatten().tolist() == [LOG_STD_RANGE[1]] * 2


def test_a_new_scale_of_the_rewards_changes_no_target_and_no_standardised_advantage():
    (batch, goes_on, ones), found = rollout_of(TEAMS["mixed"]), []
    for scale in (ones, torch.tensor([0.5, 3.0, 20.0])):
        learner = learner_of(TEAMS["mixed"], [stated(standardize_advantages=True)])
        learner.review(batch, goes_on, ones)
        experience = learner.review(batch._replace(reward=batch.reward * scale[:, None]), goes_on, scale)
        found.append((experience.target, experience.advantage))
    assert_close(*found, rtol=1e-4, atol=1e-4)


def test_values_are_scaled_by_the_present_rows_so_far_and_old_ones_fade():
    scaling, returns = (
        ValueScaling(1, Team(TEAMS["solo"], False)),
        50 + 20 * torch.randn(1, 1, 90, generator=seeded(0)).sort().values,
    )
    present = (torch.arange(90) % 3 > 0).float().expand(1, 1, -1)
    for part in (slice(0, 1), slice(1, 30), slice(30, 90)):
        scaling.add(returns[..., part], present[..., part])
    kept = returns[present > 0]
    assert_close(scaling.standardised(kept)[0, 0], (kept - kept.mean()) / kept.std(correction=0))
    assert_close(scaling.restored(scaling.standardised(returns)), returns)
    for level in [0.0] * 10 + [1.0] * 10:
        scaling.add(torch.full((1, 1, MEMORY), level), torch.ones(1, 1, MEMORY))
    assert scaling.mean.item() == pytest.approx(1, abs=0.01)
