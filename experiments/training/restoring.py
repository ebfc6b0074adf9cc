"""Puts a run back where its latest checkpoint left it, once its config is known to fit."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...envs.errors import InputError
from ...marl.settings import Mark
from ..config.reading import Settings, flatten
from ..config.schema import Config
from ..storage.checkpoints import Checkpoints
from ..storage.logs import read_rows
from ..storage.run_folder import RunFolder
from ..storage.sources import SOURCE, Code
from .forking import Fork, take_over
from .metrics import Row
from .opponents import read_opponents
from .run_state import RunState
from .runner import Snapshot
from .warm_start import warm_start

log = logging.getLogger("covey")


class Restored(NamedTuple):
    """The defaults are those of a run that begins."""

    log_position: dict[str, int] | None = None
    events: tuple[Row, ...] = ()  # of the ways in which the run will differ from an unbroken one


def check_resumable(settings: Settings, run: str | Path) -> None:
    """Refuses changes to keys that are not marked as open to them."""
    resumable = Config.marked(Mark.RESUMABLE)
    allowed = tuple(f"{key}." for key in resumable + Config.marked(Mark.FREE))
    if fixed := [key for key, _ in flatten(settings) if not f"{key}.".startswith(allowed)]:
        raise InputError(
            f"{fixed[0]}: cannot change when a run is resumed; only {', '.join(resumable)} can. "
            f"To go on with other settings, give `covey fork {run}`, or for its weights alone init_from={run}"
        )


def why_finished(folder: RunFolder, stored: Config, config: Config, given: set[str]) -> str | None:
    """What to tell a user whose `resume` has nothing to train. `given` are the keys that it changes."""
    result = folder.result
    if result is None or config.stop_at_return != stored.stop_at_return:
        return None
    ending = {event["event"]: event for event in read_rows(folder.absolute / "events.jsonl")}
    if "target_reached" in ending and ending["target_reached"]["target"] == config.stop_at_return:
        return (
            f"{folder.path} is finished, as it has reached stop_at_return={config.stop_at_return}; "
            "to train it further, give another, or stop_at_return=null"
        )
    if "stopped" in ending and not given & {"steps", "callbacks"}:
        return (
            f"{folder.path} is finished, as {ending['stopped']['callback']} stopped it; "
            f"to train it further, give other callbacks, or steps=N above {result['steps']}"
        )
    if config.steps <= result["steps"] and config.steps in (stored.steps, result["steps"]):
        return f"{folder.path} is finished; to train it further, give steps=N above {result['steps']}"
    return None


def restore(state: RunState, checkpoints: Checkpoints, stored: Config) -> Restored:
    """`stored` is the config in the run's folder, and `state.config` is that with the user's changes."""
    config = state.config
    run = checkpoints.path.parent
    if not checkpoints.exists("latest"):
        rows = read_rows(run / "metrics.jsonl")
        fork = take_over(state, config.fork_from) if config.fork_from else None
        if fork and not (rows and rows[-1]["step"] > state.loop.steps):
            return adopt(fork, state, run)
        if checkpoints.exists("best") or rows:  # starting over would erase them
            raise InputError(
                f"{run}: its checkpoints/latest is gone, so it cannot go on; restore that from a copy, "
                f"or repeat the run with `covey train {run / 'config.yaml'} out=NEW`"
            )
        begin(state)
        return Restored()
    check = partial(_check_fit, state, stored, run)
    saved: Snapshot = checkpoints.load("latest", state.tables, check)
    same_episodes = state.load_state_dict(saved["training"])
    step = state.loop.steps
    events = []
    for key, then in saved["training"].get("code", {}).items():
        now = state.code.get(key)
        if now and (change := _change(then, now)):
            log.warning(
                f"{key}: {change} since the checkpoint, so from step {step:,} on the run is another "
                f"experiment; {run / SOURCE} keeps each version of your own files"
            )
            versions = {"from": then["version"], "to": now["version"]}
            events.append({"event": "code_changed", "step": step, "key": key, "change": change, **versions})
    if not same_episodes:
        events.append(_restarted(state))
    return Restored(saved["logs"], tuple(events))


def begin(state: RunState, scripts: Mapping[str, Any] | None = None) -> None:
    """Gives a run at step 0 what it takes from others. `scripts` are opponents that have no name."""
    state.game.set_opponents(read_opponents(state.config, state.population.spec, scripts or {}))
    if state.config.init_from:
        warm_start(state, state.config.init_from)
    state.meet_teachers()


def adopt(fork: Fork, state: RunState, run: Path) -> Restored:
    """Gives the folder `run` the files of the parent that `state` has been taken from."""
    fork.copy_logs(run)
    if state.evaluator.best:
        Checkpoints(run).save("best", {"policies": state.evaluator.best})
    return Restored(
        fork.log_position, fork.events if fork.same_episodes else (*fork.events, _restarted(state))
    )


def _restarted(state: RunState) -> Row:
    log.warning(
        f"{state.config.env} did not repeat its episodes from their seeds and actions, so the run goes on "
        "from new episodes and will differ from an unbroken one; `covey check` says why"
    )
    return {"event": "episodes_restarted", "step": state.loop.steps}


def _change(then: Code, now: Code) -> str | None:
    """A file may move or be renamed. Of a function without a name nothing is known."""
    if "<" in (then["name"][0], now["name"][0]):
        return None
    old, new = then["name"], now["name"]
    if old != new:
        return f"{old} has become {new}"
    if then["version"] == now["version"]:
        return None
    files = sorted({file for file, _ in then["files"].items() ^ now["files"].items()})
    return f"the code of {new} has changed in {', '.join(files)}"


def _check_fit(state: RunState, stored: Config, run: Path, saved: Snapshot) -> None:
    config = state.config
    for key, now in state.fixed_settings().items():
        then = saved["training"]["fixed"].get(key, now)
        if then != now:
            raise InputError(
                f"{key}: {run / 'config.yaml'} has {now}, but the run was trained with {then}; change it "
                f"back, or go on from its weights with other settings by training with init_from={run}"
            )
    if saved["policies"]["spec"] != state.population.spec.to_json():
        raise InputError(f"env: {config.env} now has other agents or spaces than the run was trained on")
    done = saved["policies"]["step"]
    if config.steps <= done and config.steps != stored.steps:
        raise InputError(f"steps: {config.steps} is the new total, but the run is at step {done}; give more")
