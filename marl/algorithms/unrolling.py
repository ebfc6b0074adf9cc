"""A network's features at both ends of each row of a batch: of single steps, or of R2D2's sequences."""

import torch
from torch import Tensor

from ..nn.history import History
from ..nn.lstm import State
from ..nn.policy import Policy
from ..nn.q_network import QNetwork
from ..replay.batch import Batch
from ..settings.learner import LearnerSettings, OffPolicySettings

Recurrent = QNetwork | History


class Steps:
    """`batch` holds the rows that are learned from, `obs` and `next_obs` their scaled observations."""

    def __init__(self, batch: Batch, policy: Policy, settings: OffPolicySettings) -> None:
        self.batch = batch
        self.scaling = policy.scaling
        self.obs = self.scaling(batch.obs)
        self.next_obs = self.scaling(batch.next_obs)

    def features(self, network: QNetwork) -> Tensor:
        return network.body.forward(self.obs)

    def next_features(self, network: QNetwork) -> Tensor:
        return network.body.forward(self.next_obs)


class Sequences:
    """The same for a batch as `replay/sequences.py` lays it out (Kapturowski et al., 2019)."""

    def __init__(self, batch: Batch, policy: Policy, settings: OffPolicySettings) -> None:
        assert batch.memory is not None
        self.size = batch.memory.shape[-1]
        self.scaling = policy.scaling
        self.first, self.stop = settings.burn_in, settings.burn_in + settings.sequence
        self.steps = batch.present.shape[-1] // self.size
        self.batch = learned_rows(batch, settings)
        self.inputs = self.scaling(batch.obs)
        self.obs = self._during(self.inputs, self.first, self.stop)
        output, cell, previous = batch.memory[:, :, : sum(policy.memory_parts)].split(policy.memory_parts, 2)
        self.stored: State = output.contiguous(), cell
        self.present = batch.present.unflatten(-1, (-1, self.size))[:, :, None]  # [P, A, 1, T, B]
        self.real = self.present.amax(1, keepdim=True) > 0
        actions = policy.space.vector(batch.action).unflatten(-1, (-1, self.size)) * self.present
        actions = torch.where(self.real, actions, previous.unsqueeze(-2))
        self.previous = torch.cat([previous, actions[..., :-1, :].flatten(-2)], -1)
        # A row's window ends n steps on, or where its sequence does.
        length = self.real[..., self.first :, :].sum(-2, keepdim=True)
        ends = torch.arange(self.steps - self.stop, self.steps - self.first, device=length.device)
        self.ends = torch.minimum(ends[:, None], length)
        self.unrolled: dict[Recurrent, tuple[Tensor, State]] = {}

    @property
    def next_obs(self) -> Tensor:
        return self.scaling(self.batch.next_obs)

    def features(self, network: Recurrent) -> Tensor:
        if network not in self.unrolled:
            state = self.stored
            if self.first:
                with torch.no_grad():
                    state = self._unroll(network, state, 0, self.first)[1]
            self.unrolled[network] = self._unroll(network, state, self.first, self.stop)
        return self.unrolled[network][0]

    @torch.no_grad()
    def next_features(self, network: Recurrent) -> Tensor:
        now = self.features(network)
        beyond = self._unroll(network, self.unrolled[network][1], self.stop, self.steps)[0]
        features = torch.cat([now, beyond], -1).unflatten(-1, (-1, self.size))
        return features.gather(-2, self.ends.expand(*now.shape[:3], -1, -1)).flatten(-2)

    def _unroll(self, network: Recurrent, state: State, start: int, stop: int) -> tuple[Tensor, State]:
        assert network.lstm is not None
        inflow = network.body.forward(*(self._during(x, start, stop) for x in (self.inputs, self.previous)))
        outputs = []
        team = self.present.shape[1] > 1
        for step, part in enumerate(inflow.split(self.size, -1), start):
            output, cell = network.lstm.forward(part, state)
            outputs.append(output)
            if team:  # an absent agent forgets, as when it acts
                output, cell = (x * self.present[..., step, :] for x in (output, cell))
            if step < self.first:  # the stored state waits for a burn-in that is short
                pairs = zip((output, cell), self.stored, strict=True)
                output, cell = (torch.where(self.real[..., step, :], new, old) for new, old in pairs)
            state = output, cell
        return torch.cat(outputs, -1), state

    def _during(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[..., start * self.size : stop * self.size]


def learned_rows(batch: Batch, settings: LearnerSettings) -> Batch:
    """Of a batch of sequences, the rows between the burn-in and the last windows. Of any other, all."""
    if batch.memory is None or not isinstance(settings, OffPolicySettings):
        return batch
    size = batch.memory.shape[-1]
    rows = slice(settings.burn_in * size, (settings.burn_in + settings.sequence) * size)
    return batch._replace(memory=None).map(lambda x: x[..., rows])


def priorities(errors: Tensor, present: Tensor, settings: OffPolicySettings) -> Tensor:
    """The rows' errors [P, B] as they are, or for each sequence a mix of its largest and its mean."""
    if not settings.takes_sequences:
        return errors
    errors = errors.unflatten(-1, (settings.sequence, -1))
    length = present.amax(1).unflatten(-1, (settings.sequence, -1)).sum(1).clamp(min=1)
    return torch.lerp(errors.sum(1) / length, errors.amax(1), settings.priority_mix)
