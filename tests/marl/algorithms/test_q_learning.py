from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from plain_q import PlainQ, learner_of, stated
from taping import assert_replay_is_faithful
from teams import TEAMS, changed, copied, filled_replay, random_batch, seeded
from torch.testing import assert_close

from covey.envs.spaces.spec import Spec
from covey.marl.algorithms.imitation import Outputs, Peers
from covey.marl.kernels.calling import computing
from covey.marl.nn.value_heads import share_by_index, share_densely
from covey.marl.rng import Rng
from covey.marl.settings import ReplaySettings
from covey.populations.audit import distances
from covey.populations.population import Population
from covey.populations.settings import TransferSettings
from covey.populations.transfer import distill

SPEC, ROWS = TEAMS["discrete"], 8
RAINBOW = {"double": True, "dueling": True, "noisy": True}
ALONE = {
    "dqn": {"huber": None},
    "double dueling": {"double": True, "dueling": True, "share_weights": True, "gradient_clip": 0.01},
    "pal": {"pal": True},
    "munchausen": {"munchausen": True},
    "c51": {"head": "c51"},
    "munchausen c51": {"head": "c51", "munchausen": True, "double": True},
    "iqn": {"head": "iqn", "huber": None, "depth": 1},
    "munchausen iqn": {"head": "iqn", "munchausen": True},
    "rainbow c51": {"head": "c51", **RAINBOW},
    "rainbow iqn": {"head": "iqn", "share_weights": True, **RAINBOW},
}
MIXED = {"vdn": {"mixer": "vdn"}, "qmix": {"mixer": "qmix", "double": True, "share_weights": True}}
KINDS = ALONE | MIXED
WIDE = ["pal", "munchausen c51", "rainbow iqn", "qmix"]


def weighted_batch(spec=SPEC, members=1, size=ROWS, seed=0):
    weight = torch.rand(members, 1, size, generator=seeded(seed))
    return random_batch(spec, members, size, seed)._replace(weight=weight)


def assert_gradients(learner, loss, update):
    """After Adam's first step, its first moment is a tenth of the gradient."""
    weights = {"policy": list(learner.policy.parameters())}
    weights["critic"] = list(learner.critic.parameters()) if learner.critic else []
    wanted = list(torch.autograd.grad(loss, weights["policy"] + weights["critic"]))
    if limit := learner.settings.gradient_clip:
        norms = sum(x.square().sum(-1, keepdim=True) for x in wanted).sqrt()
        assert (norms > limit).all()
        wanted = [x * limit / norms for x in wanted]
    result, state = update(), learner.state_dict()
    found = [10 * state[f"{part}_adam.first{i}"] for part, own in weights.items() for i in range(len(own))]
    assert_close(found, wanted, rtol=1e-3, atol=2e-5)
    return result


@pytest.mark.parametrize("kind", ALONE)
def test_loss_errors_and_gradient_match_a_plain_loop(kind):
    learner, batch = learner_of(SPEC, [stated(**ALONE[kind])]), weighted_batch()
    plain, losses, errors = PlainQ(learner), [0, 0, 0], [[] for _ in range(ROWS)]
    for agent, b in batch.present[0].nonzero().tolist():
        loss, error = plain.loss(*plain.row(batch, agent, b))
        losses[agent] = losses[agent] + loss * batch.weight[0, 0, b] / ROWS
        errors[b].append(error)
    errors = torch.tensor([[sum(row) / max(1, len(row)) for row in errors]])
    assert_close(learner.errors(batch), errors)
    update = assert_gradients(learner, sum(losses), lambda: learner.update(batch))
    assert_close((update.metrics[0, 0], update.errors), (torch.stack(losses), errors))


