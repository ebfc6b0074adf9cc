"""The base of every section of a config, and the marks that say how a key is treated."""

from enum import Enum, auto
from typing import Any

from pydantic import BaseModel, ConfigDict


class Mark(Enum):
    """Put on a field, as in `lr: Annotated[float, Mark.TUNABLE]`. On a section it covers all its keys."""

    # Keys of a run. Without one of the first two, a key cannot change once the run has begun.
    RESUMABLE = auto()  # `resume` may change it
    FREE = auto()  # it changes nothing that is learned, so the runs of one study may differ in it
    INHERITED = auto()  # a study's later seeds take it from the first, in case a default has changed since
    PATH = auto()  # it names a file or folder, so the word `none` is a name like any other

    # Keys of a learner. Without a mark, members may differ in a key, and it may change during a run.
    TUNABLE = auto()  # members that differ in it still fit in one `Learner`, which holds a value for each
    SHAPE = auto()  # members may differ in it, but each keeps its own, and cannot then copy the other
    STRUCTURE = auto()  # it decides what a weight means, so `init_from` needs it to be the same
    COMMON = auto()  # it is one for all members and for good, like a `STRUCTURE` that is no `SHAPE`
    PACE = auto()  # it says how much is learned, so the batches are cut for the member that wants most


class Section(BaseModel):
    """Settings that cannot be changed once made.

    A field's own default is what a stored run gets if it lacks the key, so it never changes. What a new run
    gets is in `experiments/config/defaults.yaml`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def marked(cls, mark: Mark) -> list[str]:
        """The dotted keys that carry `mark`. A marked section is named as a whole."""
        keys = []
        for name, field in cls.model_fields.items():
            if mark in field.metadata:
                keys.append(name)
            elif isinstance(field.default, Section):
                keys += [f"{name}.{key}" for key in field.default.marked(mark)]
        return keys

    def marked_values(self, mark: Mark, *, but: Mark | None = None) -> dict[str, Any]:
        """The values of the keys that carry `mark` and not `but`, nested as in a config."""
        excluded = None if but is None else _selection(self.marked(but))
        return self.model_dump(include=_selection(self.marked(mark)), exclude=excluded)


def _selection(keys: list[str]) -> dict[str, Any]:
    """Dotted keys in the form of pydantic's `include` and `exclude`."""
    selection: dict[str, Any] = {}
    for key in keys:
        *sections, name = key.split(".")
        inner = selection
        for section in sections:
            inner = inner.setdefault(section, {})
        inner[name] = True
    return selection
