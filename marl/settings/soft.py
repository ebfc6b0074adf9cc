"""The settings of `sac`, `maac` and `masac`. `docs/configuration.md` explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from ...envs.spaces.spec import Spec
from .learner import (
    ActorCriticSettings,
    Algorithm,
    Hyperparameter,
    ReplaySettings,
    only_for_box,
    only_for_discrete,
    only_with,
)
from .section import Mark


class SoftSettings(ActorCriticSettings):
    FAMILY = "soft"
    LEARNER = "soft_actor_critic.SoftActorCritic"

    temperature: float = Field(default=0.1, gt=0)
    learn_temperature: bool = True
    entropy_target: Hyperparameter = Field(default=-1.0, lt=0.69)
    entropy_share: Hyperparameter = Field(default=0.3, ge=0, lt=1)
    estimator: Annotated[Literal["exact", "paper"], Mark.COMMON] = "exact"
    other_actions: Literal["replay", "policy"] = "replay"
    observation_scaling: Annotated[Literal["running", "channels", "batch", "none"], Mark.STRUCTURE] = (  # pyright: ignore[reportIncompatibleVariableOverride]
        "running"
    )

    @property
    def objective(self) -> tuple[float, ...]:
        fixed_temperature = 0.0 if self.learn_temperature else self.temperature
        return self.gamma, self.entropy_target, self.entropy_share, fixed_temperature

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        keys = "entropy_target", "entropy_share"
        return (
            super().idle(spec, replay)
            | only_with("learner.learn_temperature=true", self.learn_temperature, *keys)
            | only_for_box(spec, "entropy_target")
            | only_for_discrete(spec, "entropy_share")
        )


ALGORITHMS = {
    "sac": Algorithm(
        "soft actor-critic; independent learners on a multi-agent task",
        SoftSettings,
        {"critic": ("local",)},
    ),
    "maac": Algorithm(
        "Attention-SAC: each agent's critic attends to the other agents",
        SoftSettings,
        {"critic": ("attention", "uniform", "concat", "local")},
    ),
    "masac": Algorithm(
        "multi-agent SAC: each agent's critic takes all observations and actions",
        SoftSettings,
        {"critic": ("concat", "uniform")},
    ),
}
