"""Gathers a batch of n-step windows. `replay/windows.py` has the rules and the plain version."""

import numpy as np

from .lanes import LANES, kernel, load, load_first, store, store_first
from .products import transpose_block

# What happened to an agent in a transition, as bits. GOES_ON: it has a next state that is worth something.
ACTED, TERMINATED, TRUNCATED, GOES_ON = 1, 2, 4, 8
# Numbers of a row that are made floats at a time, so that those of LANES rows stay in the cache.
STRETCH = 256


@kernel
def cut(
    obs: np.ndarray,
    mask: np.ndarray,
    links: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    flags: np.ndarray,
    successor: np.ndarray,
    reward_scaling: np.ndarray,
    first: np.ndarray,
    gamma: np.ndarray,
    n_step: int,
    out_obs: np.ndarray,
    out_mask: np.ndarray,
    out_action: np.ndarray,
    out: np.ndarray,
    out_states: np.ndarray,
) -> None:
    """out_obs, out_mask: [now and next, P, A, n, B]. out: present, reward, discount and next present.

    out_states: [P, now and next, B], the slots of the states.
    """
    capacity, agents, features = obs.shape
    members, size = first.shape
    length = agents * features
    # Rows lie far apart in memory. Short loops that only fetch let the CPU wait for many at once.
    starts, ends = np.empty(size, np.int64), np.empty(size, np.int64)
    block = np.empty(2 * LANES * LANES, np.float32)
    for p in range(members):
        states = out_states[p]
        for b in range(size):
            starts[b] = ends[b] = first[p, b] % capacity
            states[0, b] = links[starts[b], 0]
        for b in range(size):
            for a in range(agents):
                out[0, p, a, b] = out[2, p, a, b] = flags[starts[b], a] & ACTED
                out[1, p, a, b] = 0
                for k in range(action.shape[2]):
                    out_action[p, a, k, b] = action[starts[b], a, k]
        for step in range(n_step):
            for b in range(size):
                row = starts[b]  # the window's next transition, or -1 once it has ended
                if row < 0:
                    continue
                following = successor[row] if step < n_step - 1 else -1
                for a in range(agents):
                    scaled = (reward[row, a] - reward_scaling[0, a]) * reward_scaling[1, a]
                    out[1, p, a, b] += out[2, p, a, b] * scaled
                    out[2, p, a, b] = 0 if flags[row, a] & TERMINATED else out[2, p, a, b] * gamma[p]
                    out[3, p, a, b] = flags[row, a] & GOES_ON > 0
                    if flags[row, a] & TRUNCATED:
                        following = -1
                ends[b] = row
                starts[b] = following % capacity if following >= 0 else -1
        for b in range(size):
            states[0, b], states[1, b] = states[0, b] % capacity, links[ends[b], 1] % capacity
        for side in range(2):
            for b in range(size):
                for a in range(agents):
                    for k in range(mask.shape[2]):
                        out_mask[side, p, a, k, b] = mask[states[side, b], a, k]
            source = np.int64(obs.ctypes.data) // 4
            square = np.int64(block.ctypes.data) // 4
            target = np.int64(out_obs.ctypes.data) // 4 + (side * members + p) * length * size
            for b in range(0, size, LANES):
                for f in range(0, length, LANES):
                    for lane in range(min(LANES, size - b)):
                        values = load_first(source + states[side, b + lane] * length + f, length - f)
                        store(square + lane * LANES, values)
                    transpose_block(square + LANES * LANES, LANES, square, LANES, LANES)
                    for lane in range(min(LANES, length - f)):
                        values = load(square + (LANES + lane) * LANES)
                        store_first(target + (f + lane) * size + b, values, size - b)


@kernel
def gather(column: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    """column [capacity, A, n] of any type, at slots [N, B, frames], into out [N, A, frames x n, B]."""
    _, agents, length = column.shape
    count, size, frames = slots.shape
    floats = np.zeros((LANES + 1, STRETCH), np.float32)  # the last row holds a transposed square
    for piece in range(count * agents * frames):
        source = np.int64(floats.ctypes.data) // 4
        square = source + LANES * STRETCH
        n, agent, frame = piece // frames // agents, piece // frames % agents, piece % frames
        target = np.int64(out.ctypes.data) // 4 + piece * length * size
        for b in range(0, size, LANES):
            for first in range(0, length, STRETCH):
                for lane in range(min(LANES, size - b)):
                    row = column[slots[n, b + lane, frame], agent, first : first + STRETCH]
                    for f in range(len(row)):
                        floats[lane, f] = row[f]
                for f in range(first, min(first + STRETCH, length), LANES):
                    transpose_block(square, LANES, source + f - first, STRETCH, LANES)
                    for lane in range(min(LANES, length - f)):
                        store_first(target + (f + lane) * size + b, load(square + lane * LANES), size - b)
