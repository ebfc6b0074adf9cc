"""Marks in a `Spec` who is on which side, and who does not learn, from the names in a config."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..errors import InputError, did_you_mean
from .agents import Control, agent_name
from .spec import Spec


def agents_named(spec: Spec, name: str, key: str) -> tuple[int, ...]:
    """`name` is a role or an agent. `key` is the setting that has it."""
    known = {str(agent.id): (index,) for index, agent in enumerate(spec.agents)}
    known |= spec.roles | {agent.name: (index,) for index, agent in enumerate(spec.agents)}
    if found := known.get(name) or (name.isdigit() and known.get(agent_name(int(name)))):
        return found
    listed = f"; the roles are {', '.join(spec.roles)}, and the agents {[a.name for a in spec.agents]!s:.200}"
    raise InputError(f"{key}: there is no role or agent {name!r}{did_you_mean(name, known) or listed}")


def seated(
    spec: Spec, sides: Mapping[str, Sequence[str]], opponents: Collection[str], apart: Collection[str] = ()
) -> Spec:
    """`apart` are the sides that have a learner of their own. Agents on no side form one for each role."""
    side_of = _named_once(spec, sides, "sides")
    fixed = _named_once(spec, {name: [name] for name in opponents}, "opponents")
    if len(fixed) == spec.num_agents:
        raise InputError("opponents: they are all the agents, so nobody would learn; leave some out")
    for role, agents in spec.roles.items() if sides else ():
        left = [agent for agent in agents if agent not in side_of]
        name = spec.agents[left[0]].name if len(left) == 1 < len(agents) else role
        side_of |= dict.fromkeys(left, f"other {name}" if name in sides else name)
    if len(set(side_of.values())) == 1:
        raise InputError("sides: all agents are on one; name two, or give sides=null")

    def control(agent: int) -> Control:
        return "opponent" if agent in fixed else "side" if side_of.get(agent) in apart else "learner"

    agents = [replace(a, side=side_of.get(i, ""), control=control(i)) for i, a in enumerate(spec.agents)]
    return replace(spec, agents=tuple(agents))


def for_side(spec: Spec, side: str) -> Spec:
    """As the side's own learner sees it."""
    agents = [
        agent
        if agent.control == "opponent"
        else replace(agent, control="learner" if agent.side == side else "side")
        for agent in spec.agents
    ]
    return replace(spec, agents=tuple(agents))


def _named_once(spec: Spec, groups: Mapping[str, Sequence[str]], key: str) -> dict[int, str]:
    """The group of each agent that is in one."""
    group_of: dict[int, str] = {}
    for group, names in groups.items():
        for agent in (agent for name in names for agent in agents_named(spec, name, f"{key}.{group}")):
            if group_of.setdefault(agent, group) != group:
                name = spec.agents[agent].name
                raise InputError(f"{key}.{group}: {name} is also in {key}.{group_of[agent]}; name it once")
    return group_of
