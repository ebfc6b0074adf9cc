"""Ratings from the results of matches: Bradley and Terry's (1952) model, on Elo's scale."""

import math

import numpy as np

# A lead of 400 means odds of ten to one.
ELO = 400 / math.log(10)
MOST_ITERATIONS = 100


def ratings(wins: np.ndarray) -> np.ndarray:
    """The likeliest, with a mean of 0. `wins[i, j]` counts i's wins over j, and a draw as a half for both.

    Each pair that has met gets one more draw, so that a player who never lost has a finite rating.
    """
    wins = wins * (1 - np.eye(len(wins)))
    wins = wins + 0.5 * (wins + wins.T > 0)
    games = wins + wins.T
    strength = np.zeros(len(wins))
    for _ in range(MOST_ITERATIONS):  # of Newton's method
        expected = 1 / (1 + np.exp(strength - strength[:, None]))
        curvature = games * expected * expected.T
        surplus = (wins - games * expected).sum(1)
        step = np.linalg.lstsq(np.diag(curvature.sum(1)) - curvature, surplus)[0]
        strength += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return ELO * (strength - strength.mean())


def rating_noise(games: float) -> float:
    """The standard error of the gap between two equal players' ratings, each from this many games."""
    return 2 * ELO * math.sqrt(2 / games)
