"""A turn-based PettingZoo game (AEC), as a team of which one agent acts at a time and the others pause."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym

from ..errors import InputError
from ..spaces.spec import Spec
from ..vector.wrappers import Wrappers
from .adapters import KeyedAdapter, Outcome, Scene
from .teams import refuse_old_gym


def takes_turns(env: Any) -> bool:
    """An AEC environment that is marked `is_parallelizable` moves all its agents at once."""
    aec = hasattr(env, "agent_iter") and not isinstance(env, gym.Env)
    return aec and not getattr(env, "metadata", {}).get("is_parallelizable")


class TurnAdapter(KeyedAdapter):
    """A step is one move. An agent observes at its own turn and when it finishes, and is paid at any."""

    def __init__(self, env: Any, wrappers: Wrappers) -> None:
        ids = getattr(env, "possible_agents", None)
        if ids is None:
            raise InputError("it has no `possible_agents`; list there every player of the game")
        if wrappers.team is False:
            raise InputError("wrappers.team: false needs a Gymnasium environment; leave it out")
        agents = {id: (env.observation_space(id), env.action_space(id)) for id in ids}
        refuse_old_gym(*(space for both in agents.values() for space in both))
        spec = replace(Spec.of(agents), turns=True)
        super().__init__(env, spec, replace(wrappers, follow_absent=True), list(agents))
        self.places = {id: place for place, id in enumerate(self.ids)}

    def reset(self, seed: int) -> Scene:
        options = self.wrappers.reset_options
        self.env.reset(seed=seed, **({"options": deepcopy(options)} if options else {}))
        return self._next_turn([0] * len(self.ids)).scene

    def step(self, actions: Any) -> Outcome:
        (action,) = actions.values()
        self.env.step(action)
        return self._next_turn(self._each(self.env.rewards, "rewards", 0))

    def _next_turn(self, rewards: list[Any]) -> Outcome:
        """Takes the turns of those who have finished, up to the first agent that has a move."""
        env = self.env
        count = len(self.ids)
        observations: list[Any] = [None] * count
        infos: list[Any] = [None] * count
        present = [False] * count
        terminated = [False] * count
        truncated = [False] * count
        while env.agents:
            agent = env.agent_selection
            if agent not in self.places:
                raise InputError(f"it is the turn of {agent!r}, who is not in `possible_agents`")
            place = self.places[agent]
            if terminated[place] or truncated[place]:
                raise InputError(
                    f"agent {agent} has finished, but `step(None)` did not remove it; at a finished agent's "
                    "turn, `step` must return self._was_dead_step(action)"
                )
            terminated[place] = bool(env.terminations[agent])
            truncated[place] = bool(env.truncations[agent])
            observations[place] = env.observe(agent)
            infos[place] = env.infos.get(agent)
            if not (terminated[place] or truncated[place]):
                present[place] = True
                break
            env.step(None)
        by_agent = {id: info for id, info in zip(self.ids, infos, strict=True) if info}
        shown = self.masks.added_to(infos, present) if self.masks else infos
        return Outcome(Scene(observations, shown, present), rewards, terminated, truncated, by_agent)
