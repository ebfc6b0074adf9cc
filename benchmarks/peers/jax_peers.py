"""JaxMARL and Jumanji.

For a simulator, a unit of work is `STEPS` random steps of all copies, as one compiled `lax.scan`.
"""

import time
from collections.abc import Callable
from typing import Any

from serving import serve

STEPS = 500  # as in ../twins.py


def _scanned(step: Callable, state: Any, actions: Any) -> Callable[[], object]:
    import jax

    @jax.jit
    def play(state: Any) -> Any:
        # What a step gives is carried, so that XLA can neither skip it nor has to store all of them.
        first = step(state, jax.tree.map(lambda all_steps: all_steps[0], actions))
        later = jax.tree.map(lambda all_steps: all_steps[1:], actions)
        return jax.lax.scan(lambda last, action: (step(last[0], action), None), first, later)[0]

    def work() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(play(state))

    return work


def spread(copies: int) -> Callable[[], object]:
    import jax
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3")
    keys = jax.random.split(jax.random.PRNGKey(0), (STEPS, copies))
    choices = jax.random.randint(keys[0, 0], (3, STEPS, copies), 0, 5)

    def step(state: Any, given: Any) -> Any:
        obs, state, reward, done, _ = jax.vmap(env.step)(given[0], state, given[1])
        return state, (obs, reward, done)

    return _scanned(
        step, jax.vmap(env.reset)(keys[0])[1], (keys, dict(zip(env.agents, choices, strict=True)))
    )


def _jumanji(env: Any, copies: int, choices: int) -> Callable[[], object]:
    """Jumanji has two ways to reset copies as they finish, and neither is always the faster."""
    import jax
    from jumanji.wrappers import AutoResetWrapper, VmapAutoResetWrapper, VmapWrapper

    keys = jax.random.split(jax.random.PRNGKey(0), copies)
    actions = jax.random.randint(keys[0], (STEPS, copies, 2), 0, choices)

    def duration(work: Callable[[], object]) -> float:
        work()
        start = time.process_time()
        work()
        return time.process_time() - start

    ways = [VmapWrapper(AutoResetWrapper(env)), VmapAutoResetWrapper(env)]
    return min((_scanned(way.step, way.reset(keys)[0], actions) for way in ways), key=duration)


def foraging(copies: int) -> Callable[[], object]:
    from jumanji.environments.routing.lbf.env import LevelBasedForaging
    from jumanji.environments.routing.lbf.generator import RandomGenerator

    task = RandomGenerator(grid_size=8, num_agents=2, num_food=2, fov=8, force_coop=True)
    return _jumanji(LevelBasedForaging(task, time_limit=50), copies, 6)


def warehouse(copies: int) -> Callable[[], object]:
    from jumanji.environments.routing.robot_warehouse.env import RobotWarehouse
    from jumanji.environments.routing.robot_warehouse.generator import RandomGenerator

    task = RandomGenerator(
        shelf_rows=1, shelf_columns=3, column_height=8, num_agents=2, sensor_range=1, request_queue_size=2
    )
    return _jumanji(RobotWarehouse(task, time_limit=500), copies, 5)


def ippo(copies: int) -> Callable[[], object]:
    import jax_ippo

    return jax_ippo.ippo(copies)


if __name__ == "__main__":
    serve({"spread": spread, "foraging": foraging, "warehouse": warehouse, "ippo": ippo})
