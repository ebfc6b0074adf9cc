"""Adam for stacked parameters: each member has its own learning rate, norm, moments and step count."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..kernels import adam as kernels
from ..kernels.adam import BETA1, BETA2, EPSILON
from ..kernels.calling import address, applies, run


class Adam(nn.Module):
    """Steps parameters of shape [P, sets, n]. A module, so that its state moves and saves with the learner's.

    The parameters are handed to each step, together with the target copies that follow them.
    """

    steps: Tensor

    def __init__(self, parameters: Sequence[Tensor], weight_decay: float = 0.0) -> None:
        super().__init__()
        self.weight_decay = float(weight_decay)
        self.register_buffer("steps", parameters[0].new_zeros(len(parameters[0])))
        for index, parameter in enumerate(parameters):
            self.register_buffer(f"first{index}", torch.zeros_like(parameter))
            self.register_buffer(f"second{index}", torch.zeros_like(parameter))

    def step(
        self,
        parameters: Sequence[Tensor],
        gradients: Sequence[Tensor],
        lr: Tensor,
        *,
        scales: Sequence[Tensor] | None = None,
        targets: Sequence[Tensor] | None = None,
        tau: Tensor | None = None,
    ) -> None:
        """lr, tau: [P]. `scales`, each [P, sets], multiply the gradients before weight decay is added."""
        state: dict[str, Tensor] = self._buffers  # pyright: ignore[reportAssignmentType]
        steps = state["steps"].add_(1)
        for index, (weights, gradient) in enumerate(zip(parameters, gradients, strict=True)):
            first, second = state[f"first{index}"], state[f"second{index}"]
            scale = scales[index] if scales else None
            target = targets[index] if targets else None
            if applies(weights):
                gradient = gradient.contiguous()
                tensors = map(address, (weights, gradient, first, second, target))
                factors = map(address, (steps, lr, tau, scale))
                members, sets, length = weights.shape
                run(kernels.step, members * sets, 0, 0, *tensors, *factors, sets, length, self.weight_decay)
                continue
            with torch.no_grad():
                gradient = gradient if scale is None else gradient * scale[..., None]
                gradient = gradient.add(weights, alpha=self.weight_decay)
                first.lerp_(gradient, 1 - BETA1)
                second.lerp_(gradient.square(), 1 - BETA2)
                rate = lr / (1 - BETA1**steps)
                correction = (1 - BETA2**steps).rsqrt()
                weights -= rate[:, None, None] * first / (second.sqrt() * correction[:, None, None] + EPSILON)
                if target is not None and tau is not None:
                    target.lerp_(weights, tau[:, None, None])


def _squared_norms(gradient: Tensor) -> Tensor:
    """[P, sets, n] to [P, sets]."""
    if not applies(gradient):
        return gradient.square().sum(-1)
    gradient = gradient.contiguous()
    out = gradient.new_empty(gradient.shape[:2])
    run(kernels.squares, out.numel(), 0, 0, address(out), address(gradient), gradient.shape[2])
    return out


def clip_scales(gradients: Sequence[Tensor], limit: float | None, *, jointly: bool = False) -> list[Tensor]:
    """The `scales` that bring a norm down to `limit`, as torch's `clip_grad_norm_` has it; none without one.

    The norm is that of each weight set over all the gradients, or of all of a member's sets `jointly`.
    """
    if not limit:
        return []
    first, *rest = (x.sum(1, keepdim=True) if jointly else x for x in map(_squared_norms, gradients))
    scale = (limit / (sum(rest, first).sqrt() + 1e-6)).clamp(max=1)
    return [scale.expand(gradient.shape[:2]).contiguous() for gradient in gradients]
