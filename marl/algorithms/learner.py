"""Members of equal shape in one module, what can be done to one of them alone, and what a family provides."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ..nn.policy import Policy
from ..nn.team import Team
from ..replay.batch import Batch
from ..replay.priorities import PrioritisedSampler
from ..replay.sampler import Sampler
from ..replay.sequences import SequenceSampler
from ..rng import Rng
from ..schedules import Scales
from ..settings import LearnerSettings, Mark, ReplaySettings
from .extra_loss import ExtraLoss
from .imitation import Outputs, Peers, q_error
from .optimizer import Optimizer
from .unrolling import learned_rows


class Update(NamedTuple):
    metrics: Tensor  # [len(metric_names), P, A]
    errors: Tensor | None = None  # if the batch has a `weight`: each row's absolute error, [P, B]


class Learner(nn.Module):
    """Every parameter and saved buffer has the members as its first axis, so a member is a row of each.

    A subclass builds `policy` and its other networks, whose names start with `critic`. One named `target_x`
    follows the one named `x`. Optimizers' names end in `adam`. Each key marked `TUNABLE` is a buffer
    [P], and a network that has `initialise(member, generator)` is initialised by it.
    """

    METRICS: ClassVar[tuple[str, ...]]
    HAS_Q: ClassVar[bool] = True  # whether there are values to teach beside the policy

    lr: Tensor
    critic_lr: Tensor
    tau: Tensor
    gamma: Tensor
    extra_loss: ExtraLoss | None
    policy_adam: Optimizer

    def __init__(self, spec: Spec, members: Sequence[LearnerSettings], rng: Rng) -> None:
        super().__init__()
        self.spec = spec
        self.members = list(members)
        self.rng = rng
        self.team = Team.of(spec, members[0])
        self.scales = Scales()
        for name in members[0].marked(Mark.TUNABLE):
            self.register_buffer(name, torch.zeros(len(members)), persistent=False)
        for member, settings in enumerate(members):
            self.retune(member, settings)

    @classmethod
    def make_policy(cls, spec: Spec, settings: Any, members: int = 1) -> Policy:
        raise NotImplementedError

    @classmethod
    def sampler_type(cls, settings: Any, plan: ReplaySettings) -> type[Sampler]:
        if settings.takes_sequences:
            return SequenceSampler
        return PrioritisedSampler if plan.prioritized else Sampler

    @property
    def acting(self) -> Policy:
        """`policy`, which each subclass knows by its own type."""
        return self._modules["policy"]  # pyright: ignore[reportReturnType]

    @property
    def metric_names(self) -> list[str]:
        """Of `Update.metrics`. Those of an extra loss are known once it has been called."""
        return [*self.METRICS, *(self.extra_loss.terms if self.extra_loss else ())]

    def make_extra_loss(self) -> ExtraLoss | None:
        return ExtraLoss(self.acting) if self.members[0].extra_loss else None

    def update(self, batch: Any, peers: Peers | None = None, *, policy_only: bool = False) -> Update:
        """One step of every member. It is recorded on a tape, whose rules it must keep."""
        raise NotImplementedError

    def errors(self, batch: Batch) -> Tensor:
        """`Update.errors`, without an update."""
        raise NotImplementedError

    def follow(self, scales: Scales) -> None:
        """The buffers hold the members' settings as the schedules have scaled them."""
        self.scales = scales
        for name in ("lr", "critic_lr", "gamma"):
            if (values := self._buffers.get(name)) is not None:
                values.copy_(values.new_tensor([self._in_effect(member, name) for member in self.members]))

    # What a population needs.

    def outputs(self, batch: Batch) -> Outputs:
        """What a teacher shows of itself on a batch. Their shapes do not depend on width or depth."""
        raise NotImplementedError

    @staticmethod
    def policy_outputs(policy: Any, obs: Tensor) -> Tensor:
        """`Outputs.policy` of any of this family's policies without memory, as it acts on unscaled `obs`."""
        raise NotImplementedError

    def policy_divergence(self, teacher: Tensor, student: Tensor, mask: Tensor) -> Tensor:
        """KL(teacher || student), [..., A, B], between two `Outputs.policy`. Leading axes broadcast."""
        raise NotImplementedError

    def divergence(self, batch: Batch, teacher: Outputs, student: Outputs) -> tuple[Tensor, Tensor]:
        """How far apart the policies are, and the Q values, over present agents. Leading axes broadcast."""
        batch = learned_rows(batch, self.members[0])
        weight = batch.present / batch.present.sum((-2, -1), keepdim=True).clamp(min=1)
        kl = self.policy_divergence(teacher.policy, student.policy, batch.mask)
        error = q_error(student.q, teacher.q, batch.mask).mean(-3)
        return (kl * weight).sum((-2, -1)), (error * weight).sum((-2, -1))

    def imitated(self, *, policy: bool, critics: bool) -> list[Tensor]:
        """The weights that `imitation_loss` trains."""
        raise NotImplementedError

    def imitation_loss(
        self,
        batch: Batch,
        teacher: Any,
        *,
        policy: bool,
        critics: bool,
        kl_weight: float = 1,
        shown: Batch | None = None,
    ) -> Tensor:
        """The summed loss of each member as a student of the same member of `teacher`.

        A recurrent teacher is `shown` the batch with its own memory.
        """
        raise NotImplementedError

    def imitate(self, batch: Batch, peers: Peers) -> Tensor:
        """In place of `update`: one step of the policies towards their peers'. Returns the loss [P, A]."""
        own = self.policy_outputs(self.acting, batch.obs)
        loss = (
            peers.pull(self.policy_divergence(peers.outputs.policy, own, batch.mask)) * batch.present
        ).mean(-1)
        self.policy_adam.minimize(loss.sum(), self.lr)
        return loss.detach()

    # One member alone.

    def retune(self, member: int, settings: LearnerSettings) -> None:
        self.members[member] = settings
        for name in settings.marked(Mark.TUNABLE):
            getattr(self, name)[member] = self._in_effect(settings, name)

    def _in_effect(self, settings: LearnerSettings, name: str) -> float:
        value = getattr(settings, name)
        if name in ("lr", "critic_lr"):
            return self.scales.lr * (settings.lr if value is None else value)
        return self.scales.gamma(value) if name == "gamma" else value

    def rows(self, member: int) -> dict[str, Tensor]:
        """Views of all the member's state: weights, targets, temperature, scaling and Adam's."""
        return {name: tensor[member] for name, tensor in self.state_dict().items()}

    def set_rows(self, member: int, rows: Mapping[str, Tensor | np.ndarray]) -> None:
        own = self.rows(member)
        for name, value in rows.items():
            if name not in own or own[name].shape != value.shape:
                raise InputError(
                    f"learner: the stored weights do not fit the networks as they are now, at {name}. If "
                    "code of your own has changed, put it back: the run has a copy in its folder source"
                )
            own[name].copy_(value if isinstance(value, Tensor) else torch.tensor(value, device="cpu"))

    def initialise(self, member: int, seed: int) -> None:
        """New weights and a new optimizer state. The observation scaling stays."""
        generator = torch.Generator().manual_seed(seed)
        for name, row in self.rows(member).items():
            if "adam." in name:
                row.zero_()
        for name, module in self.named_modules():
            initialise = getattr(module, "initialise", None)
            if initialise and module is not self and not name.startswith("target_"):
                initialise(member, generator)
        self.synchronise_targets(member)

    def restore_constants(self, member: int) -> None:
        """After it has taken another's state: puts back what in that state is a setting, and not learned."""

    def synchronise_targets(self, member: int, part: str = "") -> None:
        """Of all networks, or of `part`: "policy" or "critic"."""
        rows = self.rows(member)
        for name, row in rows.items():
            if name.startswith("target_" + part):
                row.copy_(rows[name.removeprefix("target_")])

    def subset(self, members: Sequence[int], rng: Rng) -> Self:
        """A copy of some members as a learner of their own."""
        subset = type(self)(self.spec, [self.members[member] for member in members], rng).to(rng.device)
        subset.follow(self.scales)
        subset.load_state_dict({name: tensor[list(members)] for name, tensor in self.state_dict().items()})
        return subset

    def policy_of(self, member: int) -> Policy:
        """A copy of one member's policy."""
        policy = self.make_policy(self.spec, self.members[member]).to(self.rng.device)
        policy.load_state_dict({name: x[member : member + 1] for name, x in self.acting.state_dict().items()})
        return policy


def learner_type(settings: LearnerSettings) -> type[Learner]:
    """Only the family in use is imported."""
    module, _, name = settings.LEARNER.partition(".")
    if settings.OWN_ALGORITHM:
        module, name = "user_learners", f"Own{name}"
    return getattr(importlib.import_module(f".{module}", __package__), name)


def row_errors(error: Tensor, present: Tensor) -> Tensor:
    """Each agent's error [P, A, B] as each row's, [P, B]: the mean absolute one of those present."""
    return (error.detach().abs() * present).sum(1) / present.sum(1).clamp(min=1)
