"""What a member may do differently from the others. Does not import torch."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_args

import numpy as np
from pydantic import Field, ValidationError, create_model, model_validator
from pydantic.fields import FieldInfo

from ..envs.errors import did_you_mean
from ..marl.settings import FAMILIES, LearnerSettings, Mark
from ..marl.settings.learner import OffPolicySettings
from .search import Sparse

# The one key of the `replay` section that a member may have its own value of.
N_STEP = "n_step"
# The keys that give the rate at which a policy explores.
EXPLORATION = ("noise", "epsilon")


def _optional(field: FieldInfo) -> Any:
    given: Any = field.annotation
    kind = given | None
    return Annotated[kind, *field.metadata] if field.metadata else kind, None


_FIELDS = {key: family.model_fields[key] for family in FAMILIES.values() for key in family.member_keys()}
_MemberKeys: type[Sparse] = create_model(
    "MemberKeys", __base__=Sparse, **{key: _optional(field) for key, field in _FIELDS.items()}
)


class Member(_MemberKeys):
    """What one member does differently from the `learner` section, and from `replay.n_step`."""

    n_step: int | None = Field(default=None, ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _refuse_common_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields and _is_learners(key):
                raise ValueError(not_by_member(key))
        return given

    def over(self, learner: LearnerSettings) -> LearnerSettings:
        own = self.model_dump(exclude={N_STEP})
        if foreign := sorted(own.keys() - type(learner).model_fields.keys()):
            raise ValueError(f"population.members: this algo has no {foreign[0]}; leave it out")
        return with_values(learner, own)


def with_values(settings: LearnerSettings, own: Mapping[str, Any]) -> LearnerSettings:
    """A checked copy. A new width or learning rate reaches the critics too, in the proportion that it had."""
    common = settings.model_dump()
    values = common | dict(own)
    if common.get("critic_hidden") and "critic_hidden" not in own:
        values["critic_hidden"] = max(1, common["critic_hidden"] * values["hidden"] // settings.hidden)
    if common.get("critic_lr") and settings.lr and "lr" in own and "critic_lr" not in own:
        values["critic_lr"] = common["critic_lr"] * own["lr"] / settings.lr
    return type(settings)(**values)


def has_own_windows(settings: LearnerSettings) -> bool:
    """Whether members can differ in `n_step`: sequences and rollouts are cut alike for all."""
    return isinstance(settings, OffPolicySettings) and not settings.takes_sequences


def is_whole(key: str) -> bool:
    return Member.model_fields[key].annotation == int | None


def is_number(key: str) -> bool:
    return not {int, float}.isdisjoint(get_args(Member.model_fields[key].annotation))


def not_by_member(key: str) -> str:
    """Why `key` is none of a `Member`'s."""
    if _is_learners(key):
        return f"all members have the same {key}; set learner.{key}"
    return f"{key!r} is not a member's setting{did_you_mean(key, Member.model_fields)}"


def _is_learners(key: str) -> bool:
    return any(key in family.model_fields for family in FAMILIES.values())


class Variety(NamedTuple):
    """How the members differ, beyond what their `LearnerSettings` say."""

    n_steps: tuple[int | None, ...] = ()  # each member's at the start
    varied: frozenset[str] = frozenset()  # the keys in which they differ or may come to
    changing: tuple[str, ...] = ()  # those that transfers pass on and perturb
    fastest: LearnerSettings | None = None  # if keys marked `PACE` vary: with the most that each can be

    def needs_own_cohorts(self, learner: LearnerSettings) -> bool:
        """Whether a key will change of which a `Learner` holds only one value."""
        return bool(set(self.changing) - {N_STEP, *learner.marked(Mark.TUNABLE)})

    def changed(self, old: LearnerSettings, values: Mapping[str, Any]) -> LearnerSettings:
        """A member's settings with other `values` in mid-run. Raises ValueError if it cannot have them."""
        free = [*old.marked(Mark.TUNABLE), *self.changing]
        if has_own_windows(old):
            free.append(N_STEP)
        if fixed := [key for key in values if key not in free]:
            raise ValueError(
                f"{fixed[0]} cannot change in this run, where {', '.join(dict.fromkeys(free))} can; to "
                "change another that is not a network's shape, name it in population.search"
            )
        own = {key: x.item() if isinstance(x, np.generic) else x for key, x in values.items()}
        try:
            Member(n_step=own.pop(N_STEP, None))
            new = with_values(old, own)
        except ValidationError as refusal:
            raise ValueError(f"{dict(values)} does not fit: {refusal.errors()[0]['msg']}") from None
        for key in new.marked(Mark.PACE) if self.fastest else ():
            if getattr(new, key) > (most := getattr(self.fastest, key)):
                raise ValueError(f"{key} cannot rise above {most}, where its range ends")
        return new

    def allows(self, old: LearnerSettings, key: str, value: Any) -> bool:
        try:
            self.changed(old, {key: value})
        except ValueError:
            return False
        return True
