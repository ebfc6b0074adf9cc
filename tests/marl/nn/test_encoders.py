import numpy as np
import pytest
import torch
from gymnasium import spaces
from taping import assert_replay_is_faithful
from teams import CRITICS, changed, copied, filled_replay, learner_of, random_batch, seeded, stated
from torch import nn
from torch.testing import assert_close

from covey.envs.spaces.spec import Spec
from covey.marl.encoders import BRIGHTEST, by_channel
from covey.marl.kernels.calling import computing
from covey.marl.nn.mlp import from_blocks, in_blocks
from covey.marl.nn.network import observing
from covey.marl.nn.scaling import ObservationScaling
from covey.marl.nn.team import Team
from covey.marl.recording.tape import Tapes
from covey.marl.replay.batch import Batch
from covey.marl.rng import Rng
from covey.marl.statistics import Moments
from covey.populations.population import Population

# Each convolution's filters, size and stride, as the papers give them.
PAPERS = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "small": [(16, 8, 4), (32, 4, 2)],
    "grid": [(16, 3, 1)],
}
# An encoder, an observation's shape, its frames, and how a batch of them becomes torch's [B, C, H, W].
IMAGES = {
    "channels last": ("grid", (5, 6, 3), 1, lambda x: x.permute(0, 3, 1, 2)),
    "channels first": ("small", (2, 25, 29), 1, lambda x: x),
    "no channels": ("nature", (36, 45), 1, lambda x: x[:, None]),
    "a stack": ("grid", (2, 4, 4, 3), 2, lambda x: x.permute(0, 1, 4, 2, 3).flatten(1, 2)),
}
OWNER = [0, 1, 0, 2]  # twins of two agents


def seeing(shape, agents=2, frames=1, high=255, low=0, dtype=np.uint8):
    both = spaces.Box(low, high, shape, dtype), spaces.Discrete(3)
    return Spec(Spec.of({f"agent_{index}": both for index in range(agents)}).agents, frames=frames)


def network_for(image, views, further):
    encoder, shape, frames, _ = IMAGES[image]
    spec = seeing(shape, frames=frames)
    used = torch.ones(len(OWNER), views * spec.obs_size + further, dtype=torch.bool)
    network = observing(2, Team(spec, False), stated(encoder=encoder), OWNER, used, [7, 2], views=views)
    for member in range(2):
        network.initialise(member, seeded(member))
    return network


def with_torch_modules(network, image, x, extra):
    encoder, shape, _, channels_first = IMAGES[image]
    pixels, outputs = int(np.prod(shape)), []
    for member, slot in np.ndindex(2, len(OWNER)):
        flat, rows, features = network.weights[member, OWNER[slot]], x[member, slot % x.shape[1]].T, []
        for view in range(network.views):
            h = channels_first(rows[:, view * pixels : (view + 1) * pixels].reshape(-1, *shape))
            for depth, (matrix, bias) in enumerate(network.filters(flat)):
                filters, size, stride = PAPERS[encoder][depth]
                last = shape[-1] if encoder == "grid" else 1
                weight = matrix.reshape(filters, -1, size, size, last).permute(0, 1, 4, 2, 3).flatten(1, 2)
                layer = nn.Conv2d(h.shape[1], filters, size, stride, device="meta")
                h = torch.func.functional_call(layer, {"weight": weight, "bias": bias}, h)
                h = nn.functional.leaky_relu(h, 0.01)
            features.append(h.flatten(1))
        h = torch.cat([*features, rows[:, network.views * pixels :], extra[member, slot].T], 1)
        hidden, top = network.layers(flat)
        outputs.append(
            nn.functional.linear(nn.functional.leaky_relu(nn.functional.linear(h, *hidden), 0.01), *top).T
        )
    return torch.stack(outputs).unflatten(0, (2, -1))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("image", "views", "batch"),
    [
        *[("channels last", 1, 1), ("channels last", 2, 70), ("channels first", 2, 3)],
        *[("no channels", 1, 2), ("a stack", 1, 32)],
    ],
)
def test_values_and_gradients_equal_those_of_torch_modules(image, views, batch, fused):
    network = network_for(image, views, further=5)
    x = torch.rand(2, 2, network.pixels + 2, batch, generator=seeded(0)).requires_grad_()
    extra = torch.randn(2, 4, 3, batch, generator=seeded(1)).requires_grad_()
    pull, inputs = torch.randn(2, 4, 2, batch, generator=seeded(2)), [network.weights, x, extra]
    wanted = with_torch_modules(network, image, x, extra)
    gradients = torch.autograd.grad(wanted, inputs, pull)
    with computing(fused=fused):
        found = network.forward(x, extra)
        assert_close(found, wanted)
        assert_close(torch.autograd.grad(found, inputs, pull), gradients, rtol=1e-4, atol=1e-5)
        frozen = network.forward(x.detach(), extra, frozen=True)
        assert_close(torch.autograd.grad(frozen, inputs, pull, allow_unused=True), (None, None, gradients[2]))
        with torch.no_grad():
            assert torch.equal(network.forward(x, extra), found)


