"""SBX, which is Stable-Baselines3 in JAX."""

from collections.abc import Callable

from serving import serve

BATCH = 256


def sac(width: int) -> Callable[[], object]:
    """200 steps of SAC's whole loop on Pendulum-v1, with one update each."""
    from sbx import SAC

    model = SAC("MlpPolicy", "Pendulum-v1", batch_size=BATCH, policy_kwargs={"net_arch": [width] * 2}, seed=0)
    model.learn(300)
    return lambda: model.learn(200, reset_num_timesteps=False)


if __name__ == "__main__":
    serve({"sac": sac})
