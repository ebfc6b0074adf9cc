"""A stack of MLPs: one for each member and weight set, applied to all agents at once."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels import mlp as kernels
from ..kernels.calling import address, applies, mode, run
from .defaults import stock_defaults

# In floats. Each weight set is padded with zeros to whole cache lines, so that vectors never straddle two.
CACHE_LINE = 16


class MLP(nn.Module):
    """Maps [P, S, inputs, B] to [P, S, outputs, B]. A *slot* s is an agent, or one twin of an agent.

    Slot s uses the weight set `owner[s]`. All weights are one parameter, [P, sets, n], which holds each
    layer's matrix [out, in] and then its bias. Hidden layers are normalised if `layer_norm` (nothing
    learned) and pass a leaky ReLU of the given `slope`; so does the output if `activate_last`.

    `used` [S, inputs] marks the inputs that are not padding; they are the fan-in at initialisation.
    Each weight set holds `reserved` further numbers, for a subclass.
    """

    owner: Tensor

    def __init__(
        self,
        members: int,
        owner: Sequence[int],
        used: Tensor,
        sizes: Sequence[int],
        *,
        slope: float = 0.0,
        bias: bool = True,
        layer_norm: bool = False,
        activate_last: bool = False,
        last_scale: float = 1.0,
        reserved: int = 0,
    ) -> None:
        super().__init__()
        self.sizes = [used.shape[1], *sizes]
        self.sets = max(owner) + 1
        self.slots = len(owner)
        self.slope = float(slope)
        self.last_slope = self.slope if activate_last else 1.0
        self.has_bias = bias
        self.layer_norm = layer_norm
        self.last_scale = last_scale
        self.shared = list(owner) != list(range(self.slots))
        self.used = torch.zeros(self.sets, used.shape[1]).index_add(0, torch.tensor(owner), used.float()) > 0
        length = sum(outputs * (inputs + bias) for inputs, outputs in pairwise(self.sizes))
        self.padding = reserved + -(length + reserved) % CACHE_LINE
        self.per_set = length + self.padding
        self.weights = nn.Parameter(torch.zeros(members, self.sets, self.per_set))
        self.register_buffer("owner", torch.tensor(owner), persistent=False)
        self.saved_per_panel = kernels.saved_rows(self.sizes) * kernels.PANEL
        options = int(bias), int(layer_norm), self.slope, self.last_slope
        network = len(sizes), self.slots, max(self.sizes), *options, self.sets, self.per_set
        self.layout = (*network, self.saved_per_panel, *self.sizes, *owner)  # as the kernels read it
        self.scratch = kernels.scratch_floats(self.sizes, self.per_set)

    def layers(self, flat: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Views of `flat` [..., n] as each layer's matrix [..., out, in] and bias [..., out]."""
        shapes = list(pairwise(self.sizes))
        lengths = []
        for inputs, outputs in shapes:
            lengths += [outputs * inputs, outputs if self.has_bias else 0]
        *parts, _ = flat.split([*lengths, self.padding], -1)
        for (inputs, outputs), matrix, bias in zip(shapes, parts[::2], parts[1::2], strict=True):
            yield matrix.unflatten(-1, (outputs, inputs)), bias if self.has_bias else None

    @stock_defaults()
    @torch.no_grad()
    def initialise(self, member: int, generator: torch.Generator) -> None:
        """As torch.nn.Linear does: uniform within 1 / sqrt(fan-in). The generator is on the CPU."""
        flat = torch.empty(self.sets, self.per_set).uniform_(-1, 1, generator=generator)
        flat[:, self.per_set - self.padding :] = 0
        for depth, (matrix, bias) in enumerate(self.layers(flat)):
            used = self.used if depth == 0 else torch.ones(self.sets, matrix.shape[-1])
            bound = used.sum(-1, keepdim=True).clamp(min=1) ** -0.5
            if depth == len(self.sizes) - 2:
                bound = bound * self.last_scale
            matrix.mul_((bound * used)[:, None])
            if bias is not None:
                bias.mul_(bound)
        self.weights[member] = flat

    def forward(self, x: Tensor, extra: Tensor | None = None, *, frozen: bool = False) -> Tensor:
        """The input is x with `extra` below it. An input with fewer slots is repeated, as twins need.

        If `frozen`, gradients reach the inputs only.
        """
        weights = self.weights.detach() if frozen else self.weights
        if not applies(x):
            return self._plain(weights, x, extra)
        x = x.contiguous()
        extra = None if extra is None else extra.contiguous()
        if is_tracked(weights, x, extra):
            return _Fused.apply(self, weights, x, extra)  # pyright: ignore[reportReturnType]
        return fused_forward(self, weights, x, extra, keep=False)[0]

    def _plain(self, weights: Tensor, x: Tensor, extra: Tensor | None) -> Tensor:
        x = torch.cat([self._each_slot(part) for part in (x, extra) if part is not None], 2)
        for depth, (matrix, bias) in enumerate(self.layers(self._owned(weights)), start=2):
            x = matrix @ x if bias is None else matrix @ x + bias[..., None]
            if depth == len(self.sizes):
                break
            x = activated(x, self.slope, layer_norm=self.layer_norm)
        return x if self.last_slope == 1 else functional.leaky_relu(x, self.last_slope)

    def _each_slot(self, x: Tensor) -> Tensor:
        return x.repeat(1, self.slots // x.shape[1], 1, 1)

    def _owned(self, weights: Tensor) -> Tensor:
        """Each slot's. A product, not an index: its gradient is summed in a fixed order on any device."""
        if not self.shared:
            return weights
        owns = self.owner[:, None] == torch.arange(self.sets, device=weights.device)
        return owns.to(weights.dtype) @ weights


def activated(x: Tensor, slope: float, *, layer_norm: bool) -> Tensor:
    """What follows a hidden layer's product, [..., features, B]."""
    if layer_norm:
        x = x - x.mean(-2, keepdim=True)
        x = x * (x.square().mean(-2, keepdim=True) + kernels.NORM_EPSILON).rsqrt()
    return functional.leaky_relu(x, slope)


def in_blocks(x: Tensor) -> Tensor:
    """[P, ..., B] as [P x blocks, ..., 64], which the fused MLP takes too, and each block in one piece.

    A wide activation's rows are otherwise so far apart that reading a panel of them defeats the cache.
    """
    return x.unflatten(-1, (-1, kernels.PANEL)).movedim(-2, 1).flatten(0, 1).contiguous()


def from_blocks(x: Tensor, members: int) -> Tensor:
    return x.unflatten(0, (members, -1)).movedim(1, -2).flatten(-2)


def suits_blocks(x: Tensor) -> bool:
    return applies(x) and x.shape[-1] % kernels.PANEL == 0


def is_tracked(weights: Tensor, x: Tensor, extra: Tensor | None) -> bool:
    tracked = weights.requires_grad or x.requires_grad or (extra is not None and extra.requires_grad)
    return tracked and torch.is_grad_enabled()


def fused_forward(
    mlp: MLP, weights: Tensor, x: Tensor, extra: Tensor | None, *, keep: bool
) -> tuple[Tensor, Tensor | None, tuple[int, ...]]:
    """The output; if `keep`, the hidden layers that the backward pass needs; and the kernel's arguments."""
    count, x_slots, x_rows, batch = x.shape
    members = len(weights)
    extra_count, extra_slots, extra_rows, extra_batch = (count, 1, 0, batch) if extra is None else extra.shape
    if count % members or (count, mlp.sizes[0], batch) != (extra_count, x_rows + extra_rows, extra_batch):
        shapes = [tuple(part.shape) for part in (x, extra) if part is not None]
        raise ValueError(f"{members} MLPs of sizes {mlp.sizes} cannot take {shapes}")
    panels = math.ceil(batch / kernels.PANEL)
    saved = x.new_empty(count * mlp.slots * panels * mlp.saved_per_panel) if keep else None
    y = x.new_empty(count, mlp.slots, mlp.sizes[-1], batch)
    # For less than a panel, rounding the weights costs more than it saves.
    bf16 = int(mode.bf16 and batch >= kernels.PANEL)
    inputs = address(x), x_slots, x_rows, address(extra), extra_slots
    call = (bf16, address(weights), *inputs, count // members, batch, address(y), address(saved))
    work = count * mlp.slots * batch * mlp.per_set
    run(kernels.forward, members * mlp.slots, work, mlp.scratch, 0, 0, 0, 0, *call, *mlp.layout)
    return y, saved, call


def fused_backward(
    mlp: MLP, call: tuple[int, ...], inputs: Sequence[Any], d_y: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The `wanted` gradients of the `inputs` of a `fused_forward`: the weights, x and extra."""
    weights, x, extra = inputs
    wants_weights, wants_x, wants_extra = wanted
    d_y = d_y.contiguous()
    count, _, x_rows, batch = x.shape
    d_weights = torch.empty_like(weights) if wants_weights else None
    d_x = x.new_empty(count, mlp.slots, x_rows, batch) if wants_x else None
    d_extra = x.new_empty(count, mlp.slots, extra.shape[2], batch) if wants_extra else None
    addresses = address(d_y), address(d_weights), address(d_x), address(d_extra)
    work = (1 + wants_weights) * count * mlp.slots * batch * mlp.per_set
    run(kernels.backward, weights.shape[0] * mlp.sets, work, mlp.scratch, *addresses, *call, *mlp.layout)
    return d_weights, over_repeats(d_x, x), over_repeats(d_extra, extra)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mlp: MLP, weights: Tensor, x: Tensor, extra: Tensor | None) -> Tensor:
        y, saved, ctx.call = fused_forward(mlp, weights, x, extra, keep=True)
        ctx.mlp = mlp
        ctx.save_for_backward(weights, x, extra, y, saved)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors[:3]
        return None, *fused_backward(ctx.mlp, ctx.call, inputs, gradients[0], ctx.needs_input_grad[1:])


def over_repeats(gradient: Tensor | None, like: Tensor) -> Tensor | None:
    if gradient is None or gradient.shape[1] == like.shape[1]:
        return gradient
    return gradient.unflatten(1, (-1, like.shape[1])).sum(1)
