"""rl-tools, the C++ library, through its Python interface and with MKL as it recommends."""

from collections.abc import Callable

import gymnasium
from serving import serve

BATCH = 256


def sac(width: int) -> Callable[[], object]:
    """200 steps of SAC's whole loop on Pendulum-v1, with one update each."""
    from rltools import SAC

    module = SAC(
        lambda: gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1),
        interface_name=f"width{width}",
        enable_evaluation=False,
        STEP_LIMIT=100_000,
        ACTOR_BATCH_SIZE=BATCH,
        CRITIC_BATCH_SIZE=BATCH,
        ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width,
    )
    state = module.State(0)
    for _ in range(BATCH):  # the warm-up
        state.step()
    return lambda: [state.step() for _ in range(200)]


if __name__ == "__main__":
    serve({"sac": sac})
