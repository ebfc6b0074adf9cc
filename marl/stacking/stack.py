"""The copies of a user's module for all members and weight sets, with their state laid out as covey's is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from ..recording.tape import abandon_recording, call_on_tape, off_the_record, replay_only_while
from .blueprint import Call, Tensors
from .global_generators import lend
from .planning import Planner, Way


def is_user_buffer(name: str) -> bool:
    """By its name in a `state_dict`. Unlike a weight it may be infinite in good health, as a mask is."""
    return name.rpartition(".")[2].startswith("buffer")


class Stack(nn.Module):
    """Slot s is computed by the copy `owner[s]`, which `planners[owner[s]]` describes.

    Slots with one owner are one batch to it, as if a plain module were given all their rows. `weights` is
    [P, sets, n], so Adam, target networks, checkpoints and transfers treat it like any other network.
    """

    seeds: Tensor  # [P, 2]: of the next call in eval mode, and in training mode

    def __init__(self, members: int, owner: Sequence[int], planners: Sequence[Planner]) -> None:
        super().__init__()
        slots = [[slot for slot, own in enumerate(owner) if own == index] for index in range(len(planners))]
        alike: dict[tuple[Planner, int], list[int]] = {}
        for index, planner in enumerate(planners):
            alike.setdefault((planner, len(slots[index])), []).append(index)
        self.groups = nn.ModuleList(
            _Group(members, planner, sets, [slot for index in sets for slot in slots[index]])
            for (planner, _), sets in alike.items()
        )
        order = [slot for sets in alike.values() for index in sets for slot in slots[index]]
        self.in_order = len(alike) == 1 and order == sorted(order)
        self.register_buffer("places", torch.tensor(order).argsort(), persistent=False)
        self.size = max(sum(planner.blueprint.sizes) for planner in planners)
        self.weights = nn.Parameter(torch.zeros(members, len(planners), max(1, self.size)))
        self.register_buffer("seeds", torch.zeros(members, 2, dtype=torch.int64))
        self._put_back: Callable[[], None] | None = None

    @torch.no_grad()
    def initialise(self, member: int, generator: torch.Generator) -> None:
        seeds = torch.randint(2**31, (self.weights.shape[1] + 2,), generator=generator, device="cpu")
        self.seeds[member] = seeds[-2:]
        self.weights[member] = 0
        for group in self._groups():
            for place, index in enumerate(group.indices):
                weights, buffers = group.planner.blueprint.initial(int(seeds[index]))
                self.weights[member, index, : len(weights)] = weights
                for own, buffer in zip(group.state(), buffers, strict=True):
                    own[member, place] = buffer

    @torch.no_grad()
    def follow(self, original: "Stack", tau: Tensor) -> None:
        """As a target network: takes the buffers, such as BatchNorm's, of members whose `tau` is not 0."""
        for own, theirs in zip(self._groups(), original._groups(), strict=True):
            for target, buffer in zip(own.state(), theirs.state(), strict=True):
                target.copy_(torch.where(tau.view(-1, *[1] * (buffer.ndim - 1)) > 0, buffer, target))

    def forward(self, call: Call, inputs: Tensors, *, frozen: bool = False) -> Tensors:
        """Inputs and results are [P, slots, B, ...]. If `frozen`, gradients reach the inputs only.

        The copies are in training mode if their weights get a gradient, and else in eval mode.
        """
        weights = self.weights.detach() if frozen else self.weights
        training = weights.requires_grad and torch.is_grad_enabled()
        if self.in_order:
            return self._call(self._groups()[0], call, training, weights, inputs)
        parts = []
        for group in self._groups():
            own = {name: x.index_select(1, group.slots) for name, x in inputs.items()}
            parts.append(self._call(group, call, training, weights.index_select(1, group.sets), own))
        joined = {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}
        return {name: x.index_select(1, self.get_buffer("places")) for name, x in joined.items()}

    def _call(self, group: "_Group", call: Call, training: bool, weights: Tensor, inputs: Tensors) -> Tensors:
        planner = group.planner
        members, sets, _ = weights.shape
        sharers = len(group.slots) // sets
        weights = weights.flatten(0, 1)
        buffers = [buffer.flatten(0, 1) for buffer in group.state()]
        inputs = {
            name: x.unflatten(1, (sets, sharers)).flatten(2, 3).flatten(0, 1) for name, x in inputs.items()
        }

        plan = planner.plan(call, training, weights, buffers, inputs)
        if plan.way is Way.RECORDED:
            replay_only_while(planner.purities[call.method].still_holds)
        else:
            abandon_recording()
        seeded = plan.draws and not torch.compiler.is_exporting()
        with self._own_generators(training) if seeded else nullcontext():
            if plan.way is Way.LOOPED:
                results = planner.blueprint.looped(group.copies(training), call, weights, buffers, inputs)
            else:
                results = planner.blueprint.vectorised(call, training, weights, buffers, inputs)
        if plan.obstacle:
            planner.explain(plan)
        return {
            name: x.unflatten(1, (sharers, -1)).unflatten(0, (members, sets)).flatten(1, 2)
            for name, x in results.items()
        }

    @contextmanager
    def _own_generators(self, training: bool) -> Iterator[None]:
        """Each mode has its own seeds, so that acting or measuring more changes nothing that is learned."""
        call_on_tape(self._borrow_generators, training)
        try:
            yield
        finally:
            call_on_tape(self._return_generators)

    def _borrow_generators(self, training: bool) -> None:
        with off_the_record():
            self._put_back = lend(int(self.seeds[:, int(training)].add_(1).sum()), self.seeds.device)

    def _return_generators(self) -> None:
        assert self._put_back is not None
        self._put_back()
        self._put_back = None

    def _groups(self) -> list["_Group"]:
        return list(self.groups)  # pyright: ignore[reportReturnType]


class _Group(nn.Module):
    """The weight sets that have one blueprint and equally many slots, and so can be computed together."""

    sets: Tensor
    slots: Tensor

    def __init__(self, members: int, planner: Planner, sets: list[int], slots: list[int]) -> None:
        super().__init__()
        self.planner = planner
        self.indices = sets
        self.count = members * len(sets)
        self.register_buffer("sets", torch.tensor(sets), persistent=False)
        self.register_buffer("slots", torch.tensor(slots), persistent=False)
        for index, buffer in enumerate(planner.blueprint.buffers.values()):
            self.register_buffer(f"buffer{index}", buffer.expand(members, len(sets), *buffer.shape).clone())
        self._copies: list[nn.Module] = []

    def state(self) -> list[Tensor]:
        """Each of the module's buffers, [P, sets, ...]."""
        return [self.get_buffer(f"buffer{index}") for index in range(len(self.planner.blueprint.buffers))]

    def copies(self, training: bool) -> list[nn.Module]:
        """Built from one seed, since all that differs between copies must be in their tensors."""
        if torch.compiler.is_exporting():  # which would trace the building too
            return [self.planner.blueprint.template.eval()] * self.count
        if not self._copies:
            self._copies = [self.planner.blueprint.build(0) for _ in range(self.count)]
        return [copy.train(training) for copy in self._copies]
