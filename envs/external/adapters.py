"""PettingZoo and Gymnasium environments behind one interface, with a value for each agent."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..errors import InputError
from ..spaces.codec import TeamCodec
from ..spaces.spec import Spec
from ..vector.wrappers import Wrappers
from .frames import clipped_to, stacked_frames
from .global_state import GlobalState, useful_state
from .masks import mask_method
from .teams import MAY_BE_ONE_AGENT, has_unlike_parts, read_spec, refuse_old_gym

RESET_FORM = "reset must return (observation, info)"
STEP_FORM = "step must return (observation, reward, terminated, truncated, info)"
EVERYONE = "__all__"  # RLlib's key for a flag that ends the whole episode


class OldApi(InputError):
    """`reset` or `step` is not of Gymnasium's form."""


class Scene(NamedTuple):
    """What each agent is shown, as the environment gave it."""

    observations: Sequence[Any]
    infos: Sequence[Any]
    present: Sequence[bool]  # whether the agent is in the game


class Outcome(NamedTuple):
    """What a step brought each agent. A flag is None where the environment said nothing."""

    scene: Scene
    rewards: Sequence[Any]
    terminated: Sequence[Any]
    truncated: Sequence[Any]
    info: Any  # the whole step's


class Adapter:
    """One Gymnasium agent. Its subclasses are the ways in which an environment can hold a team."""

    state: GlobalState | None = None

    def __init__(self, env: Any, spec: Spec, wrappers: Wrappers) -> None:
        self.env = env
        self.wrappers = wrappers
        self.codec = TeamCodec(spec.with_joint_actions(wrappers.joint_actions))
        self.masks = mask_method(env, self.codec, wrappers.action_masks)
        self.spec = replace(self.codec.spec, mask_method=self.masks is not None)
        self.in_doubt = wrappers.team is None and has_unlike_parts(spec)
        self.warnings = self.codec.warnings  # about how the environment is read

    def reset(self, seed: int) -> Scene:
        scene = self._begin(*reset(self.env, seed, self.wrappers.reset_options))
        return scene._replace(infos=self.masks.added_to(scene.infos, scene.present)) if self.masks else scene

    def step(self, actions: Any) -> Outcome:
        outcome = self._outcome(*returned_parts(self.env.step(actions), 5, STEP_FORM))
        if not self.masks:
            return outcome
        # A truncated agent's last mask limits the value of its future. A terminated one may have none.
        scene = outcome.scene
        each = zip(scene.present, outcome.terminated, outcome.truncated, strict=True)
        wanted = [bool(here or truncated) and not terminated for here, terminated, truncated in each]
        return outcome._replace(scene=scene._replace(infos=self.masks.added_to(scene.infos, wanted)))

    def _begin(self, observations: Any, infos: Any) -> Scene:
        return Scene(
            self.codec.split(observations), self.codec.split_infos(infos), [True] * len(self.codec.ids)
        )

    def _outcome(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        return Outcome(Scene((observation,), (info,), (True,)), (reward,), (terminated,), (truncated,), info)

    def _shared(self, value: Any, what: str) -> list[Any]:
        """One value for the whole team."""
        count = self.spec.num_agents
        if what == "reward" and self.in_doubt:
            self.warnings.add(MAY_BE_ONE_AGENT.format(count=count))
        return [value] * count


class TupleAdapter(Adapter):
    """A Gymnasium team in Tuples or lists."""

    def _begin(self, observations: Any, infos: Any) -> Scene:
        scene = super()._begin(observations, infos)
        self.present = scene.present
        return scene

    def _outcome(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        terminated = self._each(terminated, "terminated")
        truncated = self._each(truncated, "truncated")
        self.present = [here and not (terminated[n] or truncated[n]) for n, here in enumerate(self.present)]
        scene = Scene(self.codec.split(observation), self.codec.split_infos(info), self.present)
        return Outcome(scene, self._each(reward, "reward"), terminated, truncated, info)

    def _each(self, value: Any, what: str) -> Sequence[Any]:
        """A value for each agent, from as many or from one that they share."""
        count = len(self.present)
        if isinstance(value, np.ndarray):
            value = value.ravel().tolist()
        if not isinstance(value, list | tuple):
            return self._shared(value, what)
        if len(value) not in (1, count):
            raise InputError(f"{what} has {len(value)} entries; give one, or one for each of {count} agents")
        return value if len(value) == count else self._shared(value[0], what)


class KeyedAdapter(Adapter):
    """What the teams in dicts by agent have in common."""

    def __init__(self, env: Any, spec: Spec, wrappers: Wrappers, ids: Sequence[Any]) -> None:
        super().__init__(env, spec, wrappers)
        self.ids = self.codec.ids = list(ids)
        self.known = frozenset(ids)

    def _each(self, values: Any, what: str, default: Any = None) -> list[Any]:
        if type(values) is not dict and not isinstance(values, Mapping):
            raise InputError(f"{what} must be a dict by agent, not {values!r:.80}")
        if self.known.isdisjoint(values) and values.keys() - {EVERYONE}:
            raise InputError(f"{what} has the keys {list(values)}, but the agents are {self.ids}")
        return [values.get(id, default) for id in self.ids]

    def _flags(self, terminations: Any, truncations: Any) -> tuple[list[Any], list[Any]]:
        """`EVERYONE` ends the agents that have no flag of their own."""
        terminated = self._each(terminations, "terminations")
        truncated = self._each(truncations, "truncations")
        for given, flags in ((terminations, terminated), (truncations, truncated)):
            if self.wrappers.follow_absent and isinstance(given, Mapping) and given.get(EVERYONE):
                flags[:] = [own or not (terminated[n] or truncated[n]) for n, own in enumerate(flags)]
        return terminated, truncated


class DictAdapter(KeyedAdapter):
    """A Gymnasium team in Dicts, as in RLlib: an agent acts when it is given an observation."""

    def _begin(self, observations: Any, infos: Any) -> Scene:
        self.finished = [False] * len(self.ids)
        return self._scene(observations, infos)

    def _outcome(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        terminated, truncated = self._flags(terminated, truncated)
        self.finished = [any(flags) for flags in zip(self.finished, terminated, truncated, strict=True)]
        terminated = [bool(flag) for flag in terminated]  # silence is only a pause here
        rewards = self._each(reward, "reward", 0)
        return Outcome(self._scene(observation, info), rewards, terminated, truncated, info)

    def _scene(self, observations: Any, infos: Any) -> Scene:
        each = self.codec.split(observations)
        present = [seen is not None and not gone for seen, gone in zip(each, self.finished, strict=True)]
        return Scene(each, self.codec.split_infos(infos), present)

    def _each(self, values: Any, what: str, default: Any = None) -> list[Any]:
        if isinstance(values, Mapping):
            return super()._each(values, what, default)
        return self._shared(values, what)


class ParallelAdapter(KeyedAdapter):
    """A PettingZoo parallel environment. With `state`, its global state is read too, if it has one."""

    def __init__(self, env: Any, wrappers: Wrappers, state: bool = False) -> None:
        ids = getattr(env, "possible_agents", None)
        if ids is None:
            reset(env, 0, wrappers.reset_options)
            ids = getattr(env, "agents", [])
        agents = {id: (env.observation_space(id), env.action_space(id)) for id in ids}
        refuse_old_gym(*(space for both in agents.values() for space in both))
        super().__init__(env, Spec.of(agents), wrappers, list(agents))
        if state:
            self.state, size = useful_state(env, self.codec, lambda: reset(env, 0, wrappers.reset_options))
            self.spec = replace(self.spec, state_size=size)

    def _begin(self, observations: Any, infos: Any) -> Scene:
        agents = set(self.env.agents)
        if not agents <= self.known:
            raise InputError(
                f"agent {min(map(str, agents - self.known))} appeared, but is not in `possible_agents`; "
                "list there every agent that can ever appear"
            )
        present = [id in agents for id in self.ids]
        return Scene(self.codec.split(observations), self.codec.split_infos(infos), present)

    def _outcome(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        scene = self._begin(observation, info)
        return Outcome(scene, self._each(reward, "rewards", 0), *self._flags(terminated, truncated), info)


def adapt(env: Any, wrappers: Wrappers, state: bool = False) -> Adapter:
    """The adapter for whatever a factory returned, unless its agents take turns."""
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError(
            "it is a vector environment; give its factory an argument `num_envs`, which covey fills in "
            "from the setting of that name and not from env_args"
        )
    if hasattr(env, "agent_iter") and not isinstance(env, gym.Env):
        from pettingzoo.utils.conversions import aec_to_parallel

        env = aec_to_parallel(env)
    # RLlib's teams may have their spaces only under the plural names.
    observes = _either(env, "observation_space", "observation_spaces")
    acts = _either(env, "action_space", "action_spaces")
    if observes is None or acts is None or not (hasattr(env, "reset") and hasattr(env, "step")):
        raise InputError(
            f"it gave {env!r:.80}; return a Gymnasium Env or a PettingZoo ParallelEnv, with its spaces"
        )
    if callable(acts):
        if wrappers.team is False:
            raise InputError("wrappers.team: false needs a Gymnasium environment; leave it out")
        return ParallelAdapter(env, wrappers, state)
    spec = replace(read_spec(observes, clipped_to(env) or acts, wrappers.team), frames=stacked_frames(env))
    if spec.api == "parallel":
        return DictAdapter(env, spec, wrappers, list(acts.keys()))
    return (TupleAdapter if spec.api == "tuple" else Adapter)(env, spec, wrappers)


def reset(env: Any, seed: int | None, options: Mapping[str, Any] | None) -> tuple[Any, Any]:
    """The observation and info. An environment gets its own copy of the options, as some take keys out."""
    arguments = {"seed": seed, "options": deepcopy(options)} if options else {"seed": seed}
    try:
        returned = env.reset(**arguments)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" not in str(error):
            raise
        raise OldApi(
            f"{error}; define it as `reset(self, *, seed=None, options=None)`, draw all chance from that "
            "seed, and return (observation, info)"
        ) from None
    return returned_parts(returned, 2, RESET_FORM)


def returned_parts(returned: Any, count: int, form: str) -> Any:
    if not isinstance(returned, tuple | list) or len(returned) != count:
        got = f"{len(returned)} values" if isinstance(returned, tuple) else f"a {type(returned).__name__}"
        raise OldApi(f"{form}, but returned {got}")
    return returned


def _either(env: Any, name: str, other_name: str) -> Any:
    found = getattr(env, name, None)
    return getattr(env, other_name, None) if found is None else found
