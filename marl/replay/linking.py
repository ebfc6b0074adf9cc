"""A step's transitions enter the replay's rows. It is compiled, as it runs between any two steps."""

import numpy as np

from ...envs.compiling import compile_cached
from ..kernels.windows import ACTED, GOES_ON, TERMINATED, TRUNCATED
from .absences import PAUSED
from .windows import MEMBER, NEXT_STATE, PREVIOUS, STATE


@compile_cached
def write_transitions(
    links: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    flags: np.ndarray,
    successor: np.ndarray,
    first_row: int,
    first_state: int,
    current: np.ndarray,
    previous: np.ndarray,
    member: np.ndarray,
    acted: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    alive: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    paused: np.ndarray,
    done: np.ndarray,
) -> None:
    """One for each copy, numbered from `first_row`. Each copy's `current` state and `previous` row move on.

    From `first_state` on will come the final states of episodes that ended, then each copy's present one.
    """
    capacity = len(links)
    copies, agents, slots = action.shape
    final = present = first_state
    for copy in range(copies):
        present += done[copy]
    for copy in range(copies):
        row = first_row + copy
        at = row % capacity
        links[at, STATE] = current[copy]
        links[at, NEXT_STATE] = final if done[copy] else present + copy
        links[at, PREVIOUS] = previous[copy]
        links[at, MEMBER] = member[copy]
        successor[at] = -1
        if previous[copy] >= max(0, first_row + copies - capacity):
            successor[previous[copy] % capacity] = row
        for agent in range(agents):
            goes_on = truncated[copy, agent] | (alive[copy, agent] & ~done[copy])
            flags[at, agent] = (
                acted[copy, agent] * ACTED
                + terminated[copy, agent] * TERMINATED
                + truncated[copy, agent] * TRUNCATED
                + goes_on * GOES_ON
                + (paused[copy, agent] if len(paused) else False) * PAUSED
            )
            rewards[at, agent] = reward[copy, agent]
            for slot in range(slots):
                actions[at, agent, slot] = action[copy, agent, slot]
        final += done[copy]
        current[copy] = present + copy
        previous[copy] = -1 if done[copy] else row
