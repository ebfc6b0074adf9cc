"""Who attends to whom, drawn from the weights that the run stored when it ended."""

import json
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from .figures import panels, render
from .looks import INK, label, look
from .page import Page
from .records import Record, Shape, damaged
from .tables import Table, number

MAX_LABELS = 32


class _Attention(Shape):
    """What `training/attention.py` stores."""

    agents: list[str]
    steps: int
    weights: list[list[float]]
    rovers: dict[str, list[float]]


def add_attention(page: Page, record: Record, file: Path) -> None:
    page.heading("Attention")
    if record.result is None:
        page.text("There is no map yet: a run stores its critic's weights when it ends.", "note")
        return
    if not file.is_file():
        page.text(
            f"There is no map, as the run has no {file.name}. A run of format 1 did not store one; "
            "`covey resume` with a few more steps makes it, unless the team has over 2,000 agents.",
            "note",
        )
        return
    stored = _read(file)
    if len(stored.agents) < 2:
        page.text("A lone agent has nobody to attend to.", "note")
        return
    caption = (
        "Each row is the weight that an agent's critic gives to the others at the end of the run, averaged "
        f"over heads and {stored.steps:,} of the latest steps."
    )
    rovers = {kind: np.array(weights) for kind, weights in stored.rovers.items()}
    uniform = 1 / (len(stored.agents) - 1)
    columns = 2 if rovers else 1
    figure, axes = panels(columns, columns, 3.1 if len(stored.agents) <= 8 else 3.6)
    _draw_map(axes[0], np.array(stored.weights), [label(name, 20) for name in stored.agents])
    if rovers:
        _draw_heads(axes[1], rovers, uniform)
        caption += (
            " Pairs change with each episode, so a tower is named for the rover that it guides. "
            "Right: the weight that a rover gives to one agent of each kind."
        )
    page.figure("attention", render(figure), caption)
    if rovers:
        rows = [[kind, *(number(x, 3) for x in (*own, own.mean()))] for kind, own in rovers.items()]
        heads = [f"Head {head}" for head in range(1, len(rows[0]) - 1)]
        rows.append(["uniform", *[number(uniform, 3)] * (len(heads) + 1)])
        page.table(Table(["A rover's weight on", *heads, "Mean"], rows))


def _read(file: Path) -> _Attention:
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, OSError):
        raise damaged(file, "it holds no JSON") from None
    stored = _Attention.check(content, file)
    square = {len(stored.weights), *map(len, stored.weights)} == {len(stored.agents)}
    if not square or len({len(weights) for weights in stored.rovers.values()}) > 1:
        raise damaged(file, "some of its weights are missing")
    return stored


def _draw_map(axes: Axes, matrix: np.ndarray, names: list[str]) -> None:
    count = len(names)
    edges = np.arange(count + 1) - 0.5
    others = np.ma.masked_array(matrix, np.eye(count, dtype=bool))
    top = max(matrix.max(), min(1, 2 / (count - 1)))  # so that uniform attention does not look strong
    mesh = axes.pcolormesh(edges, edges, others, cmap="Blues", vmin=0, vmax=top)
    if count > MAX_LABELS:
        mesh.set_rasterized(True)
    else:
        mesh.set(edgecolor="white", linewidth=0.3)
    ticks = range(0, count, -(-count // MAX_LABELS))
    size = "medium" if count <= 16 else "x-small"
    axes.set_xticks(ticks, [names[tick] for tick in ticks], rotation=90, fontsize=size)
    axes.set_yticks(ticks, [names[tick] for tick in ticks], fontsize=size)
    axes.set(title="Who (row) attends to whom (column)", facecolor="#dddddd", aspect="equal", anchor="N")
    axes.set_ylim(count - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.04, 0, 0.04, 1)))
    bar.ax.spines[:].set_visible(False)
    if bar.solids:
        bar.solids.set(rasterized=False, edgecolor="face")


def _draw_heads(axes: Axes, kinds: dict[str, np.ndarray], uniform: float) -> None:
    width = 0.8 / len(kinds)
    heads = np.arange(max(map(len, kinds.values()))) + 1
    for index, (kind, weights) in enumerate(kinds.items()):
        places = heads + (index - (len(kinds) - 1) / 2) * width
        axes.bar(places, weights, width, color=look(index).color, label=kind)
    axes.axhline(uniform, color=INK, linestyle="--", linewidth=0.8, label="uniform")
    axes.legend(loc="upper center", ncols=2, borderaxespad=0, handlelength=1.4)
    axes.set(title="Do rovers find their own tower?", xlabel="Head", ylabel="Weight", xticks=heads)
    axes.set_ylim(0, 1.3 * max(uniform, *(weights.max() for weights in kinds.values())))
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(1, axes.get_ylim()[1])])
    axes.grid(False, axis="x")
