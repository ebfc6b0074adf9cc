"""Time and peak memory of the centralised learners at 16, 160 and 1,600 agents, and on MAgent2's battle if
that is installed. Linux only.

Each run is a new process with the default learner for its size. Its replay is full by the end.
"""

import importlib.util
import multiprocessing
import re
import tempfile
from pathlib import Path
from typing import Any

from memory import estimated, status
from timing import Row

from covey.experiments import train
from covey.experiments.config.memory import PROGRAM_BYTES
from covey.experiments.config.reading import merge, parse_overrides

SIZES = [16, 160, 1600]
LEARNERS = [
    "algo=mappo",
    "algo=masac",
    "algo=maddpg",
    "algo=qmix",
    "algo=maac learner.neighbours=null",
    "algo=maac learner.neighbours=32",
    "algo=maac learner={neighbours: 8, position: [0, 1]}",
]
COMMON = {"workers": 0, "report": False, "eval": {"episodes": 1, "final_episodes": 1}}


def cases() -> dict[str, dict[str, Any]]:
    """Each runs for two `log.every` after its warm-up, and the second is timed."""
    found = {}
    for learner in LEARNERS:
        for agents in SIZES:
            span = 512 if agents < 100 else 128
            crowd = {"env": f"{Path(__file__).with_name('memory.py')}:Crowd", "env_args": {"agents": agents}}
            plan = {
                "steps": 3 * span,
                "log": {"every": span},
                "replay": {"start": span, "capacity": 3 * span},
            }
            found[f"`{learner}`, {agents:,} agents"] = crowd | plan | _parsed(learner)
    if importlib.util.find_spec("magent2"):
        plan = {"steps": 2560, "log": {"every": 512}}
        for learner in ("algo=mappo", "algo=maac"):
            found[f"`{learner}` on the battle"] = {"env": "magent2/battle_v4"} | plan | _parsed(learner)
    return {name: merge(COMMON, settings) for name, settings in found.items()}


def _parsed(words: str) -> dict[str, Any]:
    return parse_overrides(re.split(r" (?=[\w.]+=)", words))


def _run(settings: dict[str, Any]) -> tuple[float, int, int]:
    """Steps a CPU second between the last two timed rows, the peak memory, and its estimate."""
    rows: list[dict[str, Any]] = []
    more = {"steps": settings["steps"] + 8}  # so that the last timed row holds no evaluation
    with tempfile.TemporaryDirectory() as folder:
        train(**settings | more, out=Path(folder) / "run", quiet=True, on_log=rows.append)
    before, after = [row for row in rows if row["step"] <= settings["steps"]][-2:]
    rate = (after["step"] - before["step"]) / (after["cpu_seconds"] - before["cpu_seconds"])
    return rate, status("VmHWM"), PROGRAM_BYTES + estimated(settings)


def measure(only: str = "") -> list[Row]:
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, settings in cases().items():
            if re.search(only, name):
                rate, taken, said = pool.apply(_run, [settings])
                memory = f"{taken / 2**20:,.0f} MiB at the peak, {said / 2**20:,.0f} estimated"
                rows.append((name, f"{rate:,.0f} steps/s, {memory}"))
    return rows
