"""One member of a soft actor-critic stack, computed agent by agent with ordinary torch modules.

Nothing here is padded or stacked, and the batch is the first axis. Of the learner it uses only the weights.
"""

import copy
import math

import torch
from teams import FixedRng
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence


class Networks(nn.Module):
    """`tensors` maps a parameter's name to the member's row of it."""

    def __init__(self, learner, settings, tensors):
        super().__init__()
        self.spec, self.settings, self.learner, self.tensors = learner.spec, settings, [learner], tensors
        self.agents, count = self.spec.agents, self.spec.num_agents
        groups = list(self.spec.roles.values()) if settings.share_weights else [(i,) for i in range(count)]
        self.group = [next(group for group in groups if i in group) for i in range(count)]
        self.owner = [groups.index(group) for group in self.group]
        self.box = max(agent.action_size for agent in self.agents)
        self.identity = max(map(len, groups)) if len(groups) < count and settings.agent_ids else 0
        self.shares = len(groups) < count
        self.policies = nn.ModuleList(self._policy(k, group[0]) for k, group in enumerate(groups))
        self.critics = nn.ModuleList(self._twin(twin, groups) for twin in range(1 + settings.twin_critics))
        del self.learner, self.tensors

    def _observed(self, i):
        named = len(self.group[i]) if len(self.group[i]) > 1 and self.identity else 0
        own = [*range(self.agents[i].obs_size), *range(self.spec.obs_size, self.spec.obs_size + named)]
        return own, self.spec.obs_size + self.identity

    def _policy(self, k, i):
        size = self.agents[i].action_size
        rows = [*range(self.agents[i].choices), *range(size), *range(self.box, self.box + size)]
        return self._network("policy.network", k, [self._observed(i)], rows)

    def _twin(self, twin, groups):
        kind, widest = self.settings.critic, max(self.box, self.spec.choices)
        acted = [(range(agent.choices or agent.action_size), widest) for agent in self.agents]
        parts = nn.ModuleDict()
        for k, (i, *_) in enumerate(groups):
            at, rows = twin * len(groups) + k, list(range(self.agents[i].choices or 1))
            own = [self._observed(i), (range(self.agents[i].action_size), self.box)]
            if kind in ("attention", "uniform"):
                sent = [self._observed(i), acted[i]]
                parts[f"sender{k}"] = self._network("critic.sender", at, sent, activated=True)
                parts[f"receiver{k}"] = self._network("critic.receiver", at, own, activated=True)
                own = None
            elif kind == "concat":
                size = self.spec.obs_size
                own = [
                    *(([*range(a.obs_size), size], size + 1) for a in self.agents),
                    *acted,
                    *own[not self.shares :],
                ]
            parts[f"head{k}"] = self._network("critic.head", at, own, rows, norm=self.settings.layer_norm)
        for name in {"uniform": ["value"], "attention": ["value", "key", "query"]}.get(kind, []):
            parts[name] = self._network(f"critic.{name}", twin, activated=name == "value")
        return parts

    def _network(self, name, index, blocks=None, rows=None, norm=False, activated=False):
        """`blocks`: for each part of the input, the columns in use and the padded width."""
        layers = list(self.learner[0].get_submodule(name).layers(self.tensors[f"{name}.weights"][index]))
        modules, slope = [], 0.01 if self.settings.activation == "leaky_relu" else 0.0
        for depth, (matrix, bias) in enumerate(layers, start=1):
            last = depth == len(layers)
            if depth == 1 and blocks:
                pieces = matrix.split([width for _, width in blocks], 1)
                matrix = torch.cat([x[:, list(used)] for x, (used, _) in zip(pieces, blocks, strict=True)], 1)
            if last and rows:
                matrix, bias = matrix[rows], bias[rows]
            linear = nn.Linear(matrix.shape[1], len(matrix), bias is not None)
            linear.load_state_dict({"weight": matrix} | ({} if bias is None else {"bias": bias}))
            modules += [linear, *[nn.LayerNorm(len(matrix), elementwise_affine=False)] * (norm and not last)]
            modules += [nn.LeakyReLU(slope)] * (activated or not last)
        return nn.Sequential(*modules)

    def named(self, i, obs):
        group = self.group[i]
        who = torch.eye(len(group))[group.index(i)].expand(len(obs[i]), -1)
        return torch.cat([obs[i], who], 1) if len(group) > 1 and self.identity else obs[i]

    def policy(self, i, obs, mask):
        """A Box agent's distribution is the Gaussian before the tanh."""
        outputs = self.policies[self.owner[i]](self.named(i, obs))
        if self.agents[i].choices:
            return Categorical(logits=outputs.masked_fill(~mask[i], -math.inf))
        mean, log_std = outputs.chunk(2, 1)
        return Normal(mean, log_std.clamp(-10, 2).exp())

    def q(self, i, obs, actions, present, own=None):
        """[twins, B, own actions]. `own` replaces a Box agent's action in its own critic."""
        steering = [] if self.agents[i].choices else [actions[i] if own is None else own]
        inputs = torch.cat([self.named(i, obs), *steering], 1)
        return torch.stack([self._q(parts, i, inputs, obs, actions, present) for parts in self.critics])

    def _q(self, parts, i, inputs, obs, actions, present):
        head, everybody = parts[f"head{self.owner[i]}"], range(len(self.agents))
        if self.settings.critic == "local":
            return head(inputs)
        if self.settings.critic == "concat":
            here = [x[:, None] for x in present]
            seen = [torch.cat([obs[j] * here[j], here[j]], 1) for j in everybody]
            own = inputs if self.shares else inputs[:, self.agents[i].obs_size :]
            return head(torch.cat([*seen, *(actions[j] * here[j] * (j != i) for j in everybody), own], 1))
        state, others = parts[f"receiver{self.owner[i]}"](inputs), [j for j in everybody if j != i]
        if not others:
            return head(torch.cat([state, torch.zeros_like(state)], 1))
        sent = [
            parts[f"sender{self.owner[j]}"](torch.cat([self.named(j, obs), actions[j]], 1)) for j in others
        ]
        sent, heads = torch.stack(sent, 1), (self.settings.heads, -1)
        value = parts["value"](sent).unflatten(-1, heads)  # [B, others, heads, size]
        weights = torch.stack([present[j] for j in others], 1)[..., None]
        if self.settings.critic == "attention":
            query, key = parts["query"](state).unflatten(-1, heads), parts["key"](sent).unflatten(-1, heads)
            weights = weights * ((query[:, None] * key).sum(-1) / math.sqrt(key.shape[-1])).exp()
        total = weights.sum(1, keepdim=True)
        heard = ((weights / torch.where(total > 0, total, 1))[..., None] * value).sum(1)
        return head(torch.cat([state, heard.flatten(1)], 1))


