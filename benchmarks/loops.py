"""Whole training loops, beside the libraries that people choose for speed. All are CPU time on one core."""

from collections.abc import Iterator
from typing import Any

from timing import Row, Work, peer, seconds
from updates import SAC, in_ms, training, updates

from covey.experiments.training.run_state import RunState
from covey.marl.kernels.calling import computing, keep_freed_memory

SAC_STEPS = 200  # as in peers/rltools_peers.py and peers/sbx_peers.py
ROLLOUT = 128  # as in peers/jax_ippo.py


def measure() -> list[Row]:
    keep_freed_memory()
    with computing():
        return [*_sac(64), *_sac(256), _ippo(16), _ippo(128)]


def pendulum(width: int, members: int = 1) -> dict[str, Any]:
    return {
        "env": "Pendulum-v1",
        "num_envs": 1,
        "learner": SAC | {"hidden": width},
        "replay": {"start": 300, "n_step": 1},
        "population": {"size": members},
    }


def spread(copies: int) -> dict[str, Any]:
    learner = {"hidden": 64, "share_weights": True, "rollout": ROLLOUT, "epochs": 4, "layer_norm": False}
    learner["batch_size"] = copies * ROLLOUT // 4
    return {"env": "covey/simple_spread-v4", "algo": "ppo", "num_envs": copies, "learner": learner}


def steps(run: RunState, count: int) -> Work:
    """`count` steps of every copy, with the bookkeeping that a run does at each."""

    def work() -> None:
        for _ in range(count):
            chunk = run.loop.advance()
            run.controller.observe(chunk)
            if chunk.episodes is not None:
                run.recent_episodes.add(chunk.episodes)
            run.controller.bench_diverged()

    return work


def _sac(width: int) -> Iterator[Row]:
    with (
        training(**pendulum(width)) as run,
        training(**pendulum(width, members=5)) as five,
        peer("rltools", "sac", width) as rltools,
        peer("sbx", "sac", width) as sbx,
    ):
        works = [steps(run, SAC_STEPS), rltools, sbx]
        if width == 64:
            works += [updates(run, SAC_STEPS), updates(five, SAC_STEPS)]
        ours, in_cpp, in_jax, *alone = (time / SAC_STEPS for time in seconds(*works, rounds=9))
    work = f"A step of SAC on Pendulum with its update, width {width}"
    yield f"{work}, against rl-tools", f"{in_cpp / ours:.2f} times ({in_ms(ours)} against {in_ms(in_cpp)})"
    yield "The same against SBX", f"{in_jax / ours:.2f} times ({in_ms(in_jax)})"
    if alone:
        further = (alone[1] - alone[0]) / 4
        yield "A further member's update", f"{further / in_cpp:.2f} of rl-tools' step ({in_ms(further)})"


def _ippo(copies: int) -> Row:
    with training(**spread(copies)) as run, peer("jax", "ippo", copies) as in_jax:
        ours, theirs = (copies * ROLLOUT / time for time in seconds(steps(run, ROLLOUT), in_jax))
    measured = f"{ours / theirs:.2f} times ({ours:,.0f} against {theirs:,.0f} steps a second)"
    return f"IPPO on spread with {copies} copies, against JaxMARL", measured
