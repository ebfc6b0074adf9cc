"""Attention that keeps to a few of the other agents, so that its memory grows linearly with the team.

Each agent's *candidates* are indices [P, B, Q, count + 1], best first. Q is A, or 1 where all agents have the
same. Its *neighbours* are the first `count` of those that are present and are not the agent itself. Other
shapes are those of `attention.py`.
"""

import torch
from torch import Tensor

# The distances from this many agents to all others are held at a time.
BAND = 64
PRIME = 2**31 - 1
FAR = 1e30


def lots(turn: Tensor, agents: int, rows: int) -> Tensor:
    """Numbers [P, A, 1, B] from 0 to 1 that look random, and are others at each member's next `turn` [P].

    They are a hash and no draw, so that looking at a critic, as an evaluation does, changes no later update.
    """
    cells = torch.arange(agents * rows, device=turn.device).view(agents, 1, rows)
    x = (turn.long()[:, None, None, None] * (agents * rows) + cells) % PRIME
    for factor in (48_271, 69_621, 16_807):
        x = (x * factor + factor) % PRIME
        x = x * x % PRIME
    return x.float() / PRIME


def sampled(lots: Tensor, present: Tensor, count: int) -> Tensor:
    """The candidates of all agents alike: those present with the lowest `lots`."""
    return _lowest(lots.permute(0, 3, 2, 1), present, count)


def nearest(positions: Tensor, present: Tensor, count: int) -> Tensor:
    """Each agent's candidates by their Euclidean distance. positions: [P, A, dimensions, B]."""
    points = positions.permute(2, 0, 3, 1).contiguous()
    bands = []
    for own in points.split(BAND, 3):
        distances = (own[..., None] - points[..., None, :]).square().sum(0)
        bands.append(_lowest(distances, present, count))
    return torch.cat(bands, 2)


def attend_among(
    candidates: Tensor, query: Tensor, key: Tensor, value: Tensor, present: Tensor, heads: int
) -> tuple[Tensor, Tensor]:
    """As `attend`, with each agent's neighbours in place of all others."""
    weights, logits, counted = _weigh(candidates, query, key, present, heads)
    values = _picked(_by_row(value, present, heads), candidates)
    result = torch.einsum("pbqthki,pbqkthd->ptqihdb", weights, values)
    squares = (logits.square() * counted).sum(5) / counted.sum(5).clamp(min=1)
    return result.reshape(value.shape), squares.permute(0, 3, 2, 5, 4, 1).flatten(1, 3)


def weights_among(candidates: Tensor, query: Tensor, key: Tensor, present: Tensor, heads: int) -> Tensor:
    """As `attention_weights`: [P, twins, i, j, heads, B]."""
    agents = present.shape[1]
    weights = _weigh(candidates, query, key, present, heads)[0].permute(0, 3, 2, 6, 5, 4, 1).flatten(2, 3)
    whom = candidates.permute(0, 2, 3, 1)[:, None, :, :, None].expand_as(weights)
    return weights.new_zeros(*weights.shape[:3], agents, *weights.shape[4:]).scatter(3, whom, weights)


def _lowest(costs: Tensor, present: Tensor, count: int) -> Tensor:
    """costs: [P, B, Q, A]."""
    absent = present.transpose(1, 2)[:, :, None] == 0
    return costs.masked_fill(absent, FAR).topk(count + 1, largest=False).indices


def _by_row(x: Tensor, present: Tensor, heads: int) -> Tensor:
    """As [P, B, A, twins, heads, size]."""
    return x.unflatten(2, (heads, -1)).unflatten(1, (-1, present.shape[1])).permute(0, 5, 2, 1, 3, 4)


def _picked(x: Tensor, candidates: Tensor) -> Tensor:
    """From [P, B, A, ...] to [P, B, Q, count + 1, ...]."""
    members, rows, agents = x.shape[:3]
    firsts = torch.arange(0, members * rows * agents, agents, device=x.device).view(members, rows, 1, 1)
    return x.flatten(0, 2).index_select(0, (candidates + firsts).flatten()).unflatten(0, candidates.shape)


def _weigh(
    candidates: Tensor, query: Tensor, key: Tensor, present: Tensor, heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Weights, logits and who counts as a neighbour, each [P, B, Q, twins, heads, count + 1, A / Q]."""
    groups, places = candidates.shape[2:]
    themselves = torch.arange(present.shape[1], device=present.device).view(groups, 1, -1)
    counted = _picked(present.transpose(1, 2), candidates)[..., None] * (candidates[..., None] != themselves)
    counted = (counted * (counted.cumsum(3) < places))[:, :, :, None, None]
    queries = _by_row(query, present, heads).unflatten(2, (groups, -1))
    keys = _picked(_by_row(key, present, heads), candidates)
    logits = torch.einsum("pbqkthd,pbqithd->pbqthki", keys, queries)
    scaled = (logits / keys.shape[-1] ** 0.5).masked_fill(counted == 0, -FAR)
    return scaled.softmax(5) * counted, logits, counted