@pytest.mark.parametrize(("kind", "state_size"), [("vdn", 0), ("qmix", 0), ("qmix", 4)])
def test_a_teams_loss_and_gradient_match_a_plain_loop(kind, state_size):
    spec = replace(SPEC, state_size=state_size)
    learner, batch = learner_of(spec, [stated(**MIXED[kind])]), weighted_batch(spec)
    # The whole team ends in row 0; in row 1 its only agent ends as another joins.
    batch.present[0, :, :2], batch.discount[0, :, :2] = torch.tensor([[1, 1], [1, 0], [1, 0]]), 0
    batch.next_present[0, :, :2] = torch.tensor([[0, 0], [0, 1], [0, 0]])
    plain, rows = PlainQ(learner), batch.present[0].any(0).nonzero()[:, 0].tolist()
    losses, errors = zip(*(plain.team_loss(batch, b) for b in rows), strict=True)
    loss = torch.stack(losses) @ batch.weight[0, 0, rows] / ROWS
    update = assert_gradients(learner, loss, lambda: learner.update(batch))
    assert_close((update.metrics[0, 0, 0], update.errors[0, rows]), (loss, torch.tensor(errors)))


def test_a_lambda_return_is_the_weighted_mean_of_all_n_step_returns():
    """Two sequences of 4 steps. The first terminates in its last, and the second is cut after 3."""
    trace, steps = 0.6, 4
    learner = learner_of(SPEC, [stated(mixer="vdn", td_lambda=trace, sequence=steps, huber=None)])
    one_step = learner_of(SPEC, [stated(mixer="vdn", huber=None)])
    batch = random_batch(SPEC, size=2 * steps)
    real = torch.tensor([1.0] * 7 + [0.0]).expand_as(batch.present)
    discount = 0.9 * real * torch.tensor([1.0] * 6 + [0.0, 1.0])
    batch = batch._replace(present=real, discount=discount, next_present=discount.sign())

    plain = PlainQ(one_step)
    q = torch.stack([plain.team_values(batch, b)[0] for b in range(7)]).detach()
    following = torch.stack([plain.team_values(batch, b)[1] for b in range(7)]).detach()
    reward, discount = batch.reward[0].mean(0), discount[0, 0]
    wanted = []
    for row in range(7):
        rows = list(range(row, 7, 2))
        n_step, earned, weight = [], 0, 1
        for later in rows:
            earned, weight = earned + weight * reward[later], weight * discount[later]
            n_step.append(earned + weight * following[later])
        shares = [(1 - trace) * trace**n for n in range(len(rows) - 1)] + [trace ** (len(rows) - 1)]
        wanted.append((q[row] - sum(a * b for a, b in zip(shares, n_step, strict=True))).abs())
    assert_close(learner._losses(learner._rows(batch)).error[0, 0, :7].abs(), torch.stack(wanted))


@pytest.mark.parametrize(("kind", "share", "values"), [("dqn", 1, 1), ("vdn", 1 / 3, 1), ("qmix", 1 / 3, 0)])
def test_mutual_learning_pulls_toward_a_peers_choice_and_values(kind, share, values):
    alone, learner = (learner_of(SPEC, [stated(**KINDS[kind])]) for _ in range(2))
    batch, plain, pull = random_batch(SPEC, size=ROWS), PlainQ(learner), 0
    peer = learner_of(SPEC, [stated(**KINDS[kind])], [7]).outputs(batch)
    for agent, b in batch.present[0].nonzero().tolist():
        legal = batch.mask[0, agent, :, b].nonzero()[:, 0]
        q = plain.returns(plain.online, agent, plain.row(batch, agent, b)[1](plain.online))[legal, 0]
        theirs = peer.policy[0, agent, legal, b]
        kl = ((theirs / 0.03).softmax(0) * ((theirs / 0.03).log_softmax(0) - (q / 0.03).log_softmax(0))).sum()
        pull = pull + share * (0.03 * kl + values * 0.5 * (q - theirs).square().mean()) / ROWS
    (wanted,) = torch.autograd.grad(pull, [learner.policy.network.body.weights])
    alone.update(batch)
    learner.update(batch, Peers(Outputs(*(x[None] for x in peer)), torch.ones(1, 1), torch.ones(1, 1)))
    assert_close(10 * (learner.policy_adam.first0 - alone.policy_adam.first0), wanted, rtol=1e-3, atol=2e-5)


