"""The convolutions that `learner.encoder` names, and how pixels are scaled. Does not import torch."""

from typing import NamedTuple

import numpy as np

from ..envs.spaces.images import Layout, Picture
from ..envs.spaces.spec import Spec
from .statistics import Moments

# Each convolution's size, stride and filters. None pads.
ENCODERS = {
    "nature": ((8, 4, 32), (4, 2, 64), (3, 1, 64)),  # Mnih et al. (2015)
    "small": ((8, 4, 16), (4, 2, 32)),  # Mnih et al. (2013)
    "grid": ((3, 1, 16),),  # Young and Tian (2019), for MinAtar
    "board": ((4, 1, 48),),  # wide enough for a line of four
}
# The default is the first whose number the image's shorter side reaches.
DEFAULT_FROM = {"nature": 64, "small": 28, "grid": 5}
# A channel that is mostly dark has a tiny deviation; its brightest pixel is still not scaled beyond this.
BRIGHTEST = 5.0


class Convolution(NamedTuple):
    image: Layout
    size: int
    stride: int
    filters: int

    @property
    def result(self) -> Layout:
        height = (self.image.height - self.size) // self.stride + 1
        width = (self.image.width - self.size) // self.stride + 1
        return Layout(self.filters, height, width, 1)

    @property
    def taps(self) -> int:
        """The numbers in a patch."""
        return self.image.planes * self.size**2 * self.image.depth

    @property
    def weight_count(self) -> int:
        return self.filters * (self.taps + 1)


class Tower(NamedTuple):
    """The convolutions of one picture, and its columns in an observation."""

    columns: slice
    layers: list[Convolution]


def default_encoder(spec: Spec) -> str:
    """By the largest picture. A Box that can be negative is more likely a table of features."""
    side = max((picture.layout.shorter_side for picture in spec.pictures if picture.low >= 0), default=0)
    return next((name for name, least in DEFAULT_FROM.items() if side >= least), "none")


def towers(encoder: str, spec: Spec) -> list[Tower]:
    """A picture that is too small for `encoder`, beside one that is not, gets the largest that fits it.

    Raises ValueError if the encoder cannot take the team's observations.
    """
    if encoder not in ENCODERS:  # none, or the user's own
        return []
    if not spec.pictures:
        seen = dict.fromkeys(f"{agent.observation_space!s:.60}" for agent in spec.agents)
        raise ValueError(
            f"learner.encoder: {encoder} needs all agents to see images of one kind, in a bounded Box with "
            f"rows, columns and channels, but they see {' and '.join(list(seen)[:3])}; "
            "give learner.encoder=none"
        )
    largest = max((picture.layout for picture in spec.pictures), key=lambda layout: layout.shorter_side)
    if largest.shorter_side < (least := _least_side(encoder)):
        raise ValueError(
            f"learner.encoder: {encoder} needs images of at least {least} x {least}, and these are "
            f"{largest.height} x {largest.width}; give learner.encoder={_fitting(encoder, largest)}"
        )
    return [Tower(p.columns, _layers(_fitting(encoder, p.layout), p.layout)) for p in spec.pictures]


def convolutions(encoder: str, spec: Spec) -> list[Convolution]:
    """Those of all `towers`."""
    return [layer for tower in towers(encoder, spec) for layer in tower.layers]


def by_bounds(picture: Picture) -> tuple[float, float]:
    """What to subtract from its pixels, and what then to divide them by."""
    return (0, 1) if picture.holds_counts else (picture.low, picture.high - picture.low)


def by_channel(spec: Spec, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """As `moments.standardising`, but all pixels of a picture's channel alike, as a convolution needs."""
    shift, scale = (x.copy() for x in moments.standardising())
    for picture in spec.pictures:
        shape = spec.num_agents, *picture.layout
        parts = moments.mean, moments.variance, moments.largest
        mean, variance, largest = (x[:, picture.columns].reshape(shape) for x in parts)
        centre = mean.mean((2, 3), keepdims=True)
        deviation = np.sqrt((variance + (mean - centre) ** 2).mean((2, 3), keepdims=True))
        reach = largest.max((2, 3), keepdims=True) - np.abs(centre)
        spread = np.maximum(deviation, reach / BRIGHTEST)
        spread = np.where(spread > 1e-7 * np.abs(centre) + 1e-30, spread, 1)
        shift[:, picture.columns] = np.broadcast_to(centre, shape).reshape(spec.num_agents, -1)
        scale[:, picture.columns] = np.broadcast_to(1 / spread, shape).reshape(spec.num_agents, -1)
    return shift, scale


def _layers(encoder: str, image: Layout) -> list[Convolution]:
    layers: list[Convolution] = []
    for size, stride, filters in ENCODERS[encoder]:
        layers.append(Convolution(image, size, stride, filters))
        image = layers[-1].result
    return layers


def _fitting(encoder: str, image: Layout) -> str:
    return next(name for name in (encoder, *ENCODERS) if _least_side(name) <= image.shorter_side)


def _least_side(encoder: str) -> int:
    side = 1
    for size, stride, _ in reversed(ENCODERS[encoder]):
        side = (side - 1) * stride + size
    return side
