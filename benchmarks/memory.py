"""The memory estimate against the peak of real runs, for every family. Linux only.

Each run is a fork of this process, so its peak is measured beyond the imports and kernels.
"""

import multiprocessing
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from timing import Row

from covey.experiments import train
from covey.experiments.config.memory import estimate
from covey.experiments.config.reading import merge, parse_overrides
from covey.experiments.config.resolving import open_envs, resolve
from covey.experiments.config.schema import make_config

FACTOR = 1.5
# Each is large in one way, so that no part of the estimate hides behind another.
CASES = [
    "algo=sac env_args.agents=300",
    "algo=sac env_args={agents: 1, box: true} learner.hidden=1400",
    "algo=sac env_args={agents: 1, size: 2000} replay.capacity=40_000 replay.start=40_000 num_envs=500",
    "algo=masac env_args.agents=500 learner={hidden: 8, batch_size: 64}",
    "algo=masac env_args={agents: 120, box: true} learner.hidden=8",
    "algo=masac env_args.agents=40 learner.share_weights=false",
    "algo=maac env_args.agents=200",
    "algo=maddpg env_args={agents: 150, box: true} learner.hidden=8",
    "algo=td3 env_args={agents: 200, box: true}",
    "algo=sac env_args.agents=60 population.size=4 population.transfer={every: 8, epochs: 1, batches: 2}",
    "algo=dqn env_args.agents=400",
    "algo=c51 env_args.agents=60 learner.atoms=101",
    "algo=rainbow env_args.agents=150",
    "algo=iqn env_args.agents=150",
    "algo=r2d2 env_args.agents=60",
    "algo=qmix env_args.agents=300",
    "algo=ppo env_args.agents=300 learner.rollout=16",
    "algo=mappo env_args.agents=300 learner={rollout: 16, hidden: 16}",
    "algo=mappo env_args.agents=60 learner={rollout: 16, share_weights: false}",
    "algo=dqn env_args={agents: 1, image: true} learner.batch_size=512",
    "algo=sac env_args={agents: 1, image: true} learner.batch_size=128",
    "algo=ppo env_args={agents: 1, image: true} learner.rollout=128",
    "algo=dqn env_args={agents: 1, size: 20_000} eval={copies: 500, episodes: 500}",
]


class Crowd(ParallelEnv):
    """Any number of agents in a world that costs nothing."""

    metadata = {"name": "crowd"}

    def __init__(self, agents: int = 2, size: int = 32, box: bool = False, image: bool = False) -> None:
        self.possible_agents = [f"agent_{index}" for index in range(agents)]
        self.seen = Box(0, 255, (84, 84, 4), np.uint8) if image else Box(-1, 1, (size,))
        self.done = Box(-1, 1, (2,)) if box else Discrete(5)
        self.view = np.ones(self.seen.shape, self.seen.dtype)

    def observation_space(self, agent: str) -> Box:
        return self.seen

    def action_space(self, agent: str) -> Box | Discrete:
        return self.done

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        self.agents = list(self.possible_agents)
        self.steps = 0
        return self._each(self.view), self._each({})

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        self.steps += 1
        over = self.steps == 4
        if over:
            self.agents = []
        return tuple(map(self._each, (self.view, float(over), False, over, {})))

    def _each(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)


def brief(case: str) -> dict[str, Any]:
    """The case's settings, for a run of a few updates that fills its replay if it gives a capacity."""
    given = parse_overrides(re.split(r" (?=[\w.]+=)", case))
    common = {"env": f"{__file__}:Crowd", "workers": 0, "num_envs": 8, "report": False}
    common["eval"] = {"episodes": 2, "final_episodes": 2}
    if rollout := given.get("learner", {}).get("rollout"):
        common |= {"steps": 16 * rollout, "learner": {"epochs": 1}}
        return merge(common | {"replay": {"start": 0, "capacity": 17 * rollout}}, given)
    settings = merge(common | {"replay": {"start": 48, "capacity": 400}}, given)
    copies = settings["num_envs"]
    more = {"steps": settings["replay"]["start"] + 3 * copies, "learner": {"updates_per_step": 1 / copies}}
    return merge(settings, more)


def estimated(settings: dict[str, Any]) -> int:
    config = resolve(make_config(None, settings))
    with open_envs(config, None, 1, 0) as envs:
        return sum(estimate(config, envs.spec, config.population.learners(config.learner)).values())


def peak(settings: dict[str, Any]) -> int:
    """How far a run raises the resident memory of its process, in bytes."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    with tempfile.TemporaryDirectory() as folder:
        train(**settings, out=Path(folder) / "run", quiet=True)
    return status("VmHWM") - before


def status(name: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])


def _warm_peak(case: str) -> int:
    """After a tiny run of the same kind, which brings torch's code and the kernels into memory."""
    settings = brief(case)
    tiny = {"env_args": {"agents": 2, "size": 4}, "learner": {"hidden": 8, "batch_size": 4}}
    tiny |= {
        "num_envs": 2,
        "steps": 16,
        "replay": {"start": 8, "capacity": 400},
        "eval": {"copies": 1, "episodes": 1},
    }
    if "rollout" in settings["learner"]:
        tiny["learner"]["rollout"] = 2
    peak(merge(settings, tiny))
    return peak(settings)


def measure(cases: list[str] = CASES) -> list[Row]:
    rows = []
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for case in cases:
            said = pool.apply(estimated, [brief(case)])
            taken = pool.apply(_warm_peak, [case])
            verdict = "" if 1 / FACTOR <= said / taken <= FACTOR else ", too far apart"
            measured = f"{said / 2**20:.0f} MiB estimated, {taken / 2**20:.0f} taken{verdict}"
            rows.append((f"Memory of `{case}`", measured))
    return rows