def test_both_projections_agree_and_keep_the_mass_and_the_mean():
    place = (8 * torch.rand(2, 7, 30, generator=seeded(0)) - 1).clamp(0, 6)
    mass = torch.rand(2, 7, 30, generator=seeded(1))
    shared = share_by_index(place, mass)
    assert_close(shared, share_densely(place, mass))
    assert_close((shared.sum(1), torch.arange(7.0) @ shared), (mass.sum(1), (place * mass).sum(1)))


def test_qmix_rises_with_each_present_agents_q_and_ignores_the_absent():
    learner, batch = learner_of(SPEC, [stated(mixer="qmix")]), random_batch(SPEC, size=200)
    q, obs = (5 * batch.reward).requires_grad_(), batch.obs.requires_grad_()
    slope, by_obs = torch.autograd.grad(learner.critic(q, batch.present, obs, None).sum(), [q, obs])
    assert torch.equal(slope.sign(), batch.present)
    assert torch.equal(by_obs.abs().sum(2).sign(), batch.present)


def test_qmix_without_a_state_sees_images_through_an_encoder():
    seen = spaces.Box(0, 1, (8, 8, 3), bool), spaces.Discrete(3)
    spec = Spec.of({"a": seen, "b": seen})
    learner = learner_of(spec, [stated(mixer="qmix", encoder="grid")])
    before = copied(learner.rows(0))
    learner.update(random_batch(spec))
    assert learner.critic.hyper.sizes[0] < spec.obs_size
    assert "critic.summary.weights" in changed(before, learner.rows(0))


