"""Populations of on-policy and of recurrent learners."""

from copy import deepcopy

import numpy as np
import probes
import pytest
import torch
from teams import TEAMS, learner_of, random_batch, stated
from tiny_runs import SOLO, assert_same, events, run
from torch import distributions
from torch.testing import assert_close

from covey.envs.make import make_vec
from covey.experiments import load, resume
from covey.marl.acting.collection import LocalCollector
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.replay.rollouts import RolloutSampler
from covey.marl.replay.sequences import SequenceSampler
from covey.marl.rng import Rng
from covey.marl.settings import ReplaySettings
from covey.marl.settings.on_policy import OnPolicySettings
from covey.marl.settings.q_learning import QSettings
from covey.populations import transfer
from covey.populations.audit import distances
from covey.populations.material import StoredSequences
from covey.populations.population import Population
from covey.populations.seating import SeatedCollector
from covey.populations.settings import TransferSettings


def test_an_on_policy_member_reviews_its_own_copies_exactly_as_it_would_alone():
    members = [
        OnPolicySettings(hidden=h, gamma=g, rollout=12, batch_size=99)
        for h, g in [(4, 0.9), (6, 1), (4, 0.5)]
    ]
    with make_vec("CartPole-v1", 6, seed=0, wrappers={"time_limit": 5}) as envs:
        population = Population(envs.spec, members, 0)
        collector = SeatedCollector(3, envs, None, Rng(0), 0)
        chunks = [deepcopy(collector.collect(population)) for _ in range(12)]
    assert any(chunk.episodes for chunk in chunks)

    def reviewed(population, copies):
        sampler = RolloutSampler(
            ReplayBuffer(envs.spec, 500), population, members[0], ReplaySettings(start=0), Rng(0)
        )
        for chunk in chunks:
            step = chunk.step._make(x[copies] if np.ndim(x) and len(x) == 6 else x for x in chunk.step)
            opening = chunk.opening and tuple(x[copies] for x in chunk.opening)
            own = {key: getattr(chunk, key)[copies] for key in ("acted", "action", "member")}
            sampler.add(chunk._replace(opening=opening, step=step, **own))
        return next(sampler.batches(0, 0))

    alone = [Population(envs.spec, [member], 0) for member in members]
    for member, single in enumerate(alone):
        single.cohorts[0].set_rows(0, population.rows(member))
    together = reviewed(population, slice(None))
    for slot, member in enumerate(population.order):
        assert all((chunk.member[member::3] == member).all() for chunk in chunks)
        assert_close(
            together.map(lambda x, i=slot: x[i : i + 1]), reviewed(alone[member], slice(member, None, 3))
        )


def test_an_on_policy_students_loss_is_the_kl_that_torch_gives():
    spec, batch = TEAMS["mixed"], random_batch(TEAMS["mixed"])
    student, teacher = (
        learner_of(spec, [OnPolicySettings(hidden=4, initial_std=s)], [i]) for i, s in [(0, 0.3), (1, 1)]
    )
    teacher.policy.network.weights.data *= 5
    own, taught = (
        each.policy.network(each.policy.scaling(batch.obs))[0].detach().mT for each in (student, teacher)
    )
    wanted = 0
    for agent in range(3):
        if agent == 1:
            pair = distributions.Normal(taught[1, :, :2], 1), distributions.Normal(own[1, :, :2], 0.3)
            kl = distributions.kl_divergence(*pair).sum(-1)
        else:
            legal = (x[agent].masked_fill(~batch.mask[0, agent].T, -1e9) for x in (taught, own))
            kl = distributions.kl_divergence(*(distributions.Categorical(logits=x) for x in legal))
        wanted += (kl * batch.present[0, agent]).mean()
    assert_close(student.imitation_loss(batch, teacher, policy=True, critics=False), wanted)


class Recurrent:
    """Members of two widths, after some steps of a task in which agents come and go."""

    def __init__(self, make):
        members = [make(lstm=True, hidden=hidden, sequence=4, burn_in=0, overlap=0.0) for hidden in (4, 6, 4)]
        with make_vec(probes.relay, 2, seed=0) as envs:
            self.population = Population(envs.spec, members, 0)
            replay = ReplayBuffer(envs.spec, 400)
            self.sampler = SequenceSampler(replay, self.population, members[0], ReplaySettings(), Rng(0))
            self.population.on_copy = self.sampler.copy_memories
            players = np.random.default_rng(0)
            collector = LocalCollector(
                envs, lambda n: players.integers(3, size=n), Rng(0), 0, self.population.memory_size
            )
            self.chunks = []
            for step in range(60):
                if step == 40:
                    self.before_copy = self.memories()
                    self.population.copy(2, 0)
                self.chunks.append(deepcopy(collector.collect(self.population, 0.5)))
                self.sampler.add(self.chunks[-1])

    def memories(self):
        """[member, A, M, sequence], as the members learn from them."""
        return self.sampler._batch(np.arange(self.sampler.starts.stop)).memory[
            np.argsort(self.population.order)
        ]


