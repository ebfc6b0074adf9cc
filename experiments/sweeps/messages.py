"""What a sweep asks of a worker, and what the worker answers."""

from typing import Any, Literal, NamedTuple

from ..storage.manifest import Cell, Entry

Action = Literal["check", "train", "resume"]
# In the settings of a check: those of the run that the cell's are to be forked from.
TRUNK = "trunk"


class Job(NamedTuple):
    key: Cell | Entry  # the cell to check, or the run to train or resume
    action: Action
    settings: dict[str, Any]


class Cost(NamedTuple):
    """Of each run of a cell."""

    steps: int
    cores: int


class Message(NamedTuple):
    """`content` is a count for "step", a `Cost` for a check that is "done", and otherwise text.

    A job's last message is "done", "refused" or "failed". "moved" says that it goes on on another node.
    """

    kind: Literal["step", "warning", "moved", "done", "refused", "failed"]
    content: Any

    @property
    def is_last(self) -> bool:
        return self.kind in ("done", "refused", "failed")
