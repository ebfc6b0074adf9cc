"""Ratings, and whom a league's learner meets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey.experiments.training.ladder import KEPT, Ladder
from covey.marl.acting.collection import Episodes
from covey.marl.acting.matches import Match
from covey.populations.league import PRESENT, League
from covey.populations.league_settings import LeagueSettings
from covey.populations.ratings import ratings

HEALTHY = np.array([True, False, True])


@given(st.lists(st.floats(-600, 600), min_size=2, max_size=8))
def test_ratings_recover_the_strengths_that_made_the_results(strengths):
    strengths = np.array(strengths)
    wins = 1e8 / (1 + 10 ** ((strengths - strengths[:, None]) / 400))
    np.testing.assert_allclose(ratings(wins), strengths - strengths.mean(), atol=0.01)


def test_a_player_that_never_lost_has_a_finite_lead():
    assert np.diff(ratings(np.array([[0, 0], [10, 0]]))) == pytest.approx(400 * np.log10(10.5 / 0.5))


@given(size=st.integers(2, 12), count=st.integers(1, 300))
def test_the_pool_is_bounded_holds_the_latest_and_covers_the_run(size, count):
    league = League(LeagueSettings(size=size, every=10), [[0], [1]], 4, 0)
    for step in range(1, 10 * count + 1):
        if league.due(step):
            league.admit(step)
    assert len(league.steps) == min(size, count)
    assert max(league.steps) == 10 * count
    assert np.diff([0, *sorted(league.steps)]).max() <= max(10, 2 * 10 * count / size)


@pytest.mark.parametrize(
    ("draw", "shares"), [("uniform", [1 / 3] * 3), ("hard", np.array([0.05, 0.25, 1]) / 1.3)]
)
def test_past_policies_are_drawn_evenly_or_by_how_hard_each_side_finds_them(draw, shares):
    league = League(LeagueSettings(size=3, draw=draw, present=0.25), [[0], [1]], 4, 0)
    for step in (1, 2, 3):
        league.admit(step)
    copies, seen = np.arange(4), []
    for _ in range(3000):
        league.draw(copies, HEALTHY)
        seen += zip(league.side, league.slot, league.peer, strict=True)
        returns = np.stack([-league.slot, league.slot], 1).astype(float)  # side 0 finds slot 2 hardest
        league.record(copies, Episodes(copies, returns, copies))
    side, slot, peer = np.array(seen).T
    assert np.mean(slot == PRESENT) == pytest.approx(0.25, abs=0.02)
    assert set(peer) == {0, 2}
    for own, expected in enumerate((shares, shares[::-1])):
        met = slot[(side == own) & (slot != PRESENT)]
        np.testing.assert_allclose(np.bincount(met) / len(met), expected, atol=0.03)


def test_the_best_checkpoint_is_the_strongest_and_outlasts_a_long_decline():
    strength = {step: -abs(step - 3) for step in range(1, 12)}
    ladder, best, rng = Ladder(), [], np.random.default_rng(0)
    for step in strength:

        def meet(past, step=step):
            lead = strength[step] - (strength[past["step"]] if past else -20)
            return Match(rng.normal(lead, 1, (2, 200)), np.zeros((2, 200)))

        if ladder.challenge({"step": step}, meet).is_best:
            best.append(step)
    assert best == [1, 2, 3]
    assert len(ladder.teams) == KEPT
    assert ladder.teams[ladder.best]["step"] == 3
