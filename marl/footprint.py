"""How many numbers a learner holds, from its settings alone. Does not import torch.

The layer sizes follow `nn/`. How many copies of each are alive at once was measured, and
`benchmarks/memory.py` checks the whole against real runs.
"""

from itertools import pairwise
from typing import NamedTuple

from ..envs.spaces.spec import Spec
from .encoders import convolutions, towers
from .settings import LearnerSettings
from .settings.learner import ActorCriticSettings, OffPolicySettings
from .settings.q_learning import QSettings

MIXING = 32  # the width of QMIX's mixing layer
PANEL = 64  # a hidden layer is kept for at least this many rows


class Footprint(NamedTuple):
    """Of one member, in float32 numbers."""

    weights: int  # of the trained networks
    update: int  # for each row of a batch
    acting: int  # for each copy of the environment
    review: int = 0  # for each row of a rollout, beyond `acting`


class _Network(NamedTuple):
    weights: int
    outputs: int  # of all its layers and agents, for one row


class _Sizes:
    """A team's sizes as one learner's networks see them."""

    def __init__(self, settings: LearnerSettings, spec: Spec) -> None:
        self.spec = spec
        self.agents = spec.num_agents
        self.sets = len(spec.roles) if settings.share_weights else spec.num_agents
        self.shares = self.sets < self.agents
        self.identity = max(map(len, spec.roles.values())) if self.shares and settings.agent_ids else 0
        self.amounts = max(agent.action_size for agent in spec.agents)
        self.action = spec.choices + self.amounts
        self.convolutions = convolutions(settings.encoder, spec)
        self.features = spec.obs_size + settings.history_size  # once the pictures are convolved
        for columns, layers in towers(settings.encoder, spec):
            self.features += layers[-1].result.size - (columns.stop - columns.start)
        self.hidden = [settings.hidden] * settings.depth
        self.padding = 1 if settings.takes_sequences else max(1, PANEL // settings.batch_size)

    def network(self, views: int, further: int, widths: list[int], twins: int = 1) -> _Network:
        """One that takes `views` observations and `further` inputs."""
        inputs = views * self.features + further
        weights = sum(a * b for a, b in pairwise([inputs, *widths]))
        outputs = self.padding * sum(widths[:-1]) + widths[-1]
        if views:
            weights += sum(layer.weight_count for layer in self.convolutions)
            outputs += views * sum(layer.result.size for layer in self.convolutions)
        return _Network(twins * self.sets * weights, twins * self.agents * outputs)


def footprint(settings: LearnerSettings, spec: Spec) -> Footprint:
    """A user's own networks count as the stock ones that they replace."""
    sizes = _Sizes(settings, spec)
    if isinstance(settings, QSettings):
        own = _q_learner(settings, sizes)
    elif isinstance(settings, ActorCriticSettings):
        own = _actor_critic(settings, sizes)
    else:
        own = _on_policy(settings, sizes)
    observations = spec.num_agents * spec.obs_size + spec.state_size
    identities = spec.num_agents * sizes.identity
    update = own.update + 8 * observations + 3 * identities + 14 * spec.num_agents * (sizes.action + 2)
    acting = own.acting + 3 * observations + 2 * identities
    weights = own.weights
    if width := settings.history_size:
        body = sizes.network(1, sizes.identity + sizes.action, [width, 4 * width])
        weights += body.weights + sizes.sets * 4 * width**2
        update += body.outputs + 50 * spec.num_agents * width
        acting += 20 * spec.num_agents * width
    if isinstance(settings, OffPolicySettings) and settings.takes_sequences:
        update *= settings.sequence + (settings.burn_in if settings.lstm else 0)
    return Footprint(weights, update, acting, own.review)


def _actor_critic(settings: ActorCriticSettings, sizes: _Sizes) -> Footprint:
    agents = sizes.agents
    twins = 2 if settings.twin_critics else 1
    width = settings.critic_width
    head = [*[width] * settings.depth, max(1, sizes.spec.choices)]
    policy = sizes.network(1, sizes.identity, [*sizes.hidden, sizes.action + sizes.amounts])
    if settings.critic == "concat":  # each agent has its own copy of the others' actions
        own = agents * sizes.action + sizes.amounts
        if sizes.shares:
            own += sizes.identity + (0 if sizes.convolutions and sizes.identity else sizes.spec.obs_size)
        critics = [sizes.network(agents, agents + own, head, twins)]
        passed = agents * own * (4 * twins - 1 if sizes.amounts else 3)
    elif settings.critic in ("attention", "uniform"):
        encoder = sizes.network(1, sizes.identity + sizes.action, [width], twins)
        messages = 3 if settings.critic == "attention" else 1
        common = _Network(twins * messages * width**2, twins * agents * (messages + 1) * width)
        critics = [encoder, encoder, common, sizes.network(0, 2 * width, head[1:], twins)]
        passed = 2 * sum(network.outputs for network in critics[:3])  # as gradients, between its networks
        if count := settings.neighbours_among(agents):
            gathered = 14 * width if settings.position else 0  # each agent's own keys and values
            passed += twins * agents * (count + 1) * (20 * settings.heads + gathered)
    else:
        critics = [sizes.network(1, sizes.identity + sizes.amounts, head, twins)]
        passed = 0
    weights = policy.weights + sum(critic.weights for critic in critics)
    outputs = policy.outputs + sum(critic.outputs for critic in critics)
    if sizes.convolutions:  # whose gradients are as large as their results
        outputs *= 2
    return Footprint(weights, outputs + passed, _acting(policy, sizes))


def _q_learner(settings: QSettings, sizes: _Sizes) -> Footprint:
    agents = sizes.agents
    width = settings.hidden
    returns = (sizes.spec.choices + settings.dueling) * settings.outputs
    network = sizes.network(1, sizes.identity, [*sizes.hidden, returns])
    weights = network.weights
    update = (
        network.outputs * (2 if sizes.convolutions else 1)
        + (18 if settings.dueling else 12) * agents * returns
    )
    if settings.noisy:
        weights += sizes.sets * width * (width + returns)
        update += 8 * agents * (width + returns)
    if settings.head == "iqn":
        update += agents * settings.quantiles * (4 * width + 6 * settings.quantiles)
    if settings.lstm:
        weights += sizes.sets * 7 * width**2
        update += 50 * agents * width
    if settings.mixer == "qmix":
        seen = sizes.spec.state_size or agents * (MIXING if sizes.convolutions else sizes.features)
        weights += width * (seen + agents * MIXING)
        update += 6 * agents * MIXING
    return Footprint(weights, update, _acting(network, sizes) + 3 * agents * returns)


def _on_policy(settings: LearnerSettings, sizes: _Sizes) -> Footprint:
    policy = sizes.network(1, sizes.identity, [*sizes.hidden, sizes.action])
    review = 2 * sizes.agents * (sizes.spec.obs_size + sizes.identity)
    if getattr(settings, "critic", None) == "uniform":
        width = settings.hidden
        embedding = sizes.network(1, sizes.identity, [width])
        head = sizes.network(0, 2 * width, [*[width] * max(1, settings.depth - 1), 1])
        pooling = 4 * sizes.agents * width
        value = _Network(embedding.weights + head.weights, embedding.outputs + head.outputs + 2 * pooling)
        review += pooling
    elif settings.uses_state and not sizes.spec.state_size:
        value = sizes.network(sizes.agents, sizes.agents + sizes.identity, [*sizes.hidden, 1])
    else:
        value = sizes.network(1, sizes.identity + sizes.spec.state_size, [*sizes.hidden, 1])
    update = max(policy.outputs, value.outputs) * (2 if sizes.convolutions else 1)
    return Footprint(policy.weights + value.weights, update, _acting(policy, sizes), review)


def _acting(policy: _Network, sizes: _Sizes) -> int:
    """Without gradients, only the convolutions' results leave the cache."""
    return policy.outputs if sizes.convolutions else 0