@pytest.mark.parametrize("kind", WIDE)
def test_a_stack_equals_separate_learners(kind):
    members = [stated(**KINDS[kind] | {"gradient_clip": 0.1}, lr=lr, tau=10 * lr) for lr in (1e-2, 3e-2)]
    stack, alone = learner_of(SPEC, members), [learner_of(SPEC, [m], [i]) for i, m in enumerate(members)]
    for seed in range(3):
        stack.update(batch := weighted_batch(members=2, seed=seed))
        for row, learner in enumerate(alone):
            learner.update(batch.map(lambda x, row=row: x[row : row + 1]))
    for row, learner in enumerate(alone):
        assert_close(stack.rows(row), learner.rows(0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", WIDE)
def test_a_taped_update_is_faithful(kind):
    def results():
        population = Population(SPEC, [stated(**KINDS[kind], target_every=2)] * 2, 0, mutual=True)
        errors = [population.update(weighted_batch(members=2, seed=seed)).clone() for seed in range(3)]
        return population.rows(1), errors

    assert_replay_is_faithful(results)


@pytest.mark.parametrize("kind", WIDE)
def test_an_update_never_waits_for_the_host(kind):
    population = Population(SPEC, [stated(**KINDS[kind], target_every=2)] * 2, 0, "meta", mutual=True)
    assert population.update(weighted_batch(members=2).map(lambda x: x.to("meta"))).shape == (2, ROWS)


def test_a_hard_target_is_a_copy_every_so_many_updates_and_a_soft_one_follows():
    hard, soft = (learner_of(SPEC, [stated(target_every=every)]) for every in (3, None))
    wanted = [learner.target_network.body.weights.clone() for learner in (hard, soft)]
    for count in range(1, 8):
        for learner in (hard, soft):
            learner.update(random_batch(SPEC, seed=count))
        wanted[0] = wanted[0] if count % 3 else hard.policy.network.body.weights.clone()
        wanted[1] = 0.9 * wanted[1] + 0.1 * soft.policy.network.body.weights
        assert_close([learner.target_network.body.weights for learner in (hard, soft)], wanted)


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_epsilon_is_shared_evenly_among_the_legal_actions(rate):
    policy, copies = learner_of(Spec.plain([2], [4]), [stated()]).policy, 4000
    obs, mask = np.ones((copies, 1, 2), np.float32), np.ones((copies, 1, 4), bool)
    mask[..., int(policy.act(obs, mask)[0, 0, 0, 0])] = False
    wanted = rate * mask[0, 0] / 3 + (1 - rate) * (np.arange(4) == policy.act(obs, mask)[0, 0, 0, 0])
    shares = np.bincount(policy.act(obs, mask, Rng(0), rate=rate).astype(int).ravel(), minlength=4) / copies
    assert np.allclose(shares, wanted, atol=0.025) and not shares[wanted == 0].any()


def test_noisy_layers_explore_without_epsilon_and_only_when_given_noise():
    policy, rng = learner_of(Spec.plain([2], [4]), [stated(noisy=True)]).policy, Rng(0)
    seen = np.ones((1, 1, 2), np.float32), np.ones((1, 1, 4), bool)
    tried = [len({policy.act(*seen, given, rate=0).item() for _ in range(50)}) for given in (rng, None)]
    assert tried[0] > 1 == tried[1]


@pytest.mark.parametrize("kind", WIDE)
def test_a_diverged_member_acts_legally_and_shows_in_its_own_loss_alone(kind):
    learner, batch = learner_of(SPEC, [stated(**KINDS[kind])] * 2), random_batch(SPEC, 2)
    for name, row in learner.rows(1).items():
        if name.endswith("weights"):
            row.fill_(torch.nan)
    obs, mask = (x[0].movedim(-1, 0).contiguous().numpy() for x in batch[:2])
    assert np.take_along_axis(mask, learner.policy.act(obs, mask)[1].astype(int), 2).all()
    assert learner.update(batch).metrics.isfinite().all(0).all(1).tolist() == [True, False]


def test_actors_explore_at_the_rates_of_ape_x():
    rates = [stated().actor_exploration(0, rank) for rank in (0, 0.5, 1)]
    assert rates == pytest.approx([0.4, 0.4**4.5, 0.4**8])


def taught(kind, gamma):
    """A population whose member 0 has taught member 1, the replay, and their distances before."""
    members = [stated(**KINDS[kind]), stated(**KINDS[kind], hidden=32, gamma=gamma)]
    population, replay = Population(SPEC, members, 0), filled_replay(SPEC, rows=16)
    before, plan = (
        distances(population, replay, 0),
        TransferSettings(epochs=1, batches=150, batch_size=32, lr=5e-3),
    )
    with computing():
        distill(population, 0, [1], replay, plan, Rng(0))
    return population, replay, before


@pytest.mark.parametrize("kind", ["c51", "rainbow iqn", "qmix"])
def test_a_student_learns_the_teachers_returns_and_its_targets_follow(kind):
    population, replay, before = taught(kind, 0.9)
    assert distances(population, replay, 0).q_error[0, 1] < 0.1 * before.q_error[0, 1]
    rows = population.rows(1)
    assert all(torch.equal(x, rows[name[7:]]) for name, x in rows.items() if name.startswith("target_"))
    if kind == "qmix":
        batch = replay.batch(torch.arange(16)[None], population.gamma[:1])
        teacher, student = (
            cohort._outputs_and_team_q(cohort._rows(batch), None)[1] for cohort in population.cohorts
        )
        assert (student - teacher).std() < 0.2 * teacher.std()


def test_a_student_of_another_gamma_learns_only_the_greedy_choice():
    population, replay, before = taught("qmix", 0.5)
    after = distances(population, replay, 0)
    untaught = Population(SPEC, [population.settings(0), population.settings(1)], 0)
    assert after.kl[0, 1] < 0.1 * before.kl[0, 1] and after.q_error[0, 1] > 0.1 * before.q_error[0, 1]
    assert not any("critic" in name for name in changed(untaught.rows(1), population.rows(1)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": "linear:10,2,0"}, "learner.epsilon.*from 0 to 1"),
        ({"support": [3, 1]}, "learner.support.*not a range"),
        ({"munchausen": True, "pal": True}, "learner.munchausen.*algo=dqn"),
        ({"mixer": "vdn", "head": "iqn"}, "learner.head=scalar"),
        ({"mixer": "qmix", "munchausen": True}, "learner.munchausen=false"),
        ({"lstm": True, "sequence": 80}, "replay.capacity: 100 .*at least 328"),
    ],
)
def test_settings_that_make_no_sense_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        stated(**changes).check(SPEC, ReplaySettings(capacity=100), 2)


def test_distilling_by_a_policy_loss_is_refused():
    with pytest.raises(ValueError, match=r"transfer\.loss=plain"):
        stated().check_population("both", "rlbc")
