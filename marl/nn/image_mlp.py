"""A stack of MLPs whose input starts with observations, whose pictures first pass through convolutions."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..encoders import Convolution, Tower
from ..kernels import convolution as kernels
from ..kernels.calling import address, applies, run
from ..kernels.mlp import scratch_floats
from .defaults import stock_defaults
from .mlp import MLP, fused_backward, fused_forward, is_tracked, over_repeats


class ImageMLP(MLP):
    """The first rows of `x` are `views` observations of `size` rows. Each picture in them becomes the
    features [filters, height, width] of its tower's last convolution, by the same weights in every view. The
    MLP takes those, tower by tower, then the observations' other rows, and then all further rows.

    In a weight set, the MLP's layers are followed by each convolution's matrix
    [filters, planes x size x size x depth] and bias.
    """

    def __init__(
        self,
        members: int,
        owner: Sequence[int],
        used: Tensor,
        sizes: Sequence[int],
        towers: Sequence[Tower],
        size: int,
        views: int,
        **options: Any,
    ) -> None:
        edges = [0, *(edge for tower in towers for edge in (tower.columns.start, tower.columns.stop)), size]
        gaps = [slice(*gap) for gap in zip(edges[::2], edges[1::2], strict=True) if gap[0] < gap[1]]
        features = [views * tower.layers[-1].result.size for tower in towers]
        flat = sum(features) + views * sum(gap.stop - gap.start for gap in gaps)
        used = torch.cat([used.new_ones(len(used), flat), used[:, views * size :]], 1)
        convolutions = [layer for tower in towers for layer in tower.layers]
        counts = [layer.weight_count for layer in convolutions]
        super().__init__(members, owner, used, sizes, reserved=sum(counts), **options)
        self.towers = towers
        self.convolutions = convolutions
        self.gaps = gaps
        self.features = features
        self.views = views
        self.pixels = views * size
        ends = list(accumulate((len(tower.layers) for tower in towers), initial=0))
        self.depths = [range(*span) for span in pairwise(ends)]  # each tower's among the convolutions
        self.offsets = [self.per_set - self.padding + sum(counts[:index]) for index in range(len(counts))]
        stack = self.slots, self.sets, self.per_set, views, self.slope, *owner
        self.layouts = [
            (*layer.image, *layer[1:], layer.result.size // layer.filters, *stack) for layer in convolutions
        ]

    def filters(self, flat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Views of `flat` [..., n] as each convolution's matrix and bias."""
        for layer, offset in zip(self.convolutions, self.offsets, strict=True):
            own = flat[..., offset : offset + layer.weight_count]
            yield own[..., : -layer.filters].unflatten(-1, (layer.filters, -1)), own[..., -layer.filters :]

    @stock_defaults()
    @torch.no_grad()
    def initialise(self, member: int, generator: torch.Generator) -> None:
        """As torch.nn.Conv2d does."""
        super().initialise(member, generator)
        for matrix, bias in self.filters(self.weights[member]):
            bound = matrix.shape[-1] ** -0.5
            for part in (matrix, bias):
                part.copy_(torch.empty(part.shape).uniform_(-bound, bound, generator=generator))

    def forward(self, x: Tensor, extra: Tensor | None = None, *, frozen: bool = False) -> Tensor:
        if x.shape[2] < self.pixels:
            raise ValueError(f"{tuple(x.shape)} does not start with {self.pixels} rows of observations")
        weights = self.weights.detach() if frozen else self.weights
        # The kernels read a picture that is the whole observation in place.
        whole = len(self.towers) == 1 and not self.gaps
        pictures = [x] if whole else [self._of_each_view(x, tower.columns) for tower in self.towers]
        rest = [self._of_each_view(x, gap) for gap in self.gaps]
        if x.shape[2] > self.pixels:
            rest.append(x[:, :, self.pixels :])
        if rest and extra is not None:
            rest = [self._each_slot(part) for part in (*rest, extra)]
        if rest:
            extra = torch.cat(rest, 2)
        if not applies(x):
            features = [
                self._plain_features(weights, *both) for both in zip(pictures, self.depths, strict=True)
            ]
            return self._plain(weights, torch.cat(features, 2), extra)
        pictures = [picture.contiguous() for picture in pictures]
        extra = None if extra is None else extra.contiguous()
        if is_tracked(weights, x, extra):
            return _Fused.apply(self, weights, extra, *pictures)  # pyright: ignore[reportReturnType]
        return fused_forward(self, weights, _convolve(self, weights, pictures)[0], extra, keep=False)[0]

    def _of_each_view(self, x: Tensor, columns: slice) -> Tensor:
        return x[:, :, : self.pixels].unflatten(2, (self.views, -1))[:, :, :, columns].flatten(2, 3)

    def _plain_features(self, weights: Tensor, x: Tensor, depths: range) -> Tensor:
        batch = x.shape[3]
        x = self._each_slot(x[:, :, : self.pixels]).unflatten(2, (self.views, -1))
        filters = list(self.filters(self._owned(weights)))
        for depth in depths:
            layer = self.convolutions[depth]
            matrix, bias = filters[depth]
            windows = x.unflatten(3, layer.image).unfold(4, layer.size, layer.stride)
            windows = windows.unfold(5, layer.size, layer.stride)
            # [P, S, views, planes x size x size x depth, height x width x B]
            patches = windows.permute(0, 1, 2, 3, 8, 9, 6, 4, 5, 7).flatten(7).flatten(3, 6)
            x = functional.leaky_relu(matrix[:, :, None] @ patches + bias[:, :, None, :, None], self.slope)
            x = x.reshape(*x.shape[:3], layer.result.size, batch)
        return x.flatten(2, 3)


