"""A quiz for any number of agents."""

from gymnasium import spaces
from probes import CUES, Quiz, Role, one_hot

# It answers differently, and sees its cue far from 0, so it needs the weights and the scaling of its role.
GUIDE = Role(
    answer=lambda cue: (cue + 1) % CUES,
    observation_space=spaces.Box(0, 60, (CUES,)),
    show=lambda cue: 50 + one_hot(cue),
)


def team_of(size: int = 3, guides: int = 0) -> Quiz:
    return Quiz({f"guide_{i}": GUIDE for i in range(guides)} | {f"a_{i}": Role() for i in range(size)})
