"""The settings of `a2c`, `ppo` and `mappo`. `docs/on-policy.md` explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from ...envs.spaces.spec import Spec
from .learner import Algorithm, LearnerSettings, ReplaySettings, only_for_box
from .section import Mark


class OnPolicySettings(LearnerSettings):
    FAMILY = "on_policy"
    LEARNER = "on_policy.PolicyGradient"

    critic: Annotated[Literal["local", "central", "uniform"], Mark.STRUCTURE] = "local"
    critic_lr: Annotated[float | None, Mark.TUNABLE] = Field(default=None, ge=0)
    rollout: Annotated[int, Mark.COMMON] = Field(default=128, ge=1)
    epochs: Annotated[int, Mark.PACE] = Field(default=10, ge=1)
    gae_lambda: float = Field(default=0.95, ge=0, le=1)
    ratio_clip: float | None = Field(default=0.2, gt=0)
    standardize_advantages: bool = True
    entropy_weight: float = Field(default=0.0, ge=0)
    initial_std: float = Field(default=0.6, ge=0.01, le=2)
    gradient_clip: float | None = Field(default=0.5, gt=0)

    @property
    def uses_state(self) -> bool:
        return self.critic == "central"

    @property
    def has_stock_layers(self) -> bool:
        return super().has_stock_layers or self.critic == "uniform"

    @property
    def update_rate(self) -> float:
        return self.epochs

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        return super().idle(spec, replay) | only_for_box(spec, "initial_std")

    def check(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        super().check(spec, replay, copies)
        if replay.prioritized:
            raise ValueError(
                "replay.prioritized: true, but an on-policy learner uses every step of its rollout equally; "
                "leave it out"
            )
        if replay.recency != 1:
            raise ValueError(
                f"replay.recency: {replay.recency}, but an on-policy learner uses only its latest rollout; "
                "leave it out"
            )
        if replay.n_step > 1:
            raise ValueError(
                f"replay.n_step: {replay.n_step}, but an on-policy learner looks ahead by "
                "learner.gae_lambda; set that, and leave replay.n_step out"
            )
        self.check_capacity(spec, replay, copies)
        if self.ratio_clip is None and self.epochs == 1 and self.batch_size < (rows := self.rollout * copies):
            raise ValueError(
                f"learner.batch_size: {self.batch_size} is under a rollout, on all of which a2c takes one "
                f"step; give at least {rows}, or a shorter learner.rollout, or algo=ppo"
            )
        if self.lstm and self.rollout % self.sequence:
            raise ValueError(
                f"learner.rollout: {self.rollout} cannot be cut into sequences of learner.sequence="
                f"{self.sequence} steps; give a multiple of that, or another learner.sequence"
            )
        if self.standardize_advantages and self.rollout * copies < 2:
            raise ValueError(
                "learner.rollout: 1 with num_envs=1 is a single step, whose standardised advantage is 0; "
                "give a longer one, or learner.standardize_advantages=false"
            )

    def check_capacity(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        """In a population, `check` is given one member's copies, and this is given everybody's too."""
        if replay.capacity < (needed := states_needed(spec, self.rollout, copies)):
            raise ValueError(
                f"replay.capacity: {replay.capacity} is too small for learner.rollout={self.rollout} with "
                f"num_envs={copies}; give at least {needed}"
            )

    def why_not_distilled(self) -> str | None:
        return "an on-policy learner with an LSTM keeps no sequences to distil on" if self.lstm else None

    def check_population(self, parts: str, loss: str) -> None:
        if parts == "critics" or loss == "rlbc":
            key, value, instead = ("loss", loss, "plain") if loss == "rlbc" else ("parts", parts, "policy")
            raise ValueError(
                f"population.transfer.{key}: {value} needs Q values, and an on-policy learner is taught its "
                f"policy alone; give population.transfer.{key}={instead}"
            )


def states_needed(spec: Spec, rollout: int, copies: int) -> int:
    """Any step may end an episode, and so store two states. Each copy also has the state that it starts in,
    and another if a resumed run has to start new episodes. A frame stack reaches back from both."""
    return 2 * (rollout + 1 + 2 * (spec.frames - 1)) * copies


ALGORITHMS = {
    "a2c": Algorithm(
        "advantage actor-critic: one step on each short rollout; independent learners on a multi-agent task",
        OnPolicySettings,
        {"critic": ("local",), "epochs": (1,), "ratio_clip": (None,)},
    ),
    "ppo": Algorithm(
        "proximal policy optimisation; independent learners on a multi-agent task",
        OnPolicySettings,
        {"critic": ("local",)},
    ),
    "mappo": Algorithm(
        "multi-agent PPO: each agent's value function sees the global state, or all observations",
        OnPolicySettings,
        {"critic": ("central", "uniform")},
    ),
}