def _convolve(
    net: ImageMLP, weights: Tensor, pictures: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor], list[Tensor], list[tuple[int, ...]]]:
    """All towers' features; and each convolution's input, its result and the kernel's arguments."""
    count, _, _, batch = pictures[0].shape
    if count % len(weights):
        raise ValueError(f"{len(weights)} networks cannot take {tuple(pictures[0].shape)}")
    inputs = []
    results = []
    calls = []
    for x, depths in zip(pictures, net.depths, strict=True):
        for depth in depths:
            layer = net.convolutions[depth]
            y = x.new_empty(count, net.slots, net.views * layer.result.size, batch)
            source = address(x), x.shape[1], x.shape[2], count // len(weights), batch
            calls.append((address(weights) + net.offsets[depth], *source, address(y)))
            tasks = count * net.slots * net.views
            arguments = 0, 0, 0, *calls[-1], *net.layouts[depth]
            run(kernels.forward, tasks, y.numel() * layer.taps, _scratch(layer), *arguments)
            inputs.append(x)
            results.append(y)
            x = y
    features = [results[depths[-1]] for depths in net.depths]
    return torch.cat(features, 2) if len(features) > 1 else features[0], inputs, results, calls


def _scratch(layer: Convolution) -> int:
    return scratch_floats([layer.taps, layer.filters], 0)


class _Fused(torch.autograd.Function):
    """Convolutions and MLP as one step, so that all write into one gradient of the weights."""

    @staticmethod
    def forward(ctx: Any, net: ImageMLP, weights: Tensor, extra: Tensor | None, *pictures: Tensor) -> Tensor:
        features, inputs, results, ctx.calls = _convolve(net, weights, pictures)
        y, saved, ctx.call = fused_forward(net, weights, features, extra, keep=True)
        ctx.net = net
        ctx.save_for_backward(weights, extra, features, y, saved, *inputs, *results)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        net = ctx.net
        weights, extra, features, _, _, *inputs = ctx.saved_tensors
        _, wants_weights, wants_extra, wants_x, *_ = ctx.needs_input_grad
        wanted = wants_weights, wants_weights or wants_x, wants_extra
        d_weights, d_features, d_extra = fused_backward(
            net, ctx.call, (weights, features, extra), gradients[0], wanted
        )
        if d_features is None:
            return None, None, d_extra, *[None] * len(net.towers)
        d_pictures = []
        for d_y, depths in zip(d_features.split(net.features, 2), net.depths, strict=True):
            d_y = d_y.contiguous()
            for depth in reversed(depths):
                layer = net.convolutions[depth]
                x = inputs[depth]
                d_x = x.new_zeros(len(x), net.slots, *x.shape[2:]) if depth > depths[0] or wants_x else None
                own = address(d_weights) + net.offsets[depth] if wants_weights else 0
                work = 2 * len(x) * net.slots * net.views * layer.result.size * x.shape[3] * layer.taps
                sizes = len(weights) * net.sets, work, _scratch(layer)
                addresses = address(d_y), own, address(d_x)
                run(kernels.backward, *sizes, *addresses, *ctx.calls[depth], *net.layouts[depth])
                d_y = d_x
            d_pictures.append(over_repeats(d_y, inputs[depths[0]]))
        return None, d_weights, d_extra, *d_pictures
