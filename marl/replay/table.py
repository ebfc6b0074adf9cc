"""An append-only ring of rows. A row never changes once written, so a checkpoint need save it only once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    shape: tuple[int, ...]  # of one row
    dtype: str


class Table:
    """Rows are numbered from the start of the run; those from `start` to `stop` are still held."""

    def __init__(self, capacity: int, columns: Mapping[str, Column]) -> None:
        self.capacity = capacity
        self.start = self.stop = 0
        self.columns = {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in columns.items()}

    def spans(self, start: int, stop: int) -> list[tuple[slice, slice]]:
        """Where rows `start` to `stop` lie in the ring, and where in that range: one piece or two."""
        pieces = []
        done = 0
        while start + done < stop:
            at = (start + done) % self.capacity
            count = min(stop - start - done, self.capacity - at)
            pieces.append((slice(at, at + count), slice(done, done + count)))
            done += count
        return pieces

    def append(self, rows: Mapping[str, np.ndarray]) -> None:
        count = len(next(iter(rows.values())))
        for ring, given in self.spans(self.stop, self.stop + count):
            for name, column in self.columns.items():
                column[ring] = rows[name][given]
        self.grow(count)

    def grow(self, count: int) -> None:
        """By rows that have been written in place."""
        self.stop += count
        self.start = max(self.start, self.stop - self.capacity)

    def read(self, start: int, stop: int) -> dict[str, np.ndarray]:
        rows = np.arange(start, stop) % self.capacity
        return {name: column[rows] for name, column in self.columns.items()}

    def clear(self, at: int) -> None:
        self.start = self.stop = at
