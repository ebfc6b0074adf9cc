"""Forward and backward passes of attention among agents. `nn/attention.py` has the plain version.

Each lane of a vector is one row of the batch, so nothing is ever summed across lanes.
"""

import math

from .lanes import (
    LANES,
    exp,
    if_positive,
    kernel,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store,
    store_first,
    subroutine,
    words,
)
from .products import lanewise_product

# This many agents attend at a time, so that their logits stay in the cache however large the team.
BAND = 8


def scratch_floats(agents: int, size: int) -> int:
    return (7 * size + 3 * BAND + 1) * agents * LANES


@subroutine
def _fetch(out: int, x: int, agents: int, size: int, stride: int, batch: int, count: int) -> None:
    for i in range(agents):
        for k in range(size):
            store(out + (i * size + k) * LANES, load_first(x + i * stride + k * batch, count))
            prefetch(x + i * stride + (k + size) * batch)  # the next head's: no CPU foresees these strides


@subroutine
def _deliver(y: int, x: int, agents: int, size: int, stride: int, batch: int, count: int) -> None:
    for i in range(agents):
        for k in range(size):
            store_first(y + i * stride + k * batch, load(x + (i * size + k) * LANES), count)
            prefetch(y + i * stride + (k + size) * batch)


@subroutine
def _softmax(weights: int, logits: int, present: int, agents: int, i: int, scale: float) -> None:
    """Agent i's, over the others that are present; all zeros if there are none."""
    top = splat(-1e30)
    sums = splat(0)
    for j in range(agents):
        if j != i:
            top = maximum(top, if_positive(load(present + j * LANES), load(logits + j * LANES), splat(-1e30)))
    for j in range(agents):
        weight = splat(0)
        if j != i:
            power = maximum(splat(-60), (load(logits + j * LANES) - top) * splat(scale))
            weight = if_positive(load(present + j * LANES), exp(power), weight)
        store(weights + j * LANES, weight)
        sums += weight
    share = splat(1) / maximum(splat(1), sums)
    for j in range(agents):
        store(weights + j * LANES, load(weights + j * LANES) * share)


@kernel
def attend(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one head of one twin of one member.

    With `d_query` 0 this is the forward pass, which writes `result` and `squares` [P, S, heads, B].
    Otherwise those two hold their gradients, and the three inputs' gradients are written.
    """
    twins, agents, heads, size, batch = words(arguments, 0, 5)
    query, key, value, present, result, squares, d_query, d_key, d_value = words(arguments, 5, 9)
    block = agents * size * LANES
    band = BAND * agents * LANES
    stride = heads * size * batch
    q, k, v, g = scratch, scratch + block, scratch + 2 * block, scratch + 3 * block
    out, d_k, d_v, logits = scratch + 4 * block, scratch + 5 * block, scratch + 6 * block, scratch + 7 * block
    weights, d_logits, here = logits + band, logits + 2 * band, logits + 3 * band
    scale = 1 / math.sqrt(size)
    for task in range(first, last):
        team, head = task // heads, task % heads
        for start in range(0, batch, LANES):
            at = team * agents * stride + head * size * batch + start
            count = batch - start
            _fetch(q, query + at, agents, size, stride, batch, count)
            _fetch(k, key + at, agents, size, stride, batch, count)
            _fetch(v, value + at, agents, size, stride, batch, count)
            _fetch(here, present + team // twins * agents * batch + start, agents, 1, batch, batch, count)
            if d_query:
                _fetch(g, result + at, agents, size, stride, batch, count)
            crowd = splat(0)
            for j in range(agents):
                crowd += load(here + j * LANES)
            for top in range(0, agents, BAND):
                rows = min(BAND, agents - top)
                own = top * size * LANES
                lanewise_product(logits, q + own, size, 1, k, 1, size, rows, agents, size, 0)
                if d_query:
                    lanewise_product(d_logits, g + own, size, 1, v, 1, size, rows, agents, size, 0)
                for i in range(top, top + rows):
                    row = (i - top) * agents * LANES
                    sums = splat(0)
                    _softmax(weights + row, logits + row, here, agents, i, scale)
                    share = splat(1) / maximum(splat(1), crowd - load(here + i * LANES))
                    cell = squares + ((team * agents + i) * heads + head) * batch + start
                    if not d_query:
                        for j in range(agents):
                            if j != i:
                                logit = load(logits + row + j * LANES)
                                sums += logit * logit * load(here + j * LANES)
                        store_first(cell, sums * share, count)
                        continue
                    for j in range(row, row + agents * LANES, LANES):
                        sums += load(weights + j) * load(d_logits + j)
                    pull = splat(2) * share * load_first(cell, count)
                    for j in range(agents):
                        ij = row + j * LANES
                        gradient = load(weights + ij) * (load(d_logits + ij) - sums) * splat(scale)
                        if j != i:
                            gradient += pull * load(logits + ij) * load(here + j * LANES)
                        store(d_logits + ij, gradient)
                if d_query:
                    lanewise_product(out + own, d_logits, agents, 1, k, size, 1, rows, size, agents, 0)
                    lanewise_product(d_k, d_logits, 1, agents, q + own, size, 1, agents, size, rows, top)
                    lanewise_product(d_v, weights, 1, agents, g + own, size, 1, agents, size, rows, top)
                else:
                    lanewise_product(out + own, weights, agents, 1, v, size, 1, rows, size, agents, 0)
            _deliver((d_query if d_query else result) + at, out, agents, size, stride, batch, count)
            if d_query:
                _deliver(d_key + at, d_k, agents, size, stride, batch, count)
                _deliver(d_value + at, d_v, agents, size, stride, batch, count)
