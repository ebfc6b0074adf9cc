"""A policy for a team of another size than it was trained with.

Without ids, any seat of a role serves any agent of that role. A larger team takes the trained team's seats
several times over, as if in further copies of the environment, so no network is rebuilt.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from ...envs.errors import InputError, did_you_mean
from ...envs.spaces.agents import AgentSpec, agent_name, lasting_id, role_in_name
from ...envs.spaces.codec import TeamCodec
from ...envs.spaces.spec import Spec
from ...marl.acting.evaluation import SeatedPlayer
from ...marl.acting.seating import NOBODY, Seating
from ...marl.nn.team import Team
from ...marl.settings import restored
from .matching import check_alike, refusal, seats
from .stored import StoredPolicies


def seats_for(team: Team, met: Spec, env: str) -> list[int]:
    """A `SeatedPlayer`'s seats among the agents of `env`, which may be more or fewer than `team`."""
    trained = team.spec
    if set(_names(trained)) == set(_names(met)):
        return seats(trained, met, env)
    models = [model_of(trained, agent.name, agent.role) for agent in met.agents]
    if trained.num_agents == met.num_agents and not (team.any_size and all(models)):
        return seats(trained, met, env)
    try:
        met = in_trained_roles(team, met)
    except InputError as error:
        raise InputError(f"{refusal(env)}: {error}") from None
    for agent, model in zip(met.agents, filter(None, models), strict=True):
        check_alike(model, agent, env)
    return _seats(trained, met)


def seating_of(stored: StoredPolicies, met: Spec, env: str) -> Seating:
    team = Team.of(Spec.from_json(stored["spec"]), restored(stored["members"][0]["settings"]))
    return Seating(seats_for(team, met, env), team.size)


def in_trained_roles(team: Team, met: Spec) -> Spec:
    """`met`, each agent with the role whose weights it would use. Raises InputError if those do not fit."""
    trained = team.spec
    agents = []
    for agent in met.agents:
        if (model := model_of(trained, agent.name, agent.role)) is None:
            raise InputError(
                f"it has {_sizes(met)}, and the run {_sizes(trained)}; no role of the run is known for "
                f"{agent.name}, so give it one of {list(trained.roles)!s:.200} under `roles`"
            )
        agents.append(replace(agent, role=model.role))
    met = replace(met, agents=tuple(agents))
    sizes = f"it has {_sizes(met)}, and the run {_sizes(trained)}"
    if not team.any_size:
        raise InputError(f"{sizes}; {_why_not(team)}")
    if missing := [role for role in trained.roles if role not in met.roles]:
        raise InputError(f"{sizes}; keep at least one agent of the role {missing[0]}")
    return met


def model_of(trained: Spec, name: str, role: str | None = None) -> AgentSpec | None:
    """The trained agent that one of this name and role is like: its namesake, or else one of its role, or one
    of the only role whose names differ from it by a number."""
    if namesake := next((agent for agent in trained.agents if agent.name == name), None):
        return namesake
    stem = role_in_name(name)
    if colleague := next((agent for agent in trained.agents if agent.role == (role or stem)), None):
        return colleague
    alike = [agent for agent in trained.agents if role_in_name(agent.name) == stem]
    return alike[0] if len({agent.role for agent in alike}) == 1 else None


def with_newcomers(
    codec: TeamCodec, player: SeatedPlayer, observations: Any
) -> tuple[TeamCodec, SeatedPlayer]:
    """For `act`: both as they are, or else for a team with all who have an observation. Memories move along.

    Newcomers who have left give up their seats, so that ever new names do not make the team grow.
    """
    team = player.policy.team
    if codec.spec.api == "tuple":
        agents = _tuple_agents(team, codec, observations)
    else:
        agents = _named_agents(team, codec, observations)
    if agents is None:
        return codec, player
    spec = replace(team.spec, agents=tuple(agents))
    ids = dict(zip(_names(codec.spec), codec.ids, strict=True))
    new_codec = TeamCodec(spec)
    new_codec.ids = [ids.get(agent.name, agent.id) for agent in agents]
    new_player = SeatedPlayer(player.policy, 1, seats=_seats(team.spec, spec))
    memories = dict(zip(_names(codec.spec), player.memory_by_agent(), strict=True))
    for agent, memory in zip(agents, new_player.memory_by_agent(), strict=True):
        memory[:] = memories.get(agent.name, 0)
    return new_codec, new_player


def _named_agents(team: Team, codec: TeamCodec, observations: Any) -> list[AgentSpec] | None:
    """None if nobody is new. Other strangers, such as a key "common", are left to the codec."""
    if codec.spec.api != "parallel" or not isinstance(observations, Mapping):
        return None
    if not (strangers := observations.keys() - codec.ids):
        return None
    trained = team.spec
    names = _names(codec.spec)
    newcomers = []
    for key in sorted(strangers, key=agent_name):
        name = agent_name(key)
        if name in names or name == role_in_name(name) or not (model := model_of(trained, name)):
            continue
        if not team.any_size:
            raise InputError(
                f"unknown agent {name!r} (the agents are {names!s:.200}){did_you_mean(name, names)}\n"
                f"The run has {_sizes(trained)}; {_why_not(team)}"
            )
        newcomers.append(replace(model, name=name, id=lasting_id(key, name)))
    if not newcomers:
        return None
    earlier = list(zip(codec.spec.agents, codec.ids, strict=True))[trained.num_agents :]
    return [*trained.agents, *(agent for agent, id in earlier if id in observations), *newcomers]


def _tuple_agents(team: Team, codec: TeamCodec, observations: Any) -> list[AgentSpec] | None:
    """A tuple has no names, so only a team of one role can change its size."""
    trained = team.spec
    if not isinstance(observations, tuple | list) or len(observations) in (0, codec.spec.num_agents):
        return None
    if len(trained.roles) > 1:
        return None
    if not team.any_size:
        raise InputError(
            f"observations must be a tuple with one entry for each of {trained.num_agents} agents, "
            f"not {len(observations)}; {_why_not(team)}"
        )
    return [replace(trained.agents[0], name=f"agent_{i}", id=i) for i in range(len(observations))]


def _seats(trained: Spec, met: Spec) -> list[int]:
    """A trained agent keeps its own seat, and the others take the first that are free in their role."""
    size = trained.num_agents
    own = {agent.name: seat for seat, agent in enumerate(trained.agents)}
    seated = {own[agent.name]: place for place, agent in enumerate(met.agents) if agent.name in own}
    roles = trained.roles
    for role, places in met.roles.items():
        all_seats = (turn * size + seat for turn in count() for seat in roles[role])
        free = (seat for seat in all_seats if seat not in seated)
        for place in places:
            if met.agents[place].name not in own:
                seated[next(free)] = place
    return [seated.get(seat, NOBODY) for seat in range((max(seated) // size + 1) * size)]


def _why_not(team: Team) -> str:
    if not team.share_weights:
        return (
            "with learner.share_weights=false each agent has weights of its own, so for a team of any size "
            "train with learner.share_weights=true learner.agent_ids=false"
        )
    return (
        "its networks see a one-hot of the agent, as wide as its role, so for a team of any size train with "
        "learner.agent_ids=false"
    )


def _sizes(spec: Spec) -> str:
    by_role = ", ".join(f"{role}: {size}" for role, size in Counter(a.role for a in spec.agents).items())
    return f"{spec.num_agents} agent{'s' if spec.num_agents > 1 else ''} ({by_role:.200})"


def _names(spec: Spec) -> list[str]:
    return [agent.name for agent in spec.agents]
