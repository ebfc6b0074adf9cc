"""What a central critic is shown of the opponents, whose steps are stored but not learned from."""

import numpy as np
import torch

from .batch import Batch
from .windows import Rows

# Further bits of a transition's flags: an opponent acted in it, and has a next state.
WATCHED = 32
WATCHED_NEXT = 64


def note_opponents(flags: np.ndarray, slots: np.ndarray, acted: np.ndarray, goes_on: np.ndarray) -> None:
    flags[slots] |= (acted * WATCHED + goes_on * WATCHED_NEXT).astype(np.uint8)


def with_opponents(batch: Batch, rows: Rows, first: np.ndarray, last: np.ndarray) -> Batch:
    """`batch` holds the windows from the slots `first` to `last` [P, B].

    Where no transition follows, as at a time limit, an opponent is taken to repeat its action.
    """
    following = rows.successor[last]
    following = np.where(following >= 0, following % len(rows.flags), last)
    arrays = rows.flags[first] & WATCHED > 0, rows.flags[last] & WATCHED_NEXT > 0, rows.action[following]
    watched, next_watched, next_action = (
        torch.from_numpy(np.moveaxis(x, 1, -1).astype(np.float32, order="C")).to(batch.present.device)
        for x in arrays
    )
    return batch._replace(watched=watched, next_watched=next_watched, next_action=next_action)
