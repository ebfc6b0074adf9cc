"""What `covey crossplay` prints, and its page."""

from pathlib import Path

import numpy as np

from ..policies.crossplay import Crossplay, Estimate
from .figures import panels, render, styled
from .heat_map import draw_matrix
from .options import Options
from .page import Page
from .tables import NOTHING, Entry, Table, decimals_for, number, with_interval


def sections(found: Crossplay) -> list[tuple[str, Table]]:
    """Each table under its title."""
    names = [f"{index}: {run}" for index, run in enumerate(found["runs"], 1)]
    numbers = [str(index + 1) for index in range(len(names))]
    listed = []
    for side, matrix in found["payoffs"].items():
        decimals = decimals_for(cell["mean"] for row in matrix for cell in row if cell)
        rows = [
            [name, *(_entry(cell, decimals) for cell in row)] for name, row in zip(names, matrix, strict=True)
        ]
        whose = f"The return of {side}" if found["competitive"] else "The team's return"
        listed.append(
            (f"{whose}, where the row plays {side} and the column the rest", Table(["", *numbers], rows))
        )
    if any(found["ratings"]):
        rows = [[name, _entry(rating, 0)] for name, rating in zip(names, found["ratings"], strict=True)]
        listed.append(("Ratings, in Elo points above their mean", Table(["Run", "Rating"], rows)))
    if not found["competitive"]:
        means = {"its own": found["self_play"], "another run's": found["cross_play"]}
        rows = [[name, number(mean, decimals_for(means.values()))] for name, mean in means.items()]
        listed.append(("The mean over pairings", Table(["A run's partner", "Return"], rows)))
    return listed


def method(found: Crossplay) -> str:
    return (
        f"Each pairing played the same {found['episodes']:,} episodes. Brackets are 95% intervals over "
        "these, and say nothing of the luck of a run's seed."
    )


def _entry(estimate: Estimate | None, decimals: int) -> Entry:
    return with_interval([estimate["mean"], *estimate["ci"]], decimals) if estimate else Entry(NOTHING)


def write_crossplay(found: Crossplay, folder: Path) -> Path:
    page = Page(folder, "Cross-play")
    page.text(f"On {found['env']}. {method(found)}")
    names = [Path(run).name or run for run in found["runs"]]
    names = names if len(set(names)) == len(names) else found["runs"]
    payoffs = found["payoffs"]
    with styled(Options()):
        figure, axes = panels(len(payoffs), min(2, len(payoffs)), 3.2)
        for own, (side, matrix) in zip(axes, payoffs.items(), strict=True):
            means = np.array([[cell["mean"] if cell else np.nan for cell in row] for row in matrix])
            draw_matrix(
                own, means, names, f"Return of {side}" if found["competitive"] else "The team's return"
            )
            own.set(ylabel="plays it" if found["competitive"] else f"plays {side}", xlabel="plays the rest")
        page.figure("payoffs", render(figure), "A cell is blank where a run has not learned its part.")
    for title, table in sections(found):
        page.heading(title)
        page.table(table)
    page.attach("crossplay.json", dict(found))
    return page.write()
