"""The settings of the Q-learning family. `docs/q-learning.md` explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ...envs.spaces.spec import Spec
from ..schedules import check_schedule, value_at
from .learner import Algorithm, OffPolicySettings, ReplaySettings, only_with
from .section import Mark

# Ape-X (Horgan et al., 2018) gives its actors the rates from 0.4 down to 0.4 to the 8th.
BOLDEST_ACTOR = 0.4
ACTOR_SPREAD = 7


class QSettings(OffPolicySettings):
    FAMILY = "q"
    LEARNER = "q_learning.QLearning"

    head: Annotated[Literal["scalar", "c51", "iqn"], Mark.STRUCTURE] = "scalar"
    atoms: Annotated[int, Mark.COMMON] = Field(default=51, ge=2, le=1000)
    support: Annotated[list[float], Mark.COMMON] = [-100.0, 100.0]
    quantiles: Annotated[int, Mark.COMMON] = Field(default=8, ge=1, le=1000)
    dueling: Annotated[bool, Mark.STRUCTURE] = False
    noisy: Annotated[bool, Mark.STRUCTURE] = False
    mixer: Annotated[Literal["none", "vdn", "qmix"], Mark.STRUCTURE] = "none"

    double: bool = True
    td_lambda: Annotated[float, Mark.COMMON] = Field(default=0.0, ge=0, le=1)
    munchausen: bool = False
    pal: bool = False
    gap_weight: float = Field(default=0.9, ge=0, le=1)
    munchausen_temperature: float = Field(default=0.03, gt=0)
    huber: float | None = Field(default=10.0, gt=0)
    gradient_clip: float | None = Field(default=10.0, gt=0)
    target_every: int | None = Field(default=None, ge=1)
    epsilon: float | str = "linear:10000,1,0.05"

    @model_validator(mode="after")
    def _check_forms(self) -> Self:
        check_schedule("learner.epsilon", self.epsilon, lambda rate: 0 <= rate <= 1, "from 0 to 1")
        if len(self.support) != 2 or not -1e30 < self.support[0] < self.support[1] < 1e30:
            raise ValueError(
                f"learner.support: {self.support} is not a range; give the least and the greatest return "
                "in scaled reward, such as [-100, 100]"
            )
        return self

    @property
    def outputs(self) -> int:
        """The numbers that stand for one action's return."""
        return {"scalar": 1, "c51": self.atoms, "iqn": self.quantiles}[self.head]

    @property
    def structure(self) -> dict[str, Any]:
        return super().structure | (
            {"atoms": self.atoms, "support": self.support} if self.head == "c51" else {}
        )

    @property
    def objective(self) -> tuple[float, ...]:
        gaps = self.gap_weight if self.munchausen or self.pal else 0.0
        return self.gamma, gaps, self.munchausen_temperature if self.munchausen else 0.0

    @property
    def has_stock_layers(self) -> bool:
        return super().has_stock_layers or self.noisy or self.head == "iqn" or self.uses_state

    @property
    def history_size(self) -> int:
        """A Q network has its LSTM inside."""
        return 0

    @property
    def takes_sequences(self) -> bool:
        return self.lstm or self.td_lambda > 0

    @property
    def uses_state(self) -> bool:
        return self.mixer == "qmix"

    @property
    def shares_reward(self) -> bool:
        return self.mixer != "none"

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        return (
            super().idle(spec, replay)
            | only_with("learner.head=c51", self.head == "c51", "atoms", "support")
            | only_with("learner.head=iqn", self.head == "iqn", "quantiles")
            | only_with("learner.head=scalar or iqn", self.head != "c51", "huber")
            | only_with("learner.munchausen=true", self.munchausen, "munchausen_temperature")
            | only_with("learner.munchausen=true or algo=pal", self.munchausen or self.pal, "gap_weight")
            | only_with("learner.target_every=null", self.target_every is None, "tau")
        )

    def exploration_at(self, step: int) -> float:
        return value_at(self.epsilon, step)

    def actor_exploration(self, step: int, rank: float) -> float:
        return self.exploration_at(step) if self.noisy else BOLDEST_ACTOR ** (1 + ACTOR_SPREAD * rank)

    def check(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        super().check(spec, replay, copies)
        if steering := [agent.name for agent in spec.agents if agent.action_size]:
            raise ValueError(
                f"algo: Q-learning needs discrete actions, and agent {steering[0]} has a Box; "
                "give algo=sac, or for a team algo=maac"
            )
        if self.head == "c51" and spec.branches > 1:
            agent = max(spec.agents, key=lambda agent: len(agent.branches))
            raise ValueError(
                f"learner.head: c51 cannot add up the returns of agent {agent.name}'s {spec.branches} action "
                "branches; give algo=iqn, or algo=rainbow with learner.head=iqn"
            )
        if self.munchausen and self.pal:
            raise ValueError(
                "learner.munchausen: it and learner.pal are two rules for one target; give algo=dqn with it"
            )
        if self.shares_reward and self.head != "scalar":
            raise ValueError(
                f"learner.head: a mixer takes Q values, not {self.head}; give learner.head=scalar"
            )
        if self.shares_reward and (self.munchausen or self.pal):
            key = "learner.pal" if self.pal else "learner.munchausen"
            raise ValueError(f"{key}: a team's Q has no action gap of each agent's own; give {key}=false")
        if self.td_lambda and not self.shares_reward:
            raise ValueError(
                "learner.td_lambda: only vdn and qmix have λ-returns; to look ahead, give replay.n_step"
            )
        if self.td_lambda and replay.n_step > 1:
            raise ValueError(
                f"replay.n_step: {replay.n_step}, but learner.td_lambda mixes returns of all lengths; "
                "leave one of the two out"
            )

    def check_population(self, parts: str, loss: str) -> None:
        if loss == "rlbc":
            raise ValueError(
                "population.transfer.loss: rlbc needs a policy beside the Q values, and this algo has none; "
                "give population.transfer.loss=plain"
            )


def _algorithm(summary: str, **choices: tuple[object, ...]) -> Algorithm:
    return Algorithm(summary, QSettings, {"mixer": ("none",), "head": ("scalar", "c51", "iqn")} | choices)


ALGORITHMS = {
    "dqn": _algorithm("deep Q-learning; independent learners on a multi-agent task", head=("scalar",)),
    "pal": _algorithm(
        "persistent advantage learning: DQN with a target that widens the gaps between actions",
        head=("scalar",),
        pal=(True,),
    ),
    "c51": _algorithm("DQN that learns a categorical distribution of returns", head=("c51",)),
    "iqn": _algorithm(
        "implicit quantile networks: DQN that learns the quantiles of returns",
        head=("iqn",),
    ),
    "rainbow": _algorithm(
        "C51 or IQN with double, dueling, noisy layers, n-step returns and prioritised replay",
        head=("c51", "iqn"),
    ),
    "r2d2": _algorithm(
        "DQN with an LSTM, which learns from prioritised sequences",
        lstm=(True,),
    ),
    "vdn": _algorithm("value decomposition: the team's Q is the mean of its agents'", mixer=("vdn",)),
    "qmix": _algorithm(
        "the team's Q is a monotonic function of its agents', which depends on the global state",
        mixer=("qmix",),
    ),
}
