"""`covey check`: play an environment at random and say what a trainer would meet in it."""

import pickle
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..errors import InputError, RunError
from ..external.adapters import Adapter, ParallelAdapter
from ..external.copies import Copies
from ..external.frames import clipped_to
from ..external.vec_env import ExternalVec
from ..make import make_vec
from ..spaces.actions import LEARNED_JOINTLY
from ..spaces.spec import Roles, Spec
from ..vector.vec_env import VecEnv
from ..vector.wrappers import whole_number
from .inspector import Inspector
from .play import Play, checksum_of, play_at_random
from .rewards import reward_findings
from .sides import find_sides
from .spaces import action_form, loose_bounds, picture_sizes
from .trial import Trial, try_out

APIS = {
    "single": "Gymnasium",
    "tuple": "Gymnasium, a team in Tuples",
    "parallel": "Gymnasium, a team in Dicts",
}


@dataclass
class Findings:
    """`facts` are by topic, `notes` are advice, and `breaches` are where the environment breaks its API."""

    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        return [
            *(f"{topic}: {fact}" for topic, fact in self.facts.items()),
            *(f"note: {note}" for note in self.notes),
            *([f"breach: {breach}" for breach in self.breaches] or ["no breach of the API was found"]),
        ]


def check(
    env: str | Callable[..., Any],
    *,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Mapping[str, Any] | None = None,
    roles: Roles | None = None,
    episodes: int = 5,
    seed: int = 0,
) -> Findings:
    """Raises `InputError` for an environment that cannot be built or trained on. Faults are breaches."""
    episodes = whole_number("episodes", episodes, 1)
    if isinstance(wrappers, Mapping | None):  # as a new run has it
        wrappers = {"joint_actions": LEARNED_JOINTLY, **(wrappers or {})}
    build = partial(make_vec, env, 1, seed, env_args=env_args, wrappers=wrappers, roles=roles, state=True)
    findings = Findings()
    play = Play()
    with build() as envs:
        findings.facts.update(_team(envs))
        with suppress(InputError):  # an API of another form is a breach, which the play finds too
            findings.notes += _notes(try_out(envs))
    inspector = None
    try:
        # One copy is open at a time, as a simulator may allow no more.
        with build() as envs:
            inspector = _inspect(envs)
            before = _global_generators()
            play_at_random(envs, play, episodes, np.random.default_rng(seed))
        used = [name for name, state in _global_generators().items() if before.get(name, state) != state]
        findings.facts.update(_episodes(envs.spec, play))
        facts, notes = reward_findings(envs.spec, play)
        findings.facts.update(facts)
        findings.notes += notes
        findings.facts.update(_repeats(build, play, used))
        with build() as envs:
            if sides := find_sides(envs):
                findings.facts["sides"] = (
                    f"{' against '.join(map('+'.join, sides))}; their rewards oppose each other, so a run "
                    "reports each side by itself"
                )
                findings.facts.pop("return of random play", None)  # the mean over all sides
        findings.notes += _advice(play) + loose_bounds(envs.spec, play)
    except RunError as error:
        findings.breaches.append(str(error))
    if inspector:
        findings.breaches += inspector.found_breaches()
        findings.notes += inspector.notes.values()
    return findings


def _notes(trial: Trial) -> list[str]:
    notes = list(trial.warnings)
    if trial.clash:
        notes.append(f"{trial.clash}; with workers=auto, a run gives each copy its own process")
    return notes


def _adapter(envs: VecEnv) -> Adapter | None:
    group = envs.apply(lambda group: group) if isinstance(envs, ExternalVec) else None
    return group.adapters[0] if isinstance(group, Copies) else None


def _inspect(envs: VecEnv) -> Inspector | None:
    if not envs.spec.turns and (adapter := _adapter(envs)):
        adapter.env = Inspector(adapter)
        return adapter.env
    return None


def _team(envs: VecEnv) -> dict[str, str]:
    spec = envs.spec
    api = "built-in simulator" if envs.compiled else APIS[spec.api]
    adapter = _adapter(envs)
    if isinstance(adapter, ParallelAdapter):
        api = "PettingZoo parallel"
    if spec.turns:
        api = "PettingZoo AEC, turn-based"
    if envs.batched:
        api += ", batched"
    facts = {"api": api, "agents": str(spec.num_agents)}
    for role, members in spec.roles.items():
        agent = spec.agents[members[0]]
        facts[f"role {role}"] = (
            f"{_names(spec, set(members))}; observation {_brief(agent.observation_space)}, "
            f"{agent.obs_size} numbers; action {_brief(agent.action_space)}, {action_form(agent)}"
        )
    if adapter and clipped_to(adapter.env):
        facts["action bounds"] = "those inside the ClipAction wrapper"
    if spec.pictures:
        facts["images"] = picture_sizes(spec)
    if spec.state_size:
        facts["global state"] = f"{spec.state_size} numbers"
    return facts


