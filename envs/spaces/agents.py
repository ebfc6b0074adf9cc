"""One agent: its name, its role, and the sizes of what it sees and does."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from gymnasium import spaces

from ..errors import InputError, did_you_mean
from .actions import Actions, actions_for
from .observations import encoder_for, is_text, parts_of, with_plain_text
from .space_json import key_from_json, key_to_json

Roles = Mapping[str, Sequence[Hashable]]
# Who plays an agent: the learner that has this spec, that of the agent's own side, or a fixed opponent.
Control = Literal["learner", "side", "opponent"]


@dataclass(frozen=True)
class AgentSpec:
    """One agent. It makes one choice in each of its `branches`, and sets `action_size` amounts."""

    name: str
    role: str
    obs_size: int
    branches: tuple[int, ...]
    action_size: int
    id: Hashable
    observation_space: spaces.Space = field(hash=False)
    action_space: spaces.Space = field(hash=False)
    side: str = ""  # empty unless the task has sides
    control: Control = "learner"

    @classmethod
    def of(cls, name: str, id: Hashable, observes: spaces.Space, acts: spaces.Space) -> "AgentSpec":
        obs_size = encoder_for(observes, f"agent {name}: observation").size
        if not obs_size and any(is_text(part.space) for part in parts_of(observes)):
            raise InputError(f"agent {name}: the observation is only text; give it as numbers")
        observes = with_plain_text(observes)
        actions = actions_for(acts, f"agent {name}: action")
        return cls(name, role_in_name(name), obs_size, actions.branches, actions.size, id, observes, acts)

    @property
    def choices(self) -> int:
        """Those of all branches together."""
        return sum(self.branches)

    def actions(self) -> Actions:
        joint_actions = 1 if len(self.branches) > 1 else math.inf
        return actions_for(self.action_space, f"agent {self.name}: action", joint_actions)

    def with_joint_actions(self, most: int) -> "AgentSpec":
        return replace(self, branches=actions_for(self.action_space, self.name, most).branches)

    def is_like(self, other: "AgentSpec") -> bool:
        return self.observation_space == other.observation_space and self.action_space == other.action_space


def agent_name(id: Hashable) -> str:
    plain = key_to_json(id)
    if isinstance(plain, list):
        return "_".join(map(str, plain))
    return f"agent_{plain}" if isinstance(plain, int) else plain


def role_in_name(name: str) -> str:
    """`rover_0`, `rover-0` and `rover0` are all rovers."""
    return re.sub(r"[\W_]*\d+$", "", name) or "agent"


def lasting_id(id: Hashable, name: str) -> Hashable:
    """The id if JSON can hold it, else the name."""
    restored = key_from_json(key_to_json(id))
    return restored if restored == id else name


def assign_roles(team: Sequence[AgentSpec], given: Roles) -> tuple[AgentSpec, ...]:
    """Agents that `given` leaves out take the role in their name, split where their spaces differ."""
    role_of = _given_roles(team, given)
    kinds: dict[str, list[list[AgentSpec]]] = {}
    for agent in team:
        if agent.name not in role_of:
            groups = kinds.setdefault(role_in_name(agent.name), [])
            if alike := next((group for group in groups if group[0].is_like(agent)), None):
                alike.append(agent)
            else:
                groups.append([agent])
    for stem, groups in kinds.items():
        for group in groups:
            role = stem if len(groups) == 1 else group[0].name
            while role in role_of.values():
                role += "_other"
            role_of.update({agent.name: role for agent in group})
    return tuple(replace(agent, role=role_of[agent.name]) for agent in team)


def _given_roles(team: Sequence[AgentSpec], given: Roles) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise InputError(f"roles: {given!r} must map each role to a list of agents")
    known = {str(agent.id): agent for agent in team} | {agent.name: agent for agent in team}
    role_of: dict[str, str] = {}
    for role, members in given.items():
        if not isinstance(members, list | tuple) or not members:
            raise InputError(f"roles.{role}: {members!r} must be a list of agents, such as [{team[0].name}]")
        first = None
        for member in members:
            agent = known.get(str(member)) or known.get(agent_name(member))
            if agent is None:
                hint = did_you_mean(str(member), known) or f"; the agents are {[a.name for a in team]}"
                raise InputError(f"roles.{role}: unknown agent {member!r}{hint}")
            if agent.name in role_of:
                raise InputError(
                    f"roles.{role}: {agent.name} already has the role {role_of[agent.name]}; name it once"
                )
            first = first or agent
            if not agent.is_like(first):
                raise InputError(
                    f"roles.{role}: {first.name} and {agent.name} have different spaces; "
                    "give them separate roles"
                )
            role_of[agent.name] = str(role)
    return role_of
