"""Seats a trained team in an environment that need not be the one it was trained in."""

import logging

from gymnasium import spaces

from ...envs.errors import InputError
from ...envs.spaces.spec import AgentSpec, Spec

log = logging.getLogger("covey")


def seats(trained: Spec, met: Spec, env: str) -> list[int]:
    """Each trained agent's place among those of `env`: by name, or by position if no name is shared."""
    ours = [agent.name for agent in trained.agents]
    theirs = [agent.name for agent in met.agents]
    if set(ours) == set(theirs):
        places = [theirs.index(name) for name in ours]
    elif len(ours) == len(theirs) and set(ours).isdisjoint(theirs):
        places = list(range(len(ours)))
        if len(ours) > 1:
            log.warning(f"{env} has none of the run's agents by name, so {ours!s:.200} play {theirs!s:.200}")
    else:
        raise InputError(f"{refusal(env)}: {theirs!s:.200}, and not {ours!s:.200}")

    for agent, place in zip(trained.agents, places, strict=True):
        check_alike(agent, met.agents[place], env)
    return places


def refusal(env: str) -> str:
    return f"env: {env} has other agents or spaces than the run was trained on"


def check_alike(agent: AgentSpec, other: AgentSpec, env: str) -> None:
    """Raises InputError unless what `agent` has learned can play `other`."""
    if _layout(agent) != _layout(other):
        raise InputError(
            f"{refusal(env)}: {other.name} sees {other.observation_space!s:.200} and does "
            f"{other.action_space!s:.200}, where {agent.name} saw {agent.observation_space!s:.200} and "
            f"did {agent.action_space!s:.200}"
        )
    if agent.action_space != other.action_space:
        log.warning(
            f"{agent.name} was trained on the actions {agent.action_space!s:.200}, and they are mapped "
            f"onto {other.action_space!s:.200}"
        )


def _layout(agent: AgentSpec) -> tuple[object, ...]:
    """What gives each number of an observation or an action its meaning."""
    parts = _part_names(agent.observation_space), _part_names(agent.action_space)
    return agent.obs_size, agent.branches, agent.action_size, parts


def _part_names(space: spaces.Space) -> list[object]:
    if isinstance(space, spaces.Dict):
        return [(key, _part_names(part)) for key, part in space.items() if key != "action_mask"]
    if isinstance(space, spaces.Tuple):
        return [name for part in space for name in _part_names(part)]
    return []
