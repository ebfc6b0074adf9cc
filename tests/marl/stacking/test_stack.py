"""A user's module under covey against the same module in a plain torch loop."""

import copy
import random

import numpy as np
import own_modules
import pytest
import torch
from teams import TEAMS, learner_of, random_batch, seeded
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from covey.marl.kernels.calling import computing
from covey.marl.nn.user_networks import UserNetwork
from covey.marl.recording.tape import Tapes
from covey.marl.replay.batch import Batch
from covey.marl.settings.q_learning import QSettings
from covey.marl.user_parts import UserParts

RECORDED = ["mlp", "batch_norm", "lazy", "Plain", "Fixed", "Sum", "Constant", "ChangesItsInput"]
UNRECORDED = ["Counter", "RunningMean", "ThroughNumpy", "ThroughList", "Branching", "Distribution"]
SPEC = TEAMS["discrete"]


def plain_copy(stack, member, index, make):
    """The user's own module, with the tensors of one copy."""
    group = next(group for group in stack.groups if index in group.indices)
    blueprint = group.planner.blueprint
    module = make()
    module.eval()(torch.zeros(2, SPEC.obs_size + 2))
    buffers = [buffer[member, group.indices.index(index)] for buffer in group.state()]
    tensors = blueprint.named(stack.weights[member, index]) | dict(
        zip(blueprint.buffers, buffers, strict=True)
    )
    for name, tensor in tensors.items():
        path, _, attribute = name.removeprefix("module.").rpartition(".")
        getattr(module.get_submodule(path), attribute).data.copy_(tensor)
    return module


class PlainDQN:
    """One module for some agents, whose rows are one batch to it."""

    def __init__(self, module, agents, identity):
        self.online = module
        self.target = copy.deepcopy(module).eval()
        self.adam = torch.optim.Adam([x for x in module.parameters() if x.requires_grad], 0.01)
        self.agents = list(agents)
        self.identity = identity[self.agents]

    def update(self, batch):
        size = batch.present.shape[-1]
        own = batch.map(lambda x: x[self.agents].movedim(-1, 1).flatten(0, 1))
        who = self.identity.repeat_interleave(size, 0)
        q = self.online.train()(torch.cat([own.obs, who], 1)).gather(1, own.action.long())[:, 0]
        with torch.no_grad():
            next_q = self.target(torch.cat([own.next_obs, who], 1))
            target = own.reward + own.discount * next_q.masked_fill(~own.next_mask, -1e9).amax(1)
        loss = (functional.huber_loss(q, target, reduction="none") * own.present).sum() / size
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()
        for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
            target.data.lerp_(online.data, 0.1)
        for target, online in zip(self.target.buffers(), self.online.buffers(), strict=True):
            target.copy_(online)
        return loss.item()


def train_beside_plain_torch(make, eager=False, between=lambda: None):
    """Two members, in which two rovers share a module and a tower has its own. Returns the tape."""
    settings = QSettings(
        network="<own>", share_weights=True, lr=0.01, tau=0.1, double=False, huber=1.0, gradient_clip=None
    )
    with UserParts({"learner.network": make}, eager).in_use(), computing(taped=not eager):
        learner = learner_of(SPEC, [settings] * 2)
        stack = learner.policy.network.body.stack
        groups = list(enumerate(learner.team.groups))

        def copy_of(member, index):
            return plain_copy(stack, member, index, lambda: make(SPEC.obs_size + 2, SPEC.choices))

        plain = {
            (member, index): PlainDQN(copy_of(member, index), agents, learner.team.identity)
            for member in range(2)
            for index, agents in groups
        }
        tapes = Tapes()
        for step in range(4):
            batch = random_batch(SPEC, 2, seed=step)
            losses = tapes.call(lambda *fields: learner.update(Batch(*fields)).metrics[0], batch)
            for (member, _), twin in plain.items():
                expected = twin.update(batch.map(lambda x, member=member: x[member]))
                assert losses[member, twin.agents].sum().item() == pytest.approx(expected, rel=1e-4)
            between()
    for place, twin in plain.items():
        assert_close(copy_of(*place).state_dict(), twin.online.state_dict(), rtol=1e-3, atol=1e-4)
    return next(iter(tapes.tapes.values()), None)


