"""The settings of `ddpg`, `td3` and `maddpg`. `docs/deterministic.md` explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...envs.spaces.spec import Spec
from ..schedules import check_schedule, value_at
from .learner import (
    ActorCriticSettings,
    Algorithm,
    ReplaySettings,
    only_for_box,
    only_for_discrete,
    only_with,
)
from .section import Mark

# The boldest of several actors explores this many times more than `noise`, and the most careful as much less.
ACTOR_SPREAD = 2.0


class DeterministicSettings(ActorCriticSettings):
    FAMILY = "deterministic"
    LEARNER = "deterministic.DeterministicActorCritic"

    noise: float | str = 0.1
    noise_type: Annotated[Literal["gaussian", "ou"], Mark.COMMON] = "gaussian"
    ou_theta: float = Field(default=0.15, gt=0, le=1)
    target_noise: float = Field(default=0.0, ge=0)
    target_noise_clip: float = Field(default=0.5, gt=0)
    policy_delay: int = Field(default=1, ge=1, le=32)
    gumbel_temperature: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _noise_is_a_schedule(self) -> Self:
        check_schedule("learner.noise", self.noise, lambda noise: noise >= 0, "of 0 or more")
        return self

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        return (
            super().idle(spec, replay)
            | only_with("learner.noise_type=ou", self.noise_type == "ou", "ou_theta")
            | only_with("a learner.target_noise", self.target_noise, "target_noise_clip")
            | only_for_box(spec, "noise_type", "ou_theta", "target_noise", "target_noise_clip")
            | only_for_discrete(spec, "gumbel_temperature")
        )

    def exploration_at(self, step: int) -> float:
        return value_at(self.noise, step)

    def actor_exploration(self, step: int, rank: float) -> float:
        return self.exploration_at(step) * ACTOR_SPREAD ** (1 - 2 * rank)

    def check(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        super().check(spec, replay, copies)
        discrete = [agent.name for agent in spec.agents if agent.choices]
        if discrete and self.gumbel_temperature is None:
            raise ValueError(
                f"algo: agent {discrete[0]} has discrete actions, and without a learner.gumbel_temperature a "
                "deterministic policy needs a Box; give algo=maddpg, which has one by default, or algo=sac"
            )
        if self.batch_size < self.policy_delay:
            raise ValueError(
                f"learner.batch_size: {self.batch_size} is too few to share among learner.policy_delay="
                f"{self.policy_delay} critic steps; give at least {self.policy_delay}"
            )


_INDEPENDENT = {"critic": ("local",), "gumbel_temperature": (None,)}

ALGORITHMS = {
    "ddpg": Algorithm(
        "deep deterministic policy gradient, for Box actions", DeterministicSettings, _INDEPENDENT
    ),
    "td3": Algorithm(
        "DDPG with twin critics, target smoothing and delayed policy steps",
        DeterministicSettings,
        _INDEPENDENT,
    ),
    "maddpg": Algorithm(
        "multi-agent DDPG: each agent's critic takes all observations and actions",
        DeterministicSettings,
        {"critic": ("concat", "uniform")},
    ),
}
