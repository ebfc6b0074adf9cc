"""Who the agents are and what they see and do: all that a learner or a saved policy knows of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from ..errors import InputError
from .agents import AgentSpec, Control, Roles, agent_name, assign_roles, lasting_id
from .images import Layout, Picture, image_layout, pictures_in
from .observations import holds_bytes
from .space_json import key_from_json, key_to_json, space_from_json, space_to_json

# How an environment holds its agents' values: a dict by agent, one bare value, or a tuple.
Api = Literal["parallel", "single", "tuple"]


@dataclass(frozen=True)
class Spec:
    """A team. Its arrays are padded to the largest agent: A agents, D numbers seen, K choices, W slots.

    The K choices are `branches` of one `branch_size`. A branch that an agent lacks allows its first choice.
    """

    agents: tuple[AgentSpec, ...]
    api: Api = "parallel"
    state_size: int = 0  # S: the numbers in the global state; 0 if there is none, or if it is not collected
    frames: int = 1  # in a frame stack, which is then an observation's first axis, oldest first
    noisy: bool = False  # noise was added to images or stacked frames, so they are neither bytes nor repeated
    whole_stacks: bool = False  # stacks do not all move on by a frame of one size, so none can be shared
    mask_method: bool = False  # the masks come from the environment's `action_masks()`
    turns: bool = False  # one agent acts at a time

    @cached_property
    def num_agents(self) -> int:
        return len(self.agents)

    @cached_property
    def obs_size(self) -> int:
        return max(agent.obs_size for agent in self.agents)

    @cached_property
    def branches(self) -> int:
        return max(1, *(len(agent.branches) for agent in self.agents))

    @cached_property
    def branch_size(self) -> int:
        return max(max(agent.branches, default=0) for agent in self.agents)

    @cached_property
    def choices(self) -> int:
        return self.branches * self.branch_size

    @cached_property
    def all_discrete(self) -> bool:
        return not any(agent.action_size for agent in self.agents)

    @cached_property
    def composite(self) -> bool:
        """Whether any agent has several branches, or both a branch and amounts."""
        return self.branches > 1 or any(agent.branches and agent.action_size for agent in self.agents)

    @cached_property
    def action_size(self) -> int:
        return max(len(agent.branches) + agent.action_size for agent in self.agents)

    @cached_property
    def slot_choices(self) -> np.ndarray:
        """int [A, W]: how many choices each slot of an action has, or 0 if it holds no index."""
        return np.array([(*a.branches, *[0] * (self.action_size - len(a.branches))) for a in self.agents])

    @cached_property
    def pictures(self) -> list[Picture]:
        """The images in an observation, if all agents have one space."""
        space = self.agents[0].observation_space
        alike = all(agent.observation_space == space for agent in self.agents)
        return pictures_in(space, self.frames) if alike else []

    @cached_property
    def layout(self) -> Layout | None:
        """How pixels lie in an observation, if all agents see images of one kind and nothing else."""
        return image_layout(self.agents[0].observation_space, self.frames) if self.pictures else None

    @property
    def image(self) -> tuple[int, ...] | None:
        """The shape of an observation, if it has a `layout`."""
        return self.layout and self.agents[0].observation_space.shape

    @property
    def byte_images(self) -> bool:
        """Whether uint8 holds every observation exactly."""
        return bool(self.layout) and holds_bytes(self.agents[0].observation_space) and not self.noisy

    @property
    def roles(self) -> dict[str, tuple[int, ...]]:
        """Role to agent indices. The agents of a role have equal spaces."""
        roles: dict[str, tuple[int, ...]] = {}
        for index, agent in enumerate(self.agents):
            roles[agent.role] = (*roles.get(agent.role, ()), index)
        return roles

    @cached_property
    def sides(self) -> dict[str, list[int]]:
        """Side to agent indices; empty unless the agents compete."""
        sides: dict[str, list[int]] = {}
        for index, agent in enumerate(self.agents):
            if agent.side:
                sides.setdefault(agent.side, []).append(index)
        return sides

    @cached_property
    def learning(self) -> list[int]:
        """All agents but the fixed opponents."""
        return self.played_by("learner", "side")

    @cached_property
    def learning_sides(self) -> dict[str, list[int]]:
        """`sides` without the fixed opponents."""
        learning = set(self.learning)
        sides = {name: [i for i in agents if i in learning] for name, agents in self.sides.items()}
        return {name: agents for name, agents in sides.items() if agents}

    def played_by(self, *controls: Control) -> list[int]:
        return [index for index, agent in enumerate(self.agents) if agent.control in controls]

    def full_mask(self) -> np.ndarray:
        """bool [A, max(K, 1)]: all that each agent could ever choose."""
        counts = self.slot_choices[:, : self.branches, None].clip(min=1)
        return (np.arange(max(self.branch_size, 1)) < counts).reshape(self.num_agents, -1)

    def mask_places(self, agent: AgentSpec) -> np.ndarray:
        """Where the agent's own choices lie among the K."""
        return np.flatnonzero(np.arange(self.branch_size) < np.array(agent.branches, int)[:, None])

    def random_actions(self, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """float32 [E, A, W], uniform over what `mask` [E, A, max(K, 1)] allows."""
        actions = rng.uniform(-1, 1, (*mask.shape[:2], self.action_size)).astype(np.float32)
        drawn = np.where(mask, rng.random(mask.shape), -1).reshape(*mask.shape[:2], self.branches, -1)
        indexed = self.slot_choices[:, : self.branches] > 0
        np.copyto(actions[..., : self.branches], drawn.argmax(-1), where=indexed)
        return actions

    @classmethod
    def of(
        cls,
        agents: Mapping[Any, tuple[spaces.Space, spaces.Space]],
        api: Api = "parallel",
        roles: Roles | None = None,
    ) -> "Spec":
        """`agents` maps each id to its observation space and action space."""
        if not agents:
            raise InputError("the environment has no agents; list them in its `possible_agents`")
        names = [agent_name(id) for id in agents]
        if len(set(names)) < len(names) or any(" at 0x" in name for name in names):
            names = [f"agent_{index}" for index in range(len(names))]
        team = [
            AgentSpec.of(name, lasting_id(id, name), *both)
            for name, (id, both) in zip(names, agents.items(), strict=True)
        ]
        return cls(assign_roles(team, {} if roles is None else roles), api)

    @classmethod
    def plain(
        cls,
        obs_sizes: Sequence[int],
        choices: Sequence[int],
        action_sizes: Sequence[int] | None = None,
        names: Sequence[str] | None = None,
    ) -> "Spec":
        """Flat observations, and Discrete actions or, where `choices` is 0, Box(-1, 1) actions."""
        names = names or [f"agent_{index}" for index in range(len(obs_sizes))]
        rows = zip(names, obs_sizes, choices, action_sizes or [0] * len(obs_sizes), strict=True)
        agents = {}
        for name, obs_size, n, action_size in rows:
            acts = spaces.Discrete(n) if n else spaces.Box(-1, 1, (action_size,))
            agents[name] = (spaces.Box(-np.inf, np.inf, (obs_size,)), acts)
        return cls.of(agents)

    def with_roles(self, roles: Roles) -> "Spec":
        return replace(self, agents=assign_roles(self.agents, roles))

    def with_joint_actions(self, most: int) -> "Spec":
        """Discrete parts with over `most` combinations get a branch each."""
        return replace(self, agents=tuple(agent.with_joint_actions(most) for agent in self.agents))

    def to_json(self) -> dict[str, Any]:
        agents = [
            {
                "name": agent.name,
                "role": agent.role,
                "id": key_to_json(agent.id),
                "observation_space": space_to_json(agent.observation_space),
                "action_space": space_to_json(agent.action_space),
                **({"branches": list(agent.branches)} if len(agent.branches) > 1 else {}),
                **({"side": agent.side} if agent.side else {}),
                **({"control": agent.control} if agent.control != "learner" else {}),
            }
            for agent in self.agents
        ]
        changed = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return {"api": self.api} | changed | {"agents": agents}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Spec":
        agents = []
        for row in data["agents"]:
            observes = space_from_json(row["observation_space"])
            acts = space_from_json(row["action_space"])
            agent = AgentSpec.of(row["name"], key_from_json(row["id"]), observes, acts)
            agent = replace(agent, side=row.get("side", ""), control=row.get("control", "learner"))
            agents.append(
                replace(agent, role=row["role"], branches=tuple(row.get("branches", agent.branches)))
            )
        return cls(tuple(agents), **{key: value for key, value in data.items() if key != "agents"})