each_family = pytest.mark.parametrize("make", [stated, QSettings], ids=["sac", "dqn"])


@each_family
def test_each_recurrent_member_learns_from_the_memory_that_it_has_when_it_plays(make):
    played = Recurrent(make)
    old = played.before_copy.shape[-1]
    players = set()
    for sequence, row in enumerate(played.sampler.starts.columns["row"][:old]):
        chunk = played.chunks[row // 2]
        players.add(player := chunk.member[row % 2])
        assert_close(played.before_copy[player, ..., sequence], torch.tensor(chunk.memory[row % 2]))
    assert players == {0, 1, 2}
    assert not torch.equal(played.before_copy[0], played.before_copy[2])
    now = played.memories()
    assert torch.equal(now[0], now[2]) and torch.equal(now[1:, ..., :old], played.before_copy[1:])


@each_family
def test_a_recurrent_student_of_another_width_comes_close_to_its_teacher(make):
    played = Recurrent(make)
    population, material = played.population, StoredSequences(played.sampler)
    before = distances(population, material, 0)
    transfer.distill(
        population, 0, [1], material, TransferSettings(epochs=1, batches=40, batch_size=8, lr=0.02), Rng(0)
    )
    after = distances(population, material, 0)
    assert after.kl[0, 2] == 0
    assert after.kl[0, 1] < 0.5 * before.kl[0, 1] and after.q_error[0, 1] < 0.3 * before.q_error[0, 1]


ON_POLICY = SOLO | {"algo": "ppo", "replay": {"start": 0}, "num_envs": 4}
ON_POLICY["learner"] = {"hidden": 8, "rollout": 8, "epochs": 2, "batch_size": 8}
SEARCH = {"lr": {"log": [1e-4, 1e-2]}, "entropy_weight": {"uniform": [0, 0.1]}, "epochs": {"choice": [1, 2]}}
LESSON = {"every": 70, "epochs": 1, "batches": 2, "batch_size": 8}
LSTM = {"learner.lstm": True, "learner.sequence": 4}
KINDS = {
    "ppo": (ON_POLICY, {}, {"size": 2, "transfer": LESSON | {"pull": 1}}),
    "ppo with an LSTM": (ON_POLICY, LSTM, {"size": 2, "search": SEARCH, "transfer": LESSON}),
    "sac with an LSTM": (
        SOLO,
        LSTM | {"learner.batch_size": 4, "learner.updates_per_step": 0.05},
        {"size": 2, "search": {"lr": SEARCH["lr"]}, "transfer": LESSON},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_such_a_population_resumes_to_the_same_bits(kind, tmp_path):
    settings, changes, population = KINDS[kind]
    whole = run(settings, tmp_path / "whole", population=population, steps=200, **changes)
    parts = run(settings, tmp_path / "parts", population=population, steps=120, **changes)
    assert_same(resume(parts.dir, steps=200, quiet=True).dir, whole.dir)
    # On-policy weights change only between two rollouts of 32 steps.
    assert [event["step"] for event in events(whole.dir, "transfer")] == (
        [96, 160] if "ppo" in kind else [110, 180]
    )


@pytest.mark.slow
def test_an_on_policy_member_that_cannot_learn_is_taught_by_one_that_can(tmp_path, caplog):
    def quiz():
        return probes.Solo(probes.Role())

    population = {
        "members": [{"lr": 0.0}, {"hidden": 16}],
        "transfer": {"every": 1200, "epochs": 1, "lr": 0.02},
    }
    settings = ON_POLICY | {
        "env": quiz,
        "wrappers": {},
        "num_envs": 7,
        "steps": 1400,
        "eval": {"final_episodes": 1},
    }
    changes = {"learner.lr": 0.02, "learner.gamma": 0.5, "learner.batch_size": 32, "log.every": 1000}
    result = run(settings, tmp_path, population=population, **changes)
    assert "num_envs: 7 becomes 8" in caplog.text and result.member_steps == [700, 700]
    assert probes.accuracy(quiz(), load(tmp_path, "latest", 0), episodes=10) == 1