@pytest.mark.parametrize("fused", [True, False])
def test_each_picture_in_a_dict_has_its_own_convolutions_and_other_parts_pass_them_by(fused):
    front = spaces.Box(0, 255, (1, 20, 24), np.uint8)
    inner = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (2, 4, 4)), spaces.Text(9)])
    space = spaces.Dict([("speed", spaces.Box(0, 1, (3,))), ("front", front), ("inner", inner)])
    spec = Spec.of(dict.fromkeys("ab", (space, spaces.Discrete(3))))
    used = torch.ones(2, 2 * spec.obs_size + 1, dtype=torch.bool)
    network = observing(1, Team(spec, False), stated(encoder="small"), [0, 1], used, [2], views=2)
    network.initialise(0, seeded(0))
    x = torch.rand(1, 1, used.shape[1], 3, generator=seeded(1)).requires_grad_()

    def convolved(h, matrix, bias, size, stride):
        weight = matrix.reshape(len(bias), -1, size, size)
        return nn.functional.leaky_relu(nn.functional.conv2d(h, weight, bias, stride), 0.01)

    wanted = []
    for flat in network.weights[0]:
        first, second, grid = network.filters(flat)
        speed, large, code, small = x[0, 0, :-1].T.reshape(6, -1).split([3, 480, 2, 32], 1)
        large = convolved(convolved(large.view(6, 1, 20, 24), *first, 8, 4), *second, 4, 2)
        small = convolved(small.view(6, 2, 4, 4), *grid, 3, 1)
        parts = [part.reshape(3, -1) for part in (large, small, speed, code, x[0, 0, -1])]
        wanted.append(nn.functional.linear(torch.cat(parts, 1), *next(network.layers(flat))).T)
    wanted = torch.stack(wanted)[None]
    pull = torch.randn(wanted.shape, generator=seeded(2))
    with computing(fused=fused):
        found = Tapes().call(network.forward, [x.detach()])
        assert_close(found, wanted)
        gradients = [torch.autograd.grad(y, [network.weights, x], pull) for y in (network(x), wanted)]
    assert_close(*gradients)


def test_channels_are_standardised_by_what_they_hold_whatever_their_bounds():
    rng = np.random.default_rng(0)
    pixels = rng.integers([3, 200, 1, 1], size=(500, 5, 5, 4)) + np.array([0, 0, 7, 0])
    pixels[0, 0, 0, 3] = 90
    speed = rng.normal(3, 2, (500, 1))
    space = spaces.Tuple([spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 1e6, (5, 5, 4))])
    spec = Spec.of({"solo": (space, spaces.Discrete(2))})
    obs = np.concatenate([speed, pixels.reshape(500, -1)], 1)[:, None]
    moments = Moments([[0]], spec.obs_size)
    moments.add(obs, np.ones((500, 1), bool))
    shift, scale = by_channel(spec, moments)
    scaled = ((obs - shift) * scale)[:, 0]
    np.testing.assert_allclose(scaled[:, :1], (speed - speed.mean()) / speed.std())
    codes, bright, constant, rare = scaled[:, 1:].reshape(-1, 4).T
    for found, given in ((codes, pixels[..., 0]), (bright, pixels[..., 1])):
        np.testing.assert_allclose(found, (given.ravel() - given.mean()) / given.std(), atol=1e-9)
    assert np.abs(constant).max() < 1e-9
    assert rare.max() == pytest.approx(BRIGHTEST)


