"""`init_from` a run whose team has another size: what it held for each agent, for each of the new ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...envs.errors import InputError
from ...envs.spaces.spec import Spec
from ...marl.nn.team import Team
from ...marl.settings import LearnerSettings
from ...marl.user_parts import is_own
from ..policies.resizing import in_trained_roles, model_of

# A learner's state that has a row for each agent. All else is by role, or is not carried over.
BY_AGENT = ("policy.scaling.", "critic_scaling.", "log_temperature")


def models_for(trained: Spec, spec: Spec, settings: LearnerSettings) -> list[int]:
    """For each agent of `spec`, the trained one that it starts as. `settings` are those of the old run."""
    seen_as = in_trained_roles(Team.of(trained, settings), spec)
    if list(seen_as.roles.values()) != list(spec.roles.values()) or [*seen_as.roles] != [*trained.roles]:
        raise InputError(
            f"it has the roles {list(spec.roles)!s:.200}, and the run {list(trained.roles)!s:.200}; "
            "give the same, in the same order, under `roles`"
        )
    if way_out := _instead_of_wide_critic(settings, trained):
        raise InputError(
            f"it has {spec.num_agents} agents, and the run {trained.num_agents}; the input of {way_out}"
        )
    places = {agent.name: place for place, agent in enumerate(trained.agents)}
    models = (model_of(trained, agent.name, agent.role) for agent in spec.agents)
    return [places[model.name] for model in models if model]


def resized_rows(
    tensors: Mapping[str, np.ndarray], models: list[int], now: Mapping[str, Any], settings: LearnerSettings
) -> dict[str, np.ndarray]:
    """One member's tensors, for the new team. `now` are the rows that they will replace."""
    rows = {name: x[models] if name.startswith(BY_AGENT) else x for name, x in tensors.items()}
    critic = getattr(settings, "critic", "")
    unfit = [name for name, x in rows.items() if name not in now or now[name].shape != x.shape]
    if is_own(critic) and any(name.startswith("critic.") for name in unfit):
        raise InputError(
            f"init_from: the weights of learner.critic={critic} have other shapes for {len(models)} agents; "
            "keep the team's size, or train with a critic whose weights do not depend on it"
        )
    return rows


def resized_statistics(state: Mapping[str, Any], models: list[int]) -> dict[str, Any]:
    """Of observations or rewards, whose arrays all have a row for each agent."""
    return {name: x[models] if isinstance(x, np.ndarray) else x for name, x in state.items()}


def _instead_of_wide_critic(settings: LearnerSettings, trained: Spec) -> str | None:
    critic = getattr(settings, "critic", None)
    if critic == "concat" or (critic == "central" and not trained.state_size):
        return f"learner.critic={critic} is as wide as the team, so train with learner.critic=uniform"
    if getattr(settings, "mixer", None) == "qmix":
        return "learner.mixer=qmix is as wide as the team, so train with algo=vdn"
    return None
