"""A square matrix of results between players, in colour and in numbers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from .looks import INK, label, shortened
from .tables import decimals_for, number

MOST_WRITTEN = 12  # rows, beyond which the numbers would not fit in their cells


def draw_matrix(
    axes: Axes, values: np.ndarray, names: Sequence[str], title: str, even: float | None = None
) -> None:
    """NaN is left blank. With `even`, the colours diverge from that value."""
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
    if even is not None:
        reach = max(high - even, even - low, 1e-9)
        low, high = even - reach, even + reach
    colours = "viridis" if even is None else "RdBu"
    edges = np.arange(len(names) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_invalid(values), cmap=colours, vmin=low, vmax=high)
    labels = shortened(names, 22)
    axes.set_xticks(range(len(names)), labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)
    axes.set_title(label(title, 48))
    axes.invert_yaxis()
    axes.grid(False)
    if len(names) > MOST_WRITTEN:
        axes.figure.colorbar(mesh, ax=axes)
        return
    decimals = min(3, decimals_for(known.tolist()))
    for row, column in np.argwhere(np.isfinite(values)).tolist():
        value = values[row, column]
        dark = np.dot(mesh.to_rgba(value)[:3], [0.3, 0.6, 0.1]) < 0.5
        axes.text(
            column, row, number(value, decimals), ha="center", va="center", color="white" if dark else INK
        )
