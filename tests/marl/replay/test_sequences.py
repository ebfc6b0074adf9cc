"""R2D2's sequences and update, against a plain replay of the episodes as they were played."""

from copy import deepcopy

import numpy as np
import probes
import pytest
import torch
from plain_q import PlainQ, learner_of, stated
from taping import assert_replay_is_faithful
from torch.testing import assert_close

from covey.envs import make_vec
from covey.envs.memory_tasks import cartpole_positions
from covey.marl.acting.collection import LocalCollector
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.replay.sequences import SequenceSampler
from covey.marl.rng import Rng
from covey.marl.settings import ReplaySettings
from covey.populations.population import Population

COPIES, N_STEP = 2, 2
TASKS = {"relay": probes.relay, "masks": probes.mask_in_info, "cartpole": cartpole_positions}


class Played:
    """Some steps of a task in a buffer. With `run`, they come in runs of that length, as an actor's do."""

    def __init__(self, task, steps, run=None, capacity=200, prioritized=True, **changes):
        self.settings = settings = stated(lstm=True, **changes)
        plan = ReplaySettings(capacity=capacity, n_step=N_STEP, prioritized=prioritized, alpha=1)
        with make_vec(TASKS[task], COPIES, seed=0) as envs:
            self.population = Population(envs.spec, [settings], 0)
            self.learner = self.population.cohorts[0] = learner_of(envs.spec, [settings])
            self.sampler = SequenceSampler(
                ReplayBuffer(envs.spec, capacity, N_STEP), self.population, settings, plan, Rng(0)
            )
            collector = LocalCollector(
                envs, lambda n: np.zeros(n, int), Rng(0), 0, self.population.memory_size
            )
            self.before, self.chunks = [], []
            for step in range(steps):
                collector.opening |= bool(run) and step % run == 0
                self.before.append(deepcopy(envs.current))
                self.chunks.append(deepcopy(collector.collect(self.population, 0.5)))
                self.sampler.add(self.chunks[-1])

    def sequences(self):
        """Each one's copy, start of burn-in, first step learned from, and the end of its stretch."""
        found, stride = [], round(self.settings.sequence * (1 - self.settings.overlap))
        for copy in range(COPIES):
            chunks = enumerate(self.chunks[1:], 1)
            cuts = [t for t, chunk in chunks if chunk.opening or self.chunks[t - 1].step.done[copy]]
            for start, end in zip([0, *cuts], [*cuts, len(self.chunks)], strict=True):
                firsts = range(start, end, stride)
                found += [(copy, max(start, first - self.settings.burn_in), first, end) for first in firsts]
        return sorted(found, key=lambda sequence: (sequence[2], sequence[0]))

    def rows(self, plain, copy, start, first, end):
        """For each step that is learned from: the observations at both ends of its window, and the arguments
        of `plain.loss` for each agent that acted."""
        last, rows = self.chunks[end - 1].step, {}
        seen = {t: (self.before[t].obs[copy], self.before[t].mask[copy]) for t in range(start, end)}
        seen[end] = (
            (last.final_obs[copy], last.final_mask[copy])
            if last.done[copy]
            else (last.obs[copy], last.mask[copy])
        )
        for agent in range(plain.spec.num_agents):
            outputs = {}
            for network in (plain.online, plain.target):
                memory = torch.tensor(self.chunks[start].memory[copy, agent])
                for t in range(start, min(end, first + self.settings.sequence + N_STEP) + 1):
                    memory = memory.detach() if t == first else memory
                    outputs[network, t], cell = plain.remembered(
                        network, agent, torch.tensor(seen[t][0][agent]), memory
                    )
                    if t < end:
                        action = torch.eye(plain.spec.choices)[int(self.chunks[t].action[copy, agent, 0])]
                        memory = torch.cat([outputs[network, t], cell, action]) * int(
                            self.chunks[t].acted[copy, agent]
                        )
            for t in range(first, min(end, first + self.settings.sequence)):
                if self.chunks[t].acted[copy, agent]:
                    reward, discount, stop = 0.0, 1.0, min(end, t + N_STEP)
                    for step in (chunk.step for chunk in self.chunks[t:stop]):
                        reward += discount * float(step.reward[copy, agent])
                        discount *= 0 if step.terminated[copy, agent] else self.settings.gamma
                    ends = (lambda network, at=at, own=outputs: own[network, at] for at in (t, stop))
                    masks = (torch.tensor(seen[at][1][agent]) for at in (t, stop))
                    action = int(self.chunks[t].action[copy, agent, 0])
                    row = rows.setdefault(t, [torch.tensor(seen[t][0]), torch.tensor(seen[stop][0])])
                    row.append((agent, *ends, action, *masks, reward, discount))
        return rows.values()

    def losses(self, plain, *sequence):
        """The sequence's summed loss, and the mean error at each of its steps."""
        steps = [
            [plain.loss(*row) for row in rows]
            if self.settings.mixer == "none"
            else [whole_teams_loss(plain, obs, next_obs, rows)]
            for obs, next_obs, *rows in self.rows(plain, *sequence)
        ]
        return sum(loss for step in steps for loss, _ in step), [np.mean([e for _, e in s]) for s in steps]


def whole_teams_loss(plain, obs, next_obs, rows):
    own = [plain.returns(plain.online, row[0], row[1](plain.online))[row[3], 0] for row in rows]
    later, present = [plain.outcomes(*row)[0][2][0] for row in rows], torch.ones(len(rows))
    reward, discount = np.mean([row[-2:] for row in rows], 0)
    wanted = reward + discount * plain.mixed(plain.learner.target_critic, later, present, next_obs, None)
    error = wanted - plain.mixed(plain.learner.critic, own, present, obs, None)
    return plain.huber(error), abs(error).item()


