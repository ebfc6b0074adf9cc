"""The `population` section of a config. `docs/populations.md` explains each key. Does not import torch."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, field_validator, model_validator

from ..envs.errors import did_you_mean
from ..marl.schedules import check_schedule
from ..marl.settings import LearnerSettings, Mark, Section
from .members import N_STEP, Member, Variety, is_number, is_whole, not_by_member
from .search import Range, spread_shares

RULES = ("uniform", "softmax", "eps_greedy")
METHODS = ("distill", "copy", "copy_or_distill", "mutual", "reset", "extra_updates", "none")
# The methods in which a student takes its teacher's settings, perturbed.
PERTURBING = ("distill", "copy", "copy_or_distill")
# Sets the draws of `population.search` apart from others of the same seed.
SEARCH_STREAM = 17


def _choice_or_function(key: str, value: str, choices: tuple[str, ...]) -> str:
    if ":" in value:
        return value
    if (choice := value.lower().replace("-", "_")) in choices:
        return choice
    raise ValueError(
        f"{key}: {value!r} is not one of {', '.join(choices)}, nor a module:function of your own"
        + did_you_mean(value, choices)
    )


class ScoreSettings(Section):
    source: Literal["training", "evaluation"] = "training"
    window: int = Field(default=5, ge=1)
    role: str | None = None
    episodes: Annotated[int, Field(ge=1)] | Literal["by_length"] | None = None
    reset: bool = False


class SelectionSettings(Section):
    rule: str = "softmax"
    temperature: float | str = 1.0
    epsilon: float | str = 0.1
    standardize: bool = True
    floor: float = Field(default=0.3, ge=0, le=1)
    every: int | None = Field(default=None, ge=1)

    @field_validator("rule")
    @classmethod
    def _known_rule(cls, rule: str) -> str:
        return _choice_or_function("population.selection.rule", rule, RULES)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_schedule("population.selection.temperature", self.temperature, lambda x: x > 0, "above 0")
        check_schedule("population.selection.epsilon", self.epsilon, lambda x: 0 <= x <= 1, "from 0 to 1")
        return self


class TransferSettings(Section):
    method: str = "distill"
    trigger: Literal["fixed", "adaptive"] = "fixed"
    every: int = Field(default=5000, ge=1)
    delay: int = Field(default=0, ge=0)  # intervals that pass without a transfer at first
    threshold: float = Field(default=0.8, gt=0, le=1)
    least_gap: int = Field(default=1000, ge=1)
    teacher: Literal["best", "random", "worst", "ensemble"] = "best"
    students: Literal["all", "worst", "in_turn"] = "all"
    share: float = Field(default=0.25, gt=0, le=0.5)

    parts: Literal["both", "policy", "critics"] = "both"
    loss: Literal["plain", "rlbc"] = "plain"
    kl_weight: float = Field(default=0.8, ge=0, le=1)
    lr: float = Field(default=1e-3, gt=0)
    batch_size: int = Field(default=256, ge=1)
    epochs: int = Field(default=5, ge=1)
    batches: Annotated[int, Field(ge=1)] | Literal["replay"] = 60
    reinitialize: bool = False
    recover: bool = False
    pull: float = Field(default=0.0, ge=0)
    pull_steps: int | None = Field(default=None, ge=1)
    inherit_returns: bool = False
    evaluate_first: bool = False

    perturb: list[str] = []
    perturb_factor: float = Field(default=1.25, gt=1)
    redraw: float = Field(default=0.1, ge=0, le=1)
    audit_returns: bool = False
    audit_after: int | None = Field(default=None, ge=1)

    @field_validator("method")
    @classmethod
    def _known_method(cls, method: str) -> str:
        return _choice_or_function("population.transfer.method", method, METHODS)

    @field_validator("perturb")
    @classmethod
    def _known_keys(cls, given: list[str]) -> list[str]:
        keys = [key.strip().lower().replace("-", "_") for key in given]
        if unknown := [key for key in keys if key not in Member.model_fields]:
            raise ValueError(f"population.transfer.perturb: {not_by_member(unknown[0])}")
        return keys

    @property
    def first_wait(self) -> int:
        """The fewest steps from the end of the warm-up to the first transfer."""
        return (1 + self.delay) * (self.every if self.trigger == "fixed" else self.least_gap)

    @property
    def has_teacher(self) -> bool:
        return self.method not in ("mutual", "reset", "extra_updates", "none")

    @model_validator(mode="after")
    def _check(self) -> Self:
        key = "population.transfer"
        if self.perturb and self.method not in PERTURBING:
            raise ValueError(
                f"{key}.perturb: method={self.method} does not perturb; give {key}.method=copy or distill, "
                f"or {key}.perturb=[]"
            )
        if self.parts == "critics" and (self.loss == "rlbc" or self.method == "extra_updates"):
            what = "loss=rlbc" if self.loss == "rlbc" else "method=extra_updates"
            raise ValueError(f"{key}.parts: {what} trains the policy, so give both or policy, not critics")
        if self.parts != "both" and self.method in ("copy", "mutual", "reset"):
            raise ValueError(
                f"{key}.parts: method={self.method} always covers both; use distill for one part"
            )
        if self.teacher == "ensemble" and self.has_teacher and self.method != "distill":
            raise ValueError(f"{key}.teacher: an ensemble can only be distilled; give {key}.method=distill")
        if self.pull and not self.has_teacher:
            raise ValueError(f"{key}.pull: method={self.method} has no teacher to pull towards; give distill")
        if self.students != "all" and self.method == "extra_updates":
            raise ValueError(f"{key}.students: method=extra_updates updates every member; give all")
        return self


class TeacherSettings(Section):
    """The `teachers` section: finished runs that teach every member. See `docs/distilling.md`."""

    runs: list[str] = []
    weight: float | str = "linear:20000,1,0"
    only: bool = False
    replay: bool = False

    @field_validator("runs", mode="before")
    @classmethod
    def _listed(cls, runs: Any) -> Any:
        return [runs] if isinstance(runs, str) else runs

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_schedule("teachers.weight", self.weight, lambda weight: weight >= 0, "of 0 or more")
        if self.only and not self.runs:
            raise ValueError("teachers.only: there is nobody to learn from; name a run in teachers.runs")
        if self.replay and not self.only:
            raise ValueError("teachers.replay: only a pure imitation learns from it; give teachers.only=true")
        return self


class PopulationSettings(Section):
    size: int | None = Field(default=None, ge=1, le=4096)
    members: list[Member] | None = None
    search: dict[str, Range] = {}
    score: ScoreSettings = ScoreSettings()
    selection: SelectionSettings = SelectionSettings()
    transfer: TransferSettings = TransferSettings()

    @field_validator("search", mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """`learner.lr` and `replay.n_step` will do for `lr` and `n_step`."""
        if not isinstance(given, dict):
            return given
        search = {}
        for key, value in given.items():
            search |= value if key in ("learner", "replay") and isinstance(value, dict) else {key: value}
        if unknown := [key for key in search if key not in Member.model_fields]:
            raise ValueError(f"population.search: {not_by_member(str(unknown[0]))}")
        return {key: value for key, value in search.items() if value is not None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.members == []:
            raise ValueError("population.members: the list is empty; give at least one member, or null")
        if self.members and self.size not in (None, len(self.members)):
            raise ValueError(
                f"population.size: {self.size}, but population.members lists {len(self.members)}; "
                "give only one of the two"
            )
        if self.search and not (self.size or self.members):
            raise ValueError(
                "population.search: needs members to search with; give population.size, such as 8"
            )
        for key, bounds in self.search.items():
            if not (bounds.choice or is_number(key)):
                raise ValueError(f"population.search.{key}: it is not a number; give a choice")
            for value in bounds.ends:
                try:
                    Member(**{key: value})
                except ValidationError as refusal:
                    reason = refusal.errors()[0]["msg"].lower()
                    raise ValueError(
                        f"population.search.{key}: {value!r} is not allowed; its {reason}"
                    ) from None
        return self

    @property
    def count(self) -> int:
        return len(self.members) if self.members else self.size or 1

    def starts(self, seed: int) -> list[Member]:
        """What each member begins with: its entry in `members`, and for the rest of `search`, a draw."""
        drawn: list[dict[str, Any]] = [{} for _ in range(self.count)]
        for key, bounds in self.search.items():
            rng = np.random.default_rng([seed, SEARCH_STREAM, *key.encode()])
            for values, share in zip(drawn, spread_shares(self.count, rng), strict=True):
                values[key] = bounds.at(key, share, is_whole(key))
        listed = self.members or [Member()] * self.count
        return [Member(**values | member.model_dump()) for values, member in zip(drawn, listed, strict=True)]

    def learners(self, learner: LearnerSettings, seed: int = 0) -> list[LearnerSettings]:
        """Each member's whole settings at the start."""
        if foreign := sorted(self.search.keys() - {N_STEP, *type(learner).model_fields}):
            raise ValueError(f"population.search: this algo has no {foreign[0]}; leave it out")
        return [member.over(learner) for member in self.starts(seed)]

    def changing(self, learner: LearnerSettings) -> tuple[str, ...]:
        """The keys that a student takes from its teacher, perturbed."""
        keys = dict.fromkeys([*self.transfer.perturb, *self.search])
        return tuple(key for key in keys if key not in learner.marked(Mark.SHAPE))

    def variety(self, learner: LearnerSettings, n_step: int, seed: int) -> Variety:
        """`n_step` is the replay's."""
        starts = self.starts(seed)
        changing = self.changing(learner)
        varied = frozenset(changing).union(*(member.model_dump() for member in starts))
        n_steps = tuple(member.n_step or (n_step if N_STEP in changing else None) for member in starts)
        most = {}
        for key in varied.intersection(learner.marked(Mark.PACE)):
            values = [getattr(member, key) or getattr(learner, key) for member in starts]
            values += self.search[key].ends if key in self.search else []
            most[key] = type(getattr(learner, key))(max(values))
        return Variety(n_steps, varied, changing, learner.model_copy(update=most) if most else None)