def _episodes(spec: Spec, play: Play) -> dict[str, str]:
    leavers = play.leavers - play.returners
    deaths = f"{_names(spec, leavers)} left before the end" if leavers else "none before the end"
    facts = {
        "observations": f"from {play.lowest:.4g} to {play.highest:.4g}",
        "action masks": f"forbid some actions of {_names(spec, play.masked)}" if play.masked else "none seen",
        "deaths": deaths,
        "late joiners": _names(spec, play.joiners) or "none",
        "episodes": f"none ended within {play.given_up_after:,} steps",
    }
    if spec.mask_method:
        facts["action masks"] += "; action_masks() is read, so a loaded policy needs its result too"
    if spec.turns:
        del facts["late joiners"]
        facts["turns"] = "a step is one move, and a move earns all that its agent is paid until its next"
    elif play.returners:
        facts["pauses"] = f"{_names(spec, play.returners)} left and came back, and no future is lost by it"
    if play.paid_absent and not spec.turns:
        facts["paid while absent"] = f"{_names(spec, play.paid_absent)}; it is credited to the last action"
    if play.lengths:
        shortest, longest = min(play.lengths), max(play.lengths)
        steps = str(shortest) if shortest == longest else f"{shortest} to {longest}"
        endings = " and ".join(f"{count} by {way}" for way, count in Counter(play.endings).items())
        facts["episodes"] = f"{len(play.lengths)} of {steps} steps; ended {endings}"
        facts["return of random play"] = f"{np.mean(play.returns):.4g}"
    return facts


def _repeats(build: Callable[[], VecEnv], play: Play, global_generators: list[str]) -> dict[str, str]:
    """Plays the same actions in a new copy, without the inspector's cost, and resumes in another."""
    with build() as envs:
        step = envs.reset()
        seconds = 0.0
        steps = 0
        same = checksum_of(step) == play.checksums[0]
        for actions, checksum in zip(play.actions, play.checksums[1:], strict=True):
            if not same:  # the old actions may be illegal by now
                actions = envs.spec.random_actions(step.mask, np.random.default_rng(steps))
            start = time.perf_counter()
            step = envs.step(actions)
            seconds += time.perf_counter() - start
            steps += 1
            same = same and checksum_of(step) == checksum
            if not same and seconds > 1:
                break
    with build() as envs:
        resumes = play.snapshot is not None and envs.load_state_dict(play.snapshot)
    facts = {
        "speed": f"{steps / seconds:,.0f} steps a second, one copy",
        "seed": "repeats" if same else "does not repeat; draw all chance from the seed that `reset` is given",
        "resume": "exact, in mid-episode too" if same and resumes else "will go on from new episodes",
    }
    if same and not resumes:
        facts["resume"] += ", since an episode depends on those before it and not on its seed alone"
    if global_generators:
        facts["resume"] = "not exact"
        facts["global generator"] = (
            f"it draws from {' and '.join(global_generators)}, which all copies in a process share, so runs "
            "will not repeat; use a generator of its own, seeded in `reset`"
        )
    return facts


def _advice(play: Play) -> list[str]:
    if play.given_up_after:
        return [
            f"an episode was still going after {play.given_up_after:,} steps; if the environment has no time "
            "limit, set wrappers.time_limit"
        ]
    longest = max(play.lengths)
    at_longest = [way for way, n in zip(play.endings, play.lengths, strict=True) if n == longest]
    if longest >= 10 and at_longest.count("termination") >= max(2, len(play.lengths) / 2):
        return [
            f"episodes terminate at step {longest} and never later; if that is a time limit, set "
            f"wrappers.termination_is_time_limit={longest}"
        ]
    return []


def _global_generators() -> dict[str, bytes]:
    states = {"numpy.random": np.random.get_state(), "Python's random": random.getstate()}
    if torch := sys.modules.get("torch"):
        states["torch's generator"] = torch.get_rng_state().tolist()
    return {name: pickle.dumps(state) for name, state in states.items()}


def _names(spec: Spec, indices: set[int]) -> str:
    names = [spec.agents[index].name for index in sorted(indices)]
    return ", ".join(names if len(names) <= 6 else [*names[:2], "...", names[-1]])


def _brief(space: object) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-35:]}"