def test_a_batch_in_blocks_gives_the_same_values_and_gradients():
    network = network_for("channels last", 1, further=0)
    x = torch.rand(2, 2, network.pixels, 128, generator=seeded(0))
    whole, blocked = network.forward(x), from_blocks(network.forward(in_blocks(x)), 2)
    assert_close(blocked, whole)
    found, wanted = (torch.autograd.grad(y.square().mean(), network.weights) for y in (blocked, whole))
    assert_close(found, wanted)


def test_convolutions_start_as_torch_starts_them():
    network = network_for("no channels", 1, further=0)
    for (matrix, bias), fan_in in zip(network.filters(network.weights), (64, 512, 576), strict=True):
        for part in (matrix, bias):
            assert 0.9 < part.abs().max() * fan_in**0.5 <= 1


@pytest.mark.parametrize(
    ("low", "high", "dtype", "wanted"),
    [(0, 255, np.uint8, [0, 1]), (-50, 50, np.float32, [0, 1]), (0, 30, np.float32, [0, 30])],
)
def test_brightness_is_scaled_by_its_bounds_and_counts_are_not(low, high, dtype, wanted):
    spec = seeing((5, 5, 1), agents=1, low=low, high=high, dtype=dtype)
    settings = stated(encoder="grid", observation_scaling="none")
    scaled = ObservationScaling(3, Team(spec, False), 25, settings)(
        torch.tensor([low, high]).float().expand(1, 25, 2)
    )
    assert_close(scaled, torch.tensor(wanted).float().expand(3, 1, 25, 2))


SPEC = seeing((5, 5, 2), agents=3, high=1)


def members_with(critic):
    shared = {"encoder": "grid", "critic": critic, "share_weights": True, "observation_scaling": "none"}
    return [stated(**shared), stated(**shared, lr=3e-3)]


@pytest.mark.parametrize("critic", CRITICS)
def test_taped_updates_on_images_are_faithful(critic):
    def results():
        learner, tapes = learner_of(SPEC, members_with(critic)), Tapes()
        learner.rng = Rng(0)
        for seed in range(2):
            tapes.call(
                lambda *parts: learner.update(Batch(*parts)), random_batch(SPEC, 2, size=64, seed=seed)
            )
        return learner.state_dict()

    assert_replay_is_faithful(results)


@pytest.mark.parametrize("critic", CRITICS)
def test_a_stack_learns_from_images_as_its_members_do_alone(critic):
    members = members_with(critic)
    stack, alone = learner_of(SPEC, members), learner_of(SPEC, members[1:], [1])
    before = copied(alone.rows(0))
    with computing():
        for seed in range(3):
            batch = random_batch(SPEC, 2, size=64, seed=seed)
            stack.update(batch)
            alone.update(batch.map(lambda x: x[1:]))
    assert_close(stack.rows(1), alone.rows(0), rtol=1e-4, atol=1e-5)
    encoders = {name: part for name, part in alone.named_modules() if hasattr(part, "filters")}
    assert len(encoders) == (5 if critic in ("attention", "uniform") else 3)
    for name, network in encoders.items():
        then, now = (next(network.filters(rows[f"{name}.weights"]))[0] for rows in (before, alone.rows(0)))
        assert changed({name: then}, {name: now})


def test_a_concat_critic_sees_the_images_of_present_agents_only():
    learner, batch = learner_of(SPEC, members_with("concat")[:1]), random_batch(SPEC)

    def q_of_first(batch):
        return learner.critic.forward(*learner.inputs(batch).critic)[0][:, :, 0]

    other = batch.obs.clone()
    other[:, 2] += 1
    moved = (q_of_first(batch) != q_of_first(batch._replace(obs=other))).any(1).any(1)
    assert torch.equal(moved, batch.present[:, 2] > 0)


def test_an_update_on_images_never_waits_for_the_host():
    population = Population(SPEC, members_with("concat"), 0, "meta")
    population.update(filled_replay(SPEC, device="meta").sample(population.gamma, 20, Rng(0, "meta")))
    assert population.totals.is_meta