@pytest.mark.parametrize("name", RECORDED)
def test_a_pure_module_is_recorded_and_learns_as_in_plain_torch(name, caplog):
    assert train_beside_plain_torch(getattr(own_modules, name)).is_valid()
    assert not caplog.messages


@pytest.mark.parametrize("name", [*UNRECORDED, "SumOfTensors", "spectral"])
def test_other_python_is_never_recorded_learns_as_in_plain_torch_and_is_named_once(name, caplog):
    assert not train_beside_plain_torch(getattr(own_modules, name)).is_valid()
    (message,) = caplog.messages
    assert message.startswith("learner.network runs") and "unrecorded" in message


def test_a_tape_is_passed_over_once_a_constant_that_it_read_has_changed(monkeypatch):
    def anneal():
        monkeypatch.setattr(own_modules, "GAIN", own_modules.GAIN * 0.5)

    assert not train_beside_plain_torch(own_modules.Constant, between=anneal).is_valid()


def test_eager_code_sees_plain_tensors_and_its_hooks_fire(caplog):
    seen = []

    def make(inputs, outputs):
        module = own_modules.mlp(inputs, outputs)
        module[0].register_forward_hook(lambda _, given, out: seen.append(("forward", out[0, 0].item())))
        module[0].weight.register_hook(lambda gradient: seen.append(("gradient", gradient.shape)))
        return module

    assert train_beside_plain_torch(make, eager=True) is None
    # Four updates of four copies, under covey and in the plain loop.
    assert seen.count(("gradient", (8, SPEC.obs_size + 2))) == 2 * 4 * 4
    assert not caplog.messages


def network_of(make, seed=0):
    with UserParts({"learner.network": make}).in_use():
        network = UserNetwork(2, [0, 1], 3, 4)
    for member in range(2):
        network.stack.initialise(member, seeded(seed + member))
    return network


def test_each_copy_is_initialised_by_the_modules_own_code_from_the_runs_seed():
    def make(inputs, outputs):
        layer = nn.Linear(inputs, outputs, bias=False)
        nn.init.orthogonal_(layer.weight, gain=3)
        return layer

    weights = network_of(make).stack.weights.view(4, 4, 3)
    assert_close(weights.mT @ weights, 9 * torch.eye(3).expand(4, 3, 3), rtol=0, atol=1e-4)
    assert len(weights[:, 0, 0].unique()) == 4
    assert torch.equal(network_of(make).stack.weights.view(4, 4, 3), weights)
    assert not torch.equal(network_of(make, seed=5).stack.weights.view(4, 4, 3), weights)


@pytest.mark.parametrize("make", [own_modules.dropout, own_modules.NumpyNoise])
def test_random_draws_differ_by_call_and_copy_repeat_from_saved_state_and_leave_the_globals_alone(make):
    def global_states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = global_states()
    x = torch.ones(2, 2, 3, 16)
    first, second = network_of(make), network_of(make, seed=7)
    first.stack.weights.data[:] = first.stack.weights.data[0, 0].clone()
    with computing():
        tapes = Tapes()
        calls = [tapes.call(first.forward, [x]).detach().clone() for _ in range(3)]
        second.load_state_dict(first.state_dict())
        with torch.no_grad():
            second.forward(x)  # acting in between changes nothing
        assert_close(tapes.call(first.forward, [x]), second.forward(x))
    assert len(torch.stack(calls).sum((-2, -1)).unique()) == 3 * 2 * 2
    assert global_states() == before


def test_dropout_is_off_wherever_the_module_is_not_being_trained():
    network = network_of(own_modules.dropout)
    x = torch.ones(2, 2, 3, 16)
    with torch.no_grad():
        acting = network.forward(x)
    assert torch.equal(acting, network.forward(x, frozen=True))
    assert not torch.equal(acting, network.forward(x))
    assert_close(acting, acting[..., :1].expand_as(acting))
