"""How far one member is from another: the terms of distillation, mutual learning and their audit."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from ..nn.action_space import ActionSpace


class Outputs(NamedTuple):
    policy: Tensor  # [..., A, outputs, B]
    q: Tensor  # [..., twins, A, K, B]


class PolicyDistribution(Protocol):
    """What `ActionSpace.distribution` makes of a policy's outputs."""

    def kl_from(self, teacher: Any) -> Tensor: ...

    def squared_logits(self) -> Tensor: ...


def policy_divergence(
    student: PolicyDistribution, space: ActionSpace, teacher: Tensor, mask: Tensor
) -> Tensor:
    """KL(teacher || student), [..., A, B], given the outputs of the teacher's policy network."""
    return student.kl_from(space.distribution(teacher, mask))


def q_error(student: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """Each twin's squared error against its counterpart, averaged over legal actions: [..., twins, A, B]."""
    legal = mask.unsqueeze(-4)
    return ((student - teacher).square() * legal).sum(-2) / legal.sum(-2)


class Peers(NamedTuple):
    """Those whom members are pulled towards: N outputs [N, P, ...] on each member's batch, with weights
    [N, P]. Some peers may have a policy and no Q values, so N may differ between the two."""

    outputs: Outputs
    policy_weight: Tensor
    q_weight: Tensor

    def of(self, members: slice) -> "Peers":
        outputs = Outputs(*(x[:, members] for x in self.outputs))
        return Peers(outputs, self.policy_weight[:, members], self.q_weight[:, members])

    def on(self, rows: slice) -> "Peers":
        """For some rows of the batch."""
        return self._replace(outputs=Outputs(*(x[..., rows] for x in self.outputs)))

    def pull_policy(self, policy: PolicyDistribution, space: ActionSpace, mask: Tensor) -> Tensor:
        return self.pull(policy_divergence(policy, space, self.outputs.policy, mask))

    def pull(self, kl: Tensor) -> Tensor:
        """The weighted sum of each peer's divergence [N, P, A, B]."""
        return (kl * self.policy_weight[..., None, None]).sum(0)

    def pull_q(self, q: Tensor, mask: Tensor) -> Tensor:
        return 0.5 * (q_error(q, self.outputs.q, mask) * self.q_weight[..., None, None, None]).sum(0)
