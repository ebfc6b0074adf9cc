"""Chooses the fastest way to call a user's module that is known to give what plain torch gives."""

import logging
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .. import user_parts
from ..kernels.calling import mode
from ..recording.tape import Tapes, off_the_record
from .blueprint import Blueprint, Call, Tensors
from .global_generators import seeded
from .purity import Purity


class Way(Enum):
    LOOPED = auto()  # each copy by itself
    VECTORISED = auto()  # all in one call
    RECORDED = auto()  # and that call may go on a tape


class Plan(NamedTuple):
    way: Way
    draws: bool = True  # whether the code may use a global generator
    obstacle: str | None = None  # to a faster way


class Planner:
    """For one blueprint, throughout a run."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.run = user_parts.current()
        self.purities: dict[str, Purity] = {}
        self.plans: dict[Hashable, Plan] = {}

    @classmethod
    def of(cls, name: Hashable, make: Callable[[], Blueprint]) -> "Planner":
        """The present run's planner by this name."""
        return user_parts.current().once(name, lambda: cls(make()))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def plan(
        self, call: Call, training: bool, weights: Tensor, buffers: Sequence[Tensor], inputs: Tensors
    ) -> Plan:
        """The code must be pure, and pass a trial on clones of the first such arguments."""
        if self.run.eager or torch.compiler.is_exporting():
            return Plan(Way.LOOPED)
        tracked = tuple(torch.is_grad_enabled() and x.requires_grad for x in (weights, *inputs.values()))
        key = call.method, training, tracked, mode.taped
        if key in self.plans:
            return self.plans[key]
        if call.method not in self.purities:
            self.purities[call.method] = Purity(self.blueprint.template, [call.method])
        if obstacle := self.purities[call.method].obstacle:
            self.plans[key] = Plan(Way.LOOPED, obstacle=obstacle)
            return self.plans[key]
        function = partial(self._forward_and_back, call, training, list(inputs), tracked)
        with off_the_record(), torch.inference_mode(False):
            given = [x.detach().clone() for x in (weights, *inputs.values(), *buffers)]
            self.plans[key] = _trial(function, given, len(inputs))
        return self.plans[key]

    def _forward_and_back(
        self, call: Call, training: bool, names: list[str], tracked: tuple[bool, ...], *tensors: Tensor
    ) -> list[Tensor]:
        """From the weights, inputs and buffers to all that a call gives or changes."""
        leaves = [x.detach().requires_grad_(on) for x, on in zip(tensors, tracked, strict=False)]
        buffers = tensors[len(leaves) :]
        inputs = dict(zip(names, leaves[1:], strict=True))
        results = list(self.blueprint.vectorised(call, training, leaves[0], buffers, inputs).values())
        total = sum(result.sin().sum() for result in results)
        if isinstance(total, Tensor) and total.requires_grad:
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            results += torch.autograd.grad(total, wanted, materialize_grads=True)
        return [*results, *buffers]

    def explain(self, plan: Plan) -> None:
        """Once in a run for each setting."""
        key = self.blueprint.key
        how = "one copy at a time, and unrecorded" if plan.way is Way.LOOPED else "unrecorded"
        message = f"{key} runs {how}, which is correct but slower, because {plan.obstacle}"
        self.run.once(("slow", key), partial(logging.getLogger("covey").warning, message))


def _trial(function: Callable[..., list[Tensor]], given: list[Tensor], input_count: int) -> Plan:
    """`given` are the weights, then the inputs, then the buffers."""
    try:
        with seeded(0, given[0].device):
            before = torch.get_rng_state()
            function(*(x.clone() for x in given))
            draws = not (given[0].is_cpu and torch.equal(before, torch.get_rng_state()))
    except user_parts.CodeError as error:  # if the fault is the code's own, the loop meets it again
        return Plan(Way.LOOPED, obstacle=f"torch.vmap cannot run it ({_gist(error.__cause__)})")
    except RuntimeError as error:
        return Plan(Way.LOOPED, obstacle=f"torch.vmap cannot take its gradient ({_gist(error)})")
    if not mode.taped:
        return Plan(Way.VECTORISED, draws)

    # Recorded and replayed on other numbers first, so that anything frozen or left over shows.
    others = [x.roll(1, 1) for x in given[: 1 + input_count]] + given[1 + input_count :]
    tapes = Tapes()
    replayed = []
    try:
        with seeded(0):
            expected = Tapes().call(function, given)
        for seed, tensors in (2, others), (1, others), (0, given):
            with seeded(seed):
                replayed = tapes.call(function, tensors)
    except Exception as error:
        return Plan(Way.VECTORISED, draws, f"it cannot be recorded ({_gist(error.__cause__ or error)})")
    if not all(map(partial(torch.allclose, rtol=0, atol=0, equal_nan=True), replayed, expected)):
        return Plan(Way.VECTORISED, draws, "its replay gives other numbers")
    return Plan(Way.RECORDED, draws)


def _gist(error: BaseException | None) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0][:160]
