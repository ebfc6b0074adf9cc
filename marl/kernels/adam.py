"""Gradient norms, and Adam with the target update in one pass. `nn/adam.py` has the plain version."""

import math

from .lanes import (
    LANES,
    as_float,
    if_positive,
    kernel,
    load_first,
    maximum,
    read,
    splat,
    sqrt,
    store_first,
    total,
    word,
    words,
    write,
)

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


@kernel
def squares(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one row."""
    out, gradient, length = words(arguments, 0, 3)
    for row in range(first, last):
        sums = splat(0)
        for j in range(0, length, LANES):
            value = load_first(gradient + row * length + j, length - j)
            sums += value * value
        write(out + row, total(sums))


@kernel
def step(start: int, stop: int, scratch: int, arguments: int) -> None:
    """Each task is a weight set. steps, lr, tau: [P]. scale: [P, sets]. `target` and `scale` may be 0."""
    weights, gradient, first, second, target, steps, lr, tau, scale, sets, length = words(arguments, 0, 11)
    decay = as_float(word(arguments, 11))
    for row in range(start, stop):
        member = row // sets
        count = read(steps + member)
        rate = splat(read(lr + member) / (1 - BETA1**count))
        correction = splat(1 / math.sqrt(1 - BETA2**count))
        factor = splat(read(scale + row) if scale else 1)
        mix = splat(read(tau + member) if target else 0)
        for j in range(0, length, LANES):
            at = row * length + j
            left = length - j
            w = load_first(weights + at, left)
            g = load_first(gradient + at, left) * factor + w * splat(decay)
            m = load_first(first + at, left) * splat(BETA1) + g * splat(1 - BETA1)
            v = load_first(second + at, left) * splat(BETA2) + g * g * splat(1 - BETA2)
            # The moments of an idle weight decay into denormals, which some CPUs compute very slowly.
            m = if_positive(splat(1e-30) - maximum(m, splat(0) - m), splat(0), m)
            v = if_positive(splat(1e-36) - v, splat(0), v)
            w = w - rate * m / (sqrt(v) * correction + splat(EPSILON))
            store_first(first + at, m, left)
            store_first(second + at, v, left)
            store_first(weights + at, w, left)
            if target:
                old = load_first(target + at, left)
                store_first(target + at, old + (w - old) * mix, left)
