import weakref

import numpy as np
import pytest
import torch
from taping import assert_replay_is_faithful
from teams import CRITICS, PAPER, TEAMS, filled_replay, random_batch, stated
from torch.testing import assert_close

from covey.marl.kernels.calling import computing
from covey.marl.nn.policy import StochasticPolicy
from covey.marl.recording import tape as tape_module
from covey.marl.recording.tape import Tapes, abandon_recording
from covey.marl.rng import Rng
from covey.populations import transfer
from covey.populations.population import Population
from covey.populations.settings import TransferSettings

KINDS = {critic: {"critic": critic, "share_weights": True, "layer_norm": True} for critic in CRITICS}
KINDS["paper"] = PAPER


def trained(team, kind, mutual):
    members = [stated(**KINDS[kind], hidden=hidden) for hidden in ((8, 4, 8) if mutual else (8, 8))]
    population, replay = Population(TEAMS[team], members, 0, mutual=mutual), filled_replay(TEAMS[team])
    rng, actions = Rng(0), []
    for turn, size in enumerate([128, 20, 128]):
        population.update(replay.sample(population.gamma, size, rng))
        population.retune(0, population.settings(0).model_copy(update={"lr": 0.01 * turn}))
        rows = slice(3 * turn, 3 * turn + 3)
        obs, mask = replay.rows.obs[rows], replay.rows.mask[rows]
        actions.append(population.act(obs, mask, np.array([0, 1, 0]), rng))
    transfer.distill(population, 0, [1], replay, TransferSettings(epochs=1, batches=2, loss="rlbc"), rng)
    return [population.rows(member) for member in range(population.size)], population.totals, actions


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("team", "mutual"), [("discrete", False), ("box", False), ("mixed", True)])
def test_taped_updates_acting_and_distillation_are_faithful(team, mutual, kind):
    assert_replay_is_faithful(lambda: trained(team, kind, mutual))


def test_a_function_runs_once_for_each_shape_and_its_tape_follows_inputs_and_state():
    state, calls, tapes = torch.zeros(()), [], Tapes()

    def function(x):
        calls.append(x.shape)
        state.add_(1)
        return ((x * 2).exp().T + state).sum(0)

    with computing():
        for turn, rows in enumerate([2, 2, 3, 2, 3], start=1):
            x = torch.rand(rows, 4, generator=torch.Generator().manual_seed(turn))
            assert_close(tapes.call(function, [x]), ((x * 2).exp().T + turn).sum(0))
    assert calls == [(2, 4), (3, 4)]


def test_a_tape_is_one_compiled_call_and_reuses_the_memory_that_its_function_lets_go_of():
    def chain(x):
        for _ in range(50):
            x = x.tanh()
        return x

    tapes = Tapes()
    with computing():
        tapes.call(chain, [torch.ones(1000)])
    (tape,) = tapes.tapes.values()
    assert (len(tape.program.steps), len(tape.memory)) == (1, 2)


def test_the_oldest_tapes_make_way_once_they_take_much_memory(monkeypatch):
    monkeypatch.setattr(tape_module, "_MOST_BYTES", 10_000)
    tapes, sizes = Tapes(), [*range(1, 11), *range(1000, 1010)]
    with computing():
        for size in sizes:
            assert tapes.call(torch.neg, [torch.ones(size)]).sum() == -size
            assert len(tapes.tapes) == size or size > 10
    assert len(tapes.tapes) == 4


def test_a_function_that_abandons_its_tape_gives_the_same_bits_at_every_call():
    def function(x):
        x = x.tanh()
        abandon_recording()
        return x.tanh() * x.sum().item()

    tapes, x = Tapes(), torch.linspace(-2, 2, 1000)
    with computing():
        assert torch.equal(tapes.call(function, [x]), tapes.call(function, [x]))


def test_a_function_that_branches_on_a_value_is_refused():
    with computing(), pytest.raises(RuntimeError, match="cannot repeat"):
        Tapes().call(lambda *fields: bool(fields[0].sum() > 0), random_batch(TEAMS["box"]))


def test_a_policy_that_is_dropped_frees_its_tape_without_the_garbage_collector():
    policy, replay = StochasticPolicy(TEAMS["mixed"], stated()), filled_replay(TEAMS["mixed"])
    with computing():
        policy.act(replay.rows.obs[:3], replay.rows.mask[:3])
    blocks = [weakref.ref(block) for tape in policy.tapes.tapes.values() for block in tape.memory.values()]
    del policy
    assert blocks and not any(block() is not None for block in blocks)
