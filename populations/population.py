"""A population learns as one. Its members of equal shape form a cohort, which is one `Learner`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs.spaces.spec import Spec
from ..marl import user_parts
from ..marl.algorithms.imitation import Outputs, Peers
from ..marl.algorithms.learner import Learner, Update, learner_type
from ..marl.algorithms.rehearsal import rehearse
from ..marl.nn.defaults import stock_defaults
from ..marl.nn.policy import Policy
from ..marl.recording.cuda_graph import Captured
from ..marl.recording.tape import Tapes
from ..marl.replay.batch import Batch
from ..marl.replay.member_memories import remembered
from ..marl.rng import Rng, derive_seed
from ..marl.schedules import Scales, value_at
from ..marl.settings import LearnerSettings, Mark, restored
from ..marl.stacking.stack import is_user_buffer
from .members import EXPLORATION, N_STEP, Variety
from .pacing import Pacing
from .peers import PeerWeights
from .settings import TeacherSettings


class Population:
    """Members keep the numbers that the user gave them. A batch lists them in `order`, cohort by cohort."""

    @stock_defaults()
    def __init__(
        self,
        spec: Spec,
        members: Sequence[LearnerSettings],
        seed: int,
        device: torch.device | str = "cpu",
        *,
        mutual: bool = False,
        variety: Variety | None = None,
        teachers: TeacherSettings | None = None,
    ) -> None:
        self.spec = spec
        self.size = len(members)
        self.variety = variety = variety or Variety()
        self.teachers = teachers or TeacherSettings()
        self.step = 0
        self.rng = Rng(derive_seed(seed, "updates"), device)
        apart = variety.needs_own_cohorts(members[0])
        shapes = [index if apart else member.shape for index, member in enumerate(members)]
        leaders = sorted({shapes.index(shape) for shape in shapes})
        self.groups = [[i for i, shape in enumerate(shapes) if shape == shapes[lead]] for lead in leaders]
        self.order = [member for group in self.groups for member in group]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(map(len, self.groups), initial=0))]
        parts = user_parts.current()
        kind = learner_type(members[0])
        self.cohorts = [kind(spec, [members[i] for i in group], self.rng) for group in self.groups]
        self.memory_size = max(cohort.acting.memory_size for cohort in self.cohorts)
        # Each member's own, in `order`. The sampler holds this very list.
        self.n_steps = [variety.n_steps[member] if variety.n_steps else None for member in self.order]
        self.on_copy: Callable[[int, int], None] | None = None  # hears of the teacher and the student
        self.cohort_of, self.row_of = np.zeros((2, self.size), np.int64)
        for index, (group, cohort) in enumerate(zip(self.groups, self.cohorts, strict=True)):
            self.cohort_of[group] = index
            self.row_of[group] = range(len(group))
            for row, member in enumerate(group):
                cohort.initialise(row, derive_seed(seed, "weights", member))
            cohort.to(device)
            if parts.parts:
                rehearse(cohort)
        self.metric_names = ["kl"] if self.teachers.only else self.cohorts[0].metric_names
        self.gamma = torch.zeros(self.size, device=device)
        self.peers = PeerWeights(self.size, mutual and self.size > 1, kind.policy_outputs, self.rng.device)
        self.pacing = variety.fastest and Pacing(variety.fastest, self.size)
        self._refresh()
        # The learner's metrics, summed over the updates since they were last read.
        self.totals = torch.zeros(len(self.metric_names), self.size, spec.num_agents, device=device)
        self.summed = 0
        self._finite_at: int | None = None  # the `summed` at which they were last seen to be finite
        self._captures = self.gamma.is_cuda and not (parts.eager or parts.parts)
        self._own_exploration = not variety.varied.isdisjoint(EXPLORATION)
        self._forget_recordings()

    def _forget_recordings(self) -> None:
        self._graph = Captured(self.rng.generator) if self._captures else None
        self._tapes = Tapes()
        self._cohort_tapes = [Tapes() for _ in self.cohorts]
        self._recorded_with = self.peers.active

    def place(self, member: int) -> tuple[Learner, int]:
        """The member's cohort, and its row in that."""
        return self.cohorts[self.cohort_of[member]], int(self.row_of[member])

    def settings(self, member: int) -> LearnerSettings:
        cohort, row = self.place(member)
        return cohort.members[row]

    def rows(self, member: int) -> dict[str, Tensor]:
        cohort, row = self.place(member)
        return cohort.rows(row)

    def tensors(self) -> dict[str, Tensor]:
        """All that an update may change, by name."""
        tensors = {"totals": self.totals}
        for index, cohort in enumerate(self.cohorts):
            tensors.update(cohort.named_parameters(f"cohort{index}"))
            tensors.update(cohort.named_buffers(f"cohort{index}"))
        return tensors

    def policy(self, member: int) -> Policy:
        cohort, row = self.place(member)
        return cohort.policy_of(row)

    def subset(self, members: Sequence[int], rng: Rng) -> Learner:
        """Copies of members of one cohort, as a learner of their own."""
        return self.place(members[0])[0].subset(self.row_of[list(members)].tolist(), rng)

    def can_copy(self, teacher: int, student: int) -> bool:
        return self.settings(teacher).structure == self.settings(student).structure

    def copy(self, teacher: int, student: int) -> None:
        """Weights, targets, temperature, observation scaling and Adam's state. The settings stay."""
        if not self.can_copy(teacher, student):
            raise ValueError(
                f"member {student} cannot be a copy of member {teacher}, which has another shape"
            )
        cohort, row = self.place(student)
        cohort.set_rows(row, self.rows(teacher))
        cohort.restore_constants(row)
        if self.on_copy:
            self.on_copy(teacher, student)

    # Members' settings.

    def n_step(self, member: int) -> int | None:
        """None if it has the replay's."""
        return self.n_steps[self.order.index(member)]

    def values(self, member: int, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """The member's settings, with its own `n_step`."""
        values = self.settings(member).model_dump() | {N_STEP: self.n_step(member)}
        return values if keys is None else {key: values[key] for key in keys}

    def change(self, member: int, values: Mapping[str, Any]) -> None:
        """Raises ValueError, and changes nothing, if a key cannot change or a value is out of range."""
        settings = self.variety.changed(self.settings(member), values)
        if N_STEP in values:
            self.n_steps[self.order.index(member)] = values[N_STEP] and int(values[N_STEP])
        self.retune(member, settings)

    @stock_defaults()
    def retune(self, member: int, settings: LearnerSettings) -> None:
        cohort, row = self.place(member)
        if settings.shape == cohort.members[row].shape:
            cohort.retune(row, settings)
        else:  # the cohort has these values built in, so the same weights move to a new one
            assert len(cohort.members) == 1
            rebuilt = type(cohort)(self.spec, [settings], self.rng).to(self.rng.device)
            rebuilt.load_state_dict(cohort.state_dict())
            rebuilt.restore_constants(0)
            rebuilt.follow(cohort.scales)
            self.cohorts[self.cohort_of[member]] = rebuilt
            self._forget_recordings()
        self._refresh()

    def _refresh(self) -> None:
        objectives = [self.settings(member).objective for member in self.order]
        self.gamma.copy_(torch.cat([cohort.gamma for cohort in self.cohorts]))
        self.peers.comparable.copy_(self.gamma.new_tensor([[a == b for a in objectives] for b in objectives]))

    # What changes with the step.

    def move_to(self, step: int) -> None:
        self.step = step
        if self.peers.teachers:
            self.peers.set_teachers_weight(1 if self.teachers.only else value_at(self.teachers.weight, step))

    def follow(self, scales: Scales) -> None:
        for cohort, span in zip(self.cohorts, self.spans, strict=True):
            cohort.follow(scales)
            self.gamma[span] = cohort.gamma

    def set_pull(self, weights: np.ndarray) -> None:
        """[policy or Q, i, j]: how strongly member i pulls member j."""
        self.peers.set_pull(weights[:, self.order][:, :, self.order])

    # Acting and learning.

    def act(
        self,
        obs: np.ndarray,
        mask: np.ndarray,
        members: np.ndarray,
        rng: Rng,
        memory: np.ndarray | None = None,
        rate: float | None = None,
    ) -> np.ndarray:
        memory = np.zeros((*obs.shape[:2], self.memory_size), np.float32) if memory is None else memory
        if len(self.cohorts) == 1 and not self._own_exploration:
            actions = self.cohorts[0].acting.act(obs, mask, rng, memory, rate, members)
            return actions[members, np.arange(len(members))]
        action = np.empty((*obs.shape[:2], self.spec.action_size), np.float32)
        for index, cohort in enumerate(self.cohorts):
            if len(copies := np.flatnonzero(self.cohort_of[members] == index)):
                rows = self.row_of[members[copies]]
                own = memory[copies, :, : cohort.acting.memory_size]
                if self._own_exploration:
                    rate = cohort.members[0].exploration_at(self.step)
                actions = cohort.acting.act(obs[copies], mask[copies], rng, own, rate, rows)
                action[copies] = actions[rows, np.arange(len(copies))]
                memory[copies, :, : own.shape[-1]] = own
        return action

    def rescale(self, mean: np.ndarray, scale: np.ndarray) -> None:
        """Members that only imitate keep their teacher's scaling."""
        for cohort in () if self.teachers.only else self.cohorts:
            cohort.acting.scaling.assign(mean, scale)

    def update(self, batch: Any) -> Tensor | None:
        """Moves every member once, each on its own minibatch. Returns `Update.errors`."""
        if self._recorded_with != self.peers.active:
            self._forget_recordings()
        if self.pacing:
            return self._paced_update(batch, self.pacing)
        if self._graph is None:
            return self.extra_update(batch, policy_only=False)
        self.summed += 1
        return self._graph.call(self._update, self.tensors, batch)

    def extra_update(self, batch: Any, *, policy_only: bool) -> Tensor | None:
        """`update` for a batch of any size, which a captured graph cannot take."""
        self.summed += 1
        return self._tapes.call(
            lambda *fields: self._update(batch._make(fields), policy_only=policy_only), batch, policy_only
        )

    def _update(self, batch: Batch, *, policy_only: bool = False) -> Tensor | None:
        peers = self.peers.on(batch, self.outputs)
        if len(self.cohorts) == 1:
            metrics, errors = self._step(self.cohorts[0], batch, peers, policy_only)
            self.totals += metrics
            return errors
        parts = []
        for cohort, span in zip(self.cohorts, self.spans, strict=True):
            metrics, errors = self._step(
                cohort, batch.map(itemgetter(span)), peers and peers.of(span), policy_only
            )
            self.totals[:, span] += metrics
            parts.append(errors)
        return None if batch.weight is None else torch.cat(parts)

    def _step(self, cohort: Learner, batch: Batch, peers: Peers | None, policy_only: bool) -> Update:
        if self.teachers.only and peers:
            return Update(cohort.imitate(batch, peers)[None])
        return cohort.update(batch, peers, policy_only=policy_only)

    def _paced_update(self, batch: Any, pacing: Pacing) -> None:
        def step(cohort: Learner, span: slice, *fields: Tensor) -> None:
            self.totals[:, span] += cohort.update(batch._make(fields)).metrics

        self.summed += 1
        for cohort, group, span, tapes in zip(
            self.cohorts, self.groups, self.spans, self._cohort_tapes, strict=True
        ):
            if pacing.takes_part(group, settings := cohort.members[0]):
                own = batch.map(itemgetter((span, ..., pacing.rows(settings))))
                tapes.call(partial(step, cohort, span), own)

    @property
    def skipped_updates(self) -> int:
        """By members with a slower pace than the batches', summed."""
        return int(self.pacing.skipped.sum()) if self.pacing else 0

    def errors(self, batch: Batch) -> Tensor:
        """`Update.errors`, without an update."""
        spans = zip(self.cohorts, self.spans, strict=True)
        return torch.cat([cohort.errors(batch.map(itemgetter(span))) for cohort, span in spans])

    def outputs(self, batch: Any) -> Outputs:
        """Of all members, in `order`, on a batch for one."""
        parts = [
            cohort.outputs(remembered(batch.repeated(len(group)), group, self.size))
            for cohort, group in zip(self.cohorts, self.groups, strict=True)
        ]
        return Outputs(*map(torch.cat, zip(*parts, strict=True)))

    # Health, metrics and state.

    def diverged(self) -> dict[int, int]:
        """The members whose loss has stopped being finite, each with the first agent that it struck."""
        if self._finite_at == self.summed or math.isfinite(self.totals.sum()):
            self._finite_at = self.summed
            return {}
        struck = (~self.totals.isfinite().all(0)).cpu().numpy()
        return {self.order[slot]: int(agents.argmax()) for slot, agents in enumerate(struck) if agents.any()}

    def broken_agent(self, member: int, tensors: dict[str, np.ndarray]) -> int | None:
        """An agent whose part of a member's saved `tensors` is not finite, if there is one."""
        groups = self.place(member)[0].team.groups
        for name, tensor in tensors.items():
            if is_user_buffer(name):
                continue
            if len(places := np.argwhere(~np.isfinite(np.atleast_1d(tensor)))):
                row = int(places[0, 0])
                by_agent = "temperature" in name or "scaling" in name
                return row if by_agent else groups[row % len(groups)][0]  # twins repeat the weight sets
        return None

    def forget_losses(self, member: int) -> None:
        self.totals[:, self.order.index(member)] = 0

    def read_metrics(self) -> dict[str, np.ndarray]:
        """Each member's metrics, averaged over agents and over the updates since the last call."""
        if not self.summed:
            return {}
        means = self.totals.mean(-1).cpu().numpy()[:, np.argsort(self.order)] / self.summed
        if self.pacing:
            means = means * self.summed / (self.summed - self.pacing.read_skipped()).clip(min=1)
        self.totals.zero_()
        self.summed = self._finite_at = 0
        return dict(zip(self.metric_names, means, strict=True))

    def state_dict(self) -> dict[str, Any]:
        members = [
            {
                "settings": self.settings(member).stored(),
                N_STEP: self.n_step(member),
                "tensors": {name: np.array(row.cpu().numpy()) for name, row in self.rows(member).items()},
            }
            for member in range(self.size)
        ]
        totals = dict(zip(self.metric_names, self.totals.cpu().numpy().copy(), strict=True))
        state = {"members": members, "noise": self.rng.state_dict(), "totals": totals, "summed": self.summed}
        return state | {"pacing": self.pacing and self.pacing.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for member, saved in enumerate(state["members"]):
            cohort, row = self.place(member)
            cohort.set_rows(row, saved["tensors"])
            settings = cohort.members[row]
            tuned = restored(saved["settings"]).model_dump(
                include={*settings.marked(Mark.TUNABLE), *self.variety.changing}
            )
            self.n_steps[self.order.index(member)] = saved.get(N_STEP)
            self.retune(member, settings.model_copy(update=tuned))
        if self.pacing and state.get("pacing"):
            self.pacing.load_state_dict(state["pacing"])
        self.rng.load_state_dict(state["noise"])
        for name, total in zip(self.metric_names, self.totals, strict=True):
            total.copy_(total.new_tensor(state["totals"].get(name, 0.0)))  # a later release may log more
        self.summed = state["summed"]
        self._finite_at = None
