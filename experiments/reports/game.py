"""A game's part of a run's report: ratings over time, and how its checkpoints did against each other."""

import numpy as np

from ...populations.ratings import ratings
from .figures import describe, draw, panels, render
from .heat_map import MOST_WRITTEN, draw_matrix
from .looks import INK, look, short
from .page import Page
from .records import EVENTS, Record, Shape


class _Matches(Shape):
    """What `training/ladder.py` logs."""

    step: int
    against: list[str | int]
    games: int
    wins: list[float]


def add_game(page: Page, record: Record) -> None:
    events = [_Matches.check(x, page.folder / EVENTS) for x in record.events if x["event"] == "matches"]
    if not events:
        return
    players = list(dict.fromkeys(["random", *(who for x in events for who in (*x.against, x.step))]))
    place = {player: index for index, player in enumerate(players)}
    wins = np.zeros((len(players), len(players)))
    for event in events:
        rivals = [place[rival] for rival in event.against]
        wins[place[event.step], rivals] = event.wins
        wins[rivals, place[event.step]] = event.games - np.array(event.wins)
    rated = ratings(wins)
    # The last evaluation's rivals have all met each other.
    shown = players if len(players) <= MOST_WRITTEN // 2 else [*events[-1].against, events[-1].step]
    among = wins[np.ix_(*[[place[player] for player in shown]] * 2)]
    games = among + among.T
    figure, (over_time, matrix) = panels(2, 2, 2.8)
    draw(over_time, np.array(players[1:], float), rated[1:] - rated[0], look(0)._replace(color=INK))
    describe(over_time, "Rating of each checkpoint", "Elo points above random play")
    names = [
        player if isinstance(player, str) else f"step {short(round(player, -2) or player)}"
        for player in shown
    ]
    draw_matrix(
        matrix, among / np.where(games > 0, games, np.nan), names, "Payoff: the row's share of wins", 0.5
    )
    page.heading("Matches")
    page.figure(
        "matches",
        render(figure),
        "At each evaluation the policy meets random play and some of its past selves, on "
        f"{events[-1].games:,} seeds. On each seed both play every side, and the higher total wins; a draw "
        "counts as a half. A lead of 400 points means odds of ten to one.",
    )