@pytest.mark.parametrize(
    ("task", "steps", "run", "changes"),
    [
        ("relay", 11, None, {"double": True, "dueling": True, "share_weights": True}),
        ("masks", 11, 6, {"head": "c51", "pal": True, "overlap": 0}),
        ("cartpole", 24, 17, {"head": "iqn", "burn_in": 0, "overlap": 0.25}),
        ("cartpole", 24, 7, {"munchausen": True, "depth": 1}),
        ("masks", 11, None, {"mixer": "qmix", "double": True}),
    ],
)
def test_loss_priorities_and_gradient_match_a_replay_of_the_episodes(task, steps, run, changes):
    played = Played(task, steps, run, **changes)
    learner, sequences = played.learner, played.sequences()
    assert any(chunk.step.done.any() for chunk in played.chunks)
    assert played.sampler.starts.stop == len(sequences)
    losses, errors = zip(*(played.losses(PlainQ(learner), *sequence) for sequence in sequences), strict=True)
    loss, weights = sum(losses) / (len(sequences) * 4), list(learner.policy.parameters())
    gradients = torch.autograd.grad(loss, weights)
    batch = played.sampler._batch(np.arange(len(sequences)))
    update = learner.update(batch._replace(weight=torch.ones(1, 1, batch.obs.shape[-1])))
    assert_close(update.metrics[0].mean() if "mixer" in changes else update.metrics[0].sum(), loss)
    assert_close(update.errors[0], torch.tensor([0.9 * max(e) + 0.1 * np.mean(e) for e in errors]).float())
    found = [10 * learner.policy_adam.get_buffer(f"first{index}") for index in range(len(weights))]
    assert_close(found, list(gradients), rtol=1e-3, atol=2e-5)


def test_the_memory_that_acting_stores_is_the_lstms_state_and_the_action():
    played = Played("masks", 4)
    plain, (chunk, following) = PlainQ(played.learner), played.chunks[2:]
    seen = torch.tensor(played.before[2].obs[1, 0]), torch.tensor(chunk.memory[1, 0])
    wanted = [*plain.remembered(plain.online, 0, *seen), torch.eye(3)[int(chunk.action[1, 0, 0])]]
    assert_close(torch.tensor(following.memory[1, 0]), torch.cat(wanted))


@pytest.mark.parametrize("prioritized", [True, False])
def test_every_sequence_that_the_replay_still_holds_is_drawn_and_no_other(prioritized):
    played = Played("cartpole", 60, capacity=30, prioritized=prioritized, batch_size=300)
    oldest, batch = played.sampler.replay.oldest, played.sampler.sample(0)
    held = {(copy, first) for copy, _, first, _ in played.sequences() if first * COPIES + copy >= oldest}
    drawn = batch.obs[0, 0, 0].view(-1, 300)[played.settings.burn_in]
    assert oldest and set(drawn.tolist()) == {played.before[t].obs[copy, 0, 0].item() for copy, t in held}


def test_a_sequence_keeps_its_first_priority_until_it_is_complete():
    played = Played("masks", 13, batch_size=300)
    played.sampler.sample(0)
    played.sampler.reprioritize(torch.full((1, 300), 0.25))
    kept, sequences = played.sampler.priorities, played.sequences()
    growing = [end == 13 and first + 4 + N_STEP > 13 for _, _, first, end in sequences]
    found = kept.tree[kept.capacity :][: len(sequences)] - kept.plan.epsilon
    assert 0 < sum(growing) < len(sequences) and np.allclose(found, np.where(growing, 1, 0.25))


def test_every_step_of_a_sequence_has_that_sequences_importance_weight():
    sampler = Played("masks", 13).sampler
    errors = np.arange(1.0, sampler.starts.stop + 1)
    sampler.priorities.set(np.arange(len(errors)), errors - sampler.plan.epsilon)
    weight, drawn = sampler.sample(10**6).weight.view(-1, sampler.settings.batch_size), errors[sampler.drawn]
    assert len(set(drawn)) > 1 and np.allclose(weight, drawn.min() / drawn)


def test_an_actors_errors_become_the_first_priorities():
    actor, learner = Played("relay", 11), Played("relay", 0)
    errors = actor.sampler.appraise(11 * COPIES).reshape(11, COPIES)
    for chunk, error in zip(actor.chunks, errors, strict=True):
        learner.sampler.add(chunk._replace(error=error))
    count, kept = len(actor.sequences()), learner.sampler.priorities
    wanted = actor.learner.errors(actor.sampler._batch(np.arange(count)))[0].numpy() + kept.plan.epsilon
    assert np.isfinite(errors).all() and np.allclose(kept.tree[kept.capacity :][:count], wanted)


@pytest.mark.parametrize("changes", [{"head": "iqn", "noisy": True}, {"mixer": "qmix"}])
def test_a_recurrent_update_is_the_same_on_a_tape_and_never_waits_for_the_host(changes):
    played = Played("relay", 11, **changes)
    spec, batches = played.learner.spec, [played.sampler.sample(0) for _ in range(3)]

    def results():
        population = Population(spec, [played.settings], 0)
        errors = [population.update(batch).clone() for batch in batches]
        return population.rows(0), errors

    assert_replay_is_faithful(results)
    remote = Population(spec, [played.settings], 0, "meta")
    assert remote.update(batches[0].map(lambda x: x.to("meta"))).shape == (1, played.settings.batch_size)