class PlainMember:
    """`number` picks the member's `FixedRng`."""

    def __init__(self, learner, row, number=None):
        self.spec, self.settings, rows = learner.spec, learner.members[row], learner.rows(row)
        self.agents, self.rng = learner.spec.agents, FixedRng([row if number is None else number])
        self.networks = Networks(learner, self.settings, rows)
        self.targets = copy.deepcopy(self.networks)
        targets = rows | {name.removeprefix("target_"): x for name, x in rows.items() if "target_" in name}
        self.targets.load_state_dict(Networks(learner, self.settings, targets).state_dict())
        self.log_temperature = nn.Parameter(rows["log_temperature"][:, 0].clone())
        self.mean, self.scale = (rows[f"policy.scaling.{name}"].clone() for name in ("mean", "scale"))
        lr, critics = self.settings.lr, self.networks.critics.parameters()
        self.critic_adam = torch.optim.Adam(
            critics, self.settings.critic_lr or lr, weight_decay=self.settings.weight_decay
        )
        self.policy_adam = torch.optim.Adam(self.networks.policies.parameters(), lr)
        self.temperature_adam = torch.optim.Adam([self.log_temperature], lr)

    def state(self, obs, mask):
        """Each agent's scaled observation and its mask, from one member's rows of a batch."""
        clip = self.settings.observation_clip
        obs = ((obs - self.mean) * self.scale).clamp(-clip, clip)
        masks = [mask[i, : agent.choices or 1].T for i, agent in enumerate(self.agents)]
        return [obs[i, : agent.obs_size].T for i, agent in enumerate(self.agents)], masks

    def actions(self, batch):
        return [
            torch.eye(agent.choices)[x[0].long()] if agent.choices else x[: agent.action_size].T
            for agent, x in zip(self.agents, batch.action, strict=True)
        ]

    def policy(self, i, batch):
        return self.networks.policy(i, *self.state(batch.obs, batch.mask))

    def q(self, i, batch, own=None):
        obs = self.state(batch.obs, batch.mask)[0]
        return self.networks.q(i, obs, self.actions(batch), batch.present, own)

    def draw(self, i, policy):
        """An action as a vector, and the entropy: exact if discrete, else estimated from that action."""
        count, size = len(self.agents), policy.batch_shape[0]
        if isinstance(policy, Categorical):
            chance = self.rng.uniform((1, count, 1, size))[0, i].T.contiguous()
            index = torch.searchsorted(policy.probs.detach().cumsum(1), chance, right=True)[:, 0]
            return torch.eye(policy.probs.shape[1])[index], policy.entropy()
        epsilon = self.rng.normal((1, count, self.spec.action_size, size))[0, i, : policy.mean.shape[1]].T
        u = policy.mean + policy.stddev * epsilon
        squash = torch.distributions.TanhTransform()
        return u.tanh(), (squash.log_abs_det_jacobian(u, u.tanh()) - policy.log_prob(u)).sum(1)

    def soft_value(self, i, policy, q, entropy):
        smaller = q.min(0).values
        value = (policy.probs * smaller).sum(1) if self.agents[i].choices else smaller[:, 0]
        return value + self.log_temperature[i].detach().exp() * entropy

    @torch.no_grad()
    def td_targets(self, batch):
        obs, mask = self.state(batch.next_obs, batch.next_mask)
        policies = [self.networks.policy(i, obs, mask) for i in range(len(obs))]
        actions, entropies = zip(*(self.draw(i, policy) for i, policy in enumerate(policies)), strict=True)
        q = [self.targets.q(i, obs, actions, batch.next_present) for i in range(len(obs))]
        values = [self.soft_value(i, policies[i], q[i], entropies[i]) for i in range(len(obs))]
        return batch.reward + batch.discount * torch.stack(values)

    def kl_from(self, teacher, i, batch):
        with torch.no_grad():
            wanted = teacher.policy(i, batch)
        own = self.policy(i, batch)
        if isinstance(own, Normal):
            return kl_divergence(wanted, own).sum(1)
        return (wanted.probs * (wanted.logits.clamp(min=-1e4) - own.logits.clamp(min=-1e4))).sum(1)

    def q_error(self, teacher, i, batch):
        """[twins, B]: the mean over legal actions."""
        legal = self.state(batch.obs, batch.mask)[1][i]
        return ((self.q(i, batch) - teacher.q(i, batch).detach()) ** 2 * legal).sum(2) / legal.sum(1)

    def update(self, batch, policy_peers=(), q_peers=()):
        """Returns each agent's critic loss, policy loss and entropy, [3, A]."""
        settings, team, targets = self.settings, range(len(self.agents)), self.td_targets(batch)
        q, actions, losses = [self.q(i, batch) for i in team], self.actions(batch), []
        for i in team:
            taken = (q[i] * actions[i]).sum(2) if self.agents[i].choices else q[i][..., 0]
            loss = (taken - targets[i]) ** 2 + sum(0.5 * self.q_error(peer, i, batch) for peer in q_peers)
            losses.append((loss.sum(0) * batch.present[i]).mean())
        critic_losses = torch.stack(losses)
        limit = settings.critic_gradient_clip and settings.critic_gradient_clip * len(team)
        descend(self.critic_adam, critic_losses.sum(), [self.networks.critics], limit)

        policies = [self.policy(i, batch) for i in team]
        drawn, entropies = zip(*(self.draw(i, policies[i]) for i in team), strict=True)
        losses, excess = [], []
        for i in team:
            if settings.other_actions == "policy":
                obs, others = self.state(batch.obs, batch.mask)[0], [x.detach() for x in drawn]
                value = self.networks.q(i, obs, others, batch.present, drawn[i])
            else:  # a discrete team reuses the critic's pass
                value = self.q(i, batch, drawn[i]) if self.networks.box else q[i].detach()
            loss = -self.soft_value(i, policies[i], value, entropies[i])
            loss = loss + sum(self.kl_from(peer, i, batch) for peer in policy_peers)
            losses.append((loss * batch.present[i]).mean())
            wanted = settings.entropy_target * self.agents[i].action_size
            wanted = wanted + settings.entropy_share * batch.mask[i].sum(0).log()
            excess.append(((entropies[i].detach() - wanted) * batch.present[i]).mean())
        policy_losses = torch.stack(losses)
        descend(self.policy_adam, policy_losses.sum(), self.networks.policies, settings.policy_gradient_clip)
        if settings.learn_temperature:
            descend(self.temperature_adam, (self.log_temperature * torch.stack(excess)).sum())
        with torch.no_grad():
            pairs = zip(self.targets.critics.parameters(), self.networks.critics.parameters(), strict=True)
            for target, weights in pairs:
                target.lerp_(weights, settings.tau)
        entropy = (torch.stack(entropies) * batch.present).mean(1)
        return torch.stack([critic_losses, policy_losses, entropy]).detach()

    def weights(self):
        networks = self.networks.state_dict() | self.targets.critics.state_dict(prefix="target.")
        return networks | {"log_temperature": self.log_temperature.detach()}


def descend(adam, loss, clipped=(), limit=None):
    for weights in adam.param_groups[0]["params"]:
        weights.grad = torch.zeros_like(weights)
    loss.backward(inputs=adam.param_groups[0]["params"])
    for module in clipped if limit else []:
        nn.utils.clip_grad_norm_(module.parameters(), limit)
    adam.step()


def member_of(batch, row):
    return batch.map(lambda x: x[row])


def first_moments(learner, row):
    """Adam's mean gradients, under the names of their parameters."""
    rows, names = learner.rows(row), [name for name, _ in learner.critic.named_parameters(prefix="critic")]
    moments = {name: rows[f"critic_adam.first{index}"] for index, name in enumerate(names)}
    return moments | {"policy.network.weights": rows["policy_adam.first0"]}
