"""What every family's settings have, and what the rest of covey may ask of them."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ...envs.errors import did_you_mean
from ...envs.spaces.spec import Spec
from ..schedules import Scales, check_schedule, value_at
from ..user_parts import is_own
from .section import Mark, Section

Hyperparameter = Annotated[float, Mark.TUNABLE]


def only_with(need: str, met: object, *keys: str) -> dict[str, str]:
    """A part of a section's `idle`."""
    return {} if met else dict.fromkeys(keys, need)


def only_for_box(spec: Spec, *keys: str) -> dict[str, str]:
    return only_with("an agent with Box actions", not spec.all_discrete, *keys)


def only_for_discrete(spec: Spec, *keys: str) -> dict[str, str]:
    return only_with("an agent with discrete actions", spec.choices, *keys)


class ReplaySettings(Section):
    capacity: int = Field(default=1_000_000, ge=1)
    start: int = Field(default=1000, ge=0)
    n_step: int = Field(default=1, ge=1, le=1000)
    recency: float | str = 1.0
    prioritized: bool = False
    alpha: float = Field(default=0.6, ge=0, le=1)
    beta: float | str = "linear:100000,0.4,1"
    epsilon: float = Field(default=1e-3, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_schedule("replay.beta", self.beta, lambda beta: 0 <= beta <= 1, "from 0 to 1")
        check_schedule("replay.recency", self.recency, lambda power: 1 <= power <= 100, "from 1 to 100")
        return self

    def idle(self) -> dict[str, str]:
        return only_with("replay.prioritized=true", self.prioritized, "alpha", "beta", "epsilon")


class LearnerSettings(Section):
    """The `learner` section. Each family of algorithms has a subclass with its own keys."""

    # What checkpoints call these settings, and the `Learner` in `algorithms/` that they build.
    FAMILY: ClassVar[str]
    LEARNER: ClassVar[str]
    OWN_ALGORITHM: ClassVar[bool] = False  # whether a user's class changes that learner's formulas

    hidden: Annotated[int, Mark.SHAPE, Mark.STRUCTURE] = Field(default=64, ge=1)
    depth: Annotated[int, Mark.SHAPE, Mark.STRUCTURE] = Field(default=2, ge=1, le=32)
    layer_norm: Annotated[bool, Mark.SHAPE, Mark.STRUCTURE] = False
    activation: Annotated[Literal["relu", "leaky_relu"], Mark.SHAPE, Mark.STRUCTURE] = "relu"
    share_weights: Annotated[bool, Mark.STRUCTURE] = False
    agent_ids: Annotated[bool, Mark.STRUCTURE] = True
    encoder: Annotated[Literal["none", "grid", "board", "small", "nature"] | str, Mark.STRUCTURE] = "none"
    network: Annotated[str | None, Mark.STRUCTURE] = None
    extra_loss: Annotated[str | None, Mark.COMMON] = None
    lstm: Annotated[bool, Mark.STRUCTURE] = False
    sequence: Annotated[int, Mark.COMMON] = Field(default=16, ge=1, le=10_000)

    lr: Hyperparameter = Field(default=1e-3, ge=0)
    lr_scale: Annotated[float | str, Mark.COMMON] = 1.0
    gamma: Hyperparameter = Field(default=0.99, ge=0, le=1)
    horizon_scale: Annotated[float | str, Mark.COMMON] = 1.0
    batch_size: Annotated[int, Mark.PACE] = Field(default=256, ge=1)

    observation_scaling: Annotated[Literal["running", "channels", "none"], Mark.STRUCTURE] = "running"
    observation_clip: float = Field(default=10.0, gt=0)
    reward_scaling: Annotated[Literal["robust", "scale", "standardize", "none"], Mark.COMMON] = "scale"

    @field_validator("encoder", "network", "extra_loss", "critic", check_fields=False)
    @classmethod
    def _a_choice_or_code(cls, value: str | None, info: ValidationInfo) -> str | None:
        kinds = cls.model_fields[info.field_name or ""].annotation
        literals = [kind for kind in (kinds, *get_args(kinds)) if get_origin(kind) is Literal]
        choices = [choice for literal in literals for choice in get_args(literal)]
        if value is None or value in choices or is_own(value):
            return value
        ours = f"{', '.join(choices)}, or " if choices else ""
        hint = did_you_mean(value, choices) or f"; give {ours}code of your own as file.py:name"
        raise ValueError(f"learner.{info.field_name}: {value!r} is not a choice{hint}")

    @model_validator(mode="after")
    def _check_scales(self) -> Self:
        check_schedule("learner.lr_scale", self.lr_scale, lambda scale: scale >= 0, "of 0 or more")
        check_schedule("learner.horizon_scale", self.horizon_scale, lambda scale: scale > 0, "above 0")
        return self

    @classmethod
    def member_keys(cls) -> list[str]:
        """Those in which the members of a population may differ."""
        common = {*cls.marked(Mark.COMMON), *cls.marked(Mark.STRUCTURE), "base"} - set(cls.marked(Mark.SHAPE))
        return [key for key in cls.model_fields if key not in common]

    @classmethod
    def changeable_keys(cls) -> list[str]:
        """Those of a member that may change during a run."""
        shapes = cls.marked(Mark.SHAPE)
        return [key for key in cls.member_keys() if key not in shapes]

    @property
    def update_rate(self) -> float:
        """In proportion to the updates that a step earns, between members whose other keys are equal."""
        raise NotImplementedError

    @property
    def slope(self) -> float:
        return 0.01 if self.activation == "leaky_relu" else 0.0

    @property
    def shape(self) -> dict[str, Any]:
        """What members must have in common to be computed by one `Learner`."""
        return self.model_dump(exclude=set(self.marked(Mark.TUNABLE)))

    @property
    def structure(self) -> dict[str, Any]:
        """What two learners must have in common for one to start from the other's weights."""
        return self.marked_values(Mark.STRUCTURE)

    @property
    def objective(self) -> tuple[float, ...]:
        """Q values mean the same thing only where this is the same."""
        return (self.gamma,)

    @property
    def has_stock_layers(self) -> bool:
        """Whether any layers are covey's own, and not the user's."""
        return self.lstm or not self.network or not (self.encoder == "none" or is_own(self.encoder))

    @property
    def history_size(self) -> int:
        """How many numbers an LSTM adds to what the other networks observe."""
        return self.hidden if self.lstm else 0

    @property
    def takes_sequences(self) -> bool:
        """Whether a batch holds runs of consecutive steps."""
        return self.lstm

    @property
    def tracks_observations(self) -> bool:
        """Whether observations are scaled by running statistics."""
        return self.observation_scaling in ("running", "channels")

    @property
    def uses_state(self) -> bool:
        """Whether training reads the environment's global state."""
        return False

    @property
    def shares_reward(self) -> bool:
        """Whether the agents' rewards are averaged, so that all must be scaled alike."""
        return False

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        """The keys that have no effect as the task and the others stand, each with what would give it one."""
        running = self.tracks_observations
        stock = self.has_stock_layers
        return (
            only_with("learner.observation_scaling=running", running, "observation_clip")
            | only_with("learner.share_weights=true", self.share_weights, "agent_ids")
            | only_with("covey's own network", stock, "hidden", "depth", "layer_norm", "activation")
            | only_with("learner.lstm=true", self.takes_sequences, "sequence")
        )

    def scales_at(self, step: int) -> Scales:
        return Scales(value_at(self.lr_scale, step), value_at(self.horizon_scale, step))

    def exploration_at(self, step: int) -> float:
        """The rate for a policy that explores by one, such as an ε or a noise's deviation."""
        return 0.0

    def actor_exploration(self, step: int, rank: float) -> float:
        """The rate of one of several actors, whose `rank` runs from 0 (the boldest) to 1."""
        return self.exploration_at(step)

    def check(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        """Raises ValueError if the complete settings do not go together, or do not suit the task."""
        if spec.turns and self.takes_sequences:
            raise ValueError(
                f"learner.{'lstm' if self.lstm else 'td_lambda'}: it needs agents that act at every step, "
                "and these take turns; leave it out, and put what a player must recall in its observation"
            )

    def check_population(self, parts: str, loss: str) -> None:
        """Raises ValueError if a population of these cannot distil in this way."""

    def why_not_distilled(self) -> str | None:
        """If members can be taught only by a copy."""
        return None

    def replay_bytes(self, spec: Spec, capacity: int) -> int:
        """What this learner stores beside a replay's rows."""
        return 0

    def stored(self) -> dict[str, Any]:
        return {"family": self.FAMILY} | self.model_dump()


class OffPolicySettings(LearnerSettings):
    tau: Hyperparameter = Field(default=0.01, gt=0, le=1)
    updates_per_step: Annotated[float, Mark.PACE] = Field(default=0.5, gt=0)
    update_every: Annotated[int, Mark.COMMON] = Field(default=1, ge=1)
    bonus: Annotated[float, Mark.COMMON] = Field(default=0.0, ge=0)
    bonus_lr: Annotated[float, Mark.COMMON] = Field(default=1e-3, gt=0)

    burn_in: Annotated[int, Mark.COMMON] = Field(default=4, ge=0, le=10_000)
    overlap: Annotated[float, Mark.COMMON] = Field(default=0.5, ge=0, lt=1)
    priority_mix: float = Field(default=0.9, ge=0, le=1)

    @property
    def update_rate(self) -> float:
        return self.updates_per_step

    @property
    def stride(self) -> int:
        """The steps from the start of one sequence to the next."""
        return max(1, round(self.sequence * (1 - self.overlap)))

    def sequences_in(self, capacity: int) -> int:
        """Each episode starts one too, so there are more than one to a stride."""
        return min(capacity, 2 * capacity // self.stride)

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        return (
            super().idle(spec, replay)
            | only_with("a learner.bonus", self.bonus, "bonus_lr")
            | only_with("replay.prioritized=true", replay.prioritized, "priority_mix")
            | only_with("learner.lstm=true", self.lstm, "burn_in")
            | only_with("learner.lstm=true", self.takes_sequences, "overlap", "priority_mix")
        )

    def check(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        super().check(spec, replay, copies)
        if replay.recency != 1 and (replay.prioritized or self.takes_sequences):
            raise ValueError(
                f"replay.recency: {replay.recency}, but this learner draws "
                f"{'by priority' if replay.prioritized else 'whole sequences'}; leave it out"
            )
        # A step stores up to two states, and a stack's older frames must still be held.
        least = 2 * copies * (self.sequence + 2 * spec.frames)
        if self.takes_sequences and replay.capacity < least:
            raise ValueError(
                f"replay.capacity: {replay.capacity} is too small for learner.sequence={self.sequence} "
                f"and num_envs={copies}; give at least {least}"
            )

    def replay_bytes(self, spec: Spec, capacity: int) -> int:
        memory = 4 * spec.num_agents * (2 * self.hidden + spec.choices + spec.action_size)
        return self.sequences_in(capacity) * memory if self.lstm else 0


class ActorCriticSettings(OffPolicySettings):
    """For a policy beside one of the critics in `nn/critics.py`."""

    critic_hidden: Annotated[int | None, Mark.SHAPE] = Field(default=None, ge=1)
    policy_output_scale: float = Field(default=1.0, ge=0)
    critic: Annotated[Literal["local", "attention", "uniform", "concat"] | str, Mark.STRUCTURE] = "local"
    heads: Annotated[int, Mark.SHAPE] = Field(default=4, ge=1)
    neighbours: Annotated[int | None, Mark.COMMON] = Field(default=None, ge=1)
    position: Annotated[list[int], Mark.COMMON] = []
    twin_critics: Annotated[bool, Mark.STRUCTURE] = True
    critic_lr: Annotated[float | None, Mark.TUNABLE] = Field(default=None, ge=0)
    logit_penalty: float = Field(default=0.0, ge=0)
    weight_decay: float = Field(default=0.0, ge=0)
    critic_gradient_clip: float | None = Field(default=None, gt=0)
    policy_gradient_clip: float | None = Field(default=None, gt=0)

    @property
    def critic_width(self) -> int:
        return self.critic_hidden or self.hidden

    @property
    def shape(self) -> dict[str, Any]:
        return super().shape | self._heads_if_used

    @property
    def structure(self) -> dict[str, Any]:
        return super().structure | {"critic_hidden": self.critic_width} | self._heads_if_used

    @property
    def has_stock_layers(self) -> bool:
        encodes_for_own_critic = is_own(self.critic) and self.encoder != "none"
        return super().has_stock_layers or self.critic in ("attention", "uniform") or encodes_for_own_critic

    @property
    def _heads_if_used(self) -> dict[str, int | None]:
        return {"heads": self.heads if self.critic == "attention" else None}

    def idle(self, spec: Spec, replay: ReplaySettings) -> dict[str, str]:
        attends = self.critic == "attention"
        return (
            super().idle(spec, replay)
            | only_with("learner.neighbours", self.neighbours, "position")
            | only_with("learner.critic=attention", attends, "heads", "neighbours", "position")
            | only_with("covey's own network", not self.network, "policy_output_scale")
        )

    def neighbours_among(self, agents: int) -> int | None:
        """How many others each agent's critic attends to, unless that is all of them."""
        limited = self.critic == "attention" and self.neighbours and self.neighbours < agents - 1
        return self.neighbours if limited else None

    def check(self, spec: Spec, replay: ReplaySettings, copies: int) -> None:
        super().check(spec, replay, copies)
        agent = min(spec.agents, key=lambda agent: agent.obs_size)
        if outside := [index for index in self.position if not 0 <= index < agent.obs_size]:
            raise ValueError(
                f"learner.position: {outside[0]} is not in the observation of {agent.name}, which has "
                f"{agent.obs_size} numbers; give its coordinates' indices, from 0 to {agent.obs_size - 1}"
            )

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.critic == "attention" and self.critic_width % self.heads:
            raise ValueError(
                f"learner.heads: {self.heads} heads do not divide the width {self.critic_width}; "
                f"give a learner.hidden that is a multiple of {self.heads}"
            )
        return self


class Algorithm(NamedTuple):
    """A name for a family's settings. Its defaults are in `experiments/config/defaults.yaml`."""

    summary: str
    settings: type[LearnerSettings]
    # The values that `learner` keys may have under this name. The first of each is its default.
    choices: dict[str, tuple[Any, ...]] = {}
