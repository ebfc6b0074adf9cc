"""A turn-based game of your own, Kuhn poker, learned in a league and judged by exact best responses.

python examples/poker_league.py [STEPS]
"""

import sys
from collections import Counter
from itertools import permutations, product

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from covey.experiments import load, train

PLAYERS = ["first", "second"]
MOVES = "pb"  # pass, which checks or folds; and bet, which also calls
TURNS = ["", "p", "b", "pb"]  # the moves after which somebody has to act
DEALS = list(permutations(range(3), 2))


def winnings(cards: tuple[int, ...], moves: str) -> int:
    """The first player's, once the hand is over."""
    showdown = 1 if cards[0] > cards[1] else -1
    return {"pp": showdown, "bb": 2 * showdown, "pbb": 2 * showdown, "bp": 1, "pbp": -1}[moves]


def view(card: int, moves: str) -> int:
    return 3 * TURNS.index(moves) + card


class KuhnPoker(AECEnv):
    """Each player antes 1 and is dealt one of three cards, and there is one round of betting (Kuhn, 1950)."""

    metadata = {"name": "kuhn_poker"}
    possible_agents = PLAYERS

    def observation_space(self, agent):
        return spaces.Discrete(3 * len(TURNS))

    def action_space(self, agent):
        return spaces.Discrete(len(MOVES))

    def reset(self, seed=None, options=None):
        self.cards = DEALS[np.random.default_rng(seed).integers(len(DEALS))]
        self.moves = ""
        self.agents = list(PLAYERS)
        self.agent_selection = PLAYERS[0]
        self.rewards = dict.fromkeys(PLAYERS, 0)
        self._cumulative_rewards = dict.fromkeys(PLAYERS, 0)
        self.terminations = dict.fromkeys(PLAYERS, False)
        self.truncations = dict.fromkeys(PLAYERS, False)
        self.infos = {agent: {} for agent in PLAYERS}

    def observe(self, agent):
        return view(self.cards[PLAYERS.index(agent)], self.moves if self.moves in TURNS else "")

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += MOVES[action]
        self.agent_selection = PLAYERS[len(self.moves) % 2]
        if self.moves not in TURNS:
            won = winnings(self.cards, self.moves)
            self.rewards = {"first": won, "second": -won}
            self.terminations = dict.fromkeys(PLAYERS, True)
            self._accumulate_rewards()


def value(cards: tuple[int, ...], bets: dict[int, int]) -> int:
    """The first player's winnings, if `bets` has the action in each view."""
    moves = ""
    while moves in TURNS:
        moves += MOVES[bets[view(cards[len(moves) % 2], moves)]]
    return winnings(cards, moves)


def exploitability(policy, hands: int) -> float:
    """What a best response wins from it in a hand, averaged over the seats. A mixture is sampled."""
    turns = {view(card, moves): PLAYERS[len(moves) % 2] for moves in TURNS for card in range(3)}
    strategies = Counter()
    for _ in range(hands):
        policy.reset()  # a mixture draws the policy that plays the hand
        strategies[tuple(policy.act({player: seen})[player] for seen, player in turns.items())] += 1 / hands

    def expected(deals: list[tuple[int, ...]], reply: dict[int, int]) -> float:
        return sum(
            share * value(cards, dict(zip(turns, bets, strict=True)) | reply) / len(DEALS)
            for cards, (bets, share) in product(deals, strategies.items())
        )

    total = 0.0
    for seat, card in product(range(2), range(3)):  # the best response with each card is found by itself
        views = [view(card, moves) for moves in TURNS if len(moves) % 2 == seat]
        deals = [cards for cards in DEALS if cards[seat] == card]
        replies = [dict(zip(views, bets, strict=True)) for bets in product((0, 1), repeat=len(views))]
        total += max((1 - 2 * seat) * expected(deals, reply) for reply in replies)
    return total / 2


STEPS = 1_000_000  # many times the replay, as a response lags behind the pool by about its length
# Fictitious play: learn a best response to all one's past selves, and play their mixture.
LEAGUE = {"size": 400, "every": 2500, "draw": "uniform", "present": 0.0, "mixture": True}
SETTINGS = {
    "algo": "dqn",
    "num_envs": 64,
    # A best response needs good values of the moves that it does not make, and only against the present pool.
    "learner": {
        "hidden": 32,
        "depth": 1,
        "gamma": 1.0,
        "epsilon": 0.5,
        "lr": 3e-3,
        "tau": 0.05,
        "batch_size": 256,
        "updates_per_step": 0.05,
    },
    "replay": {"capacity": 10_000},
    "eval": {"every": 200_000},
}

if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else STEPS
    for name, league in (("plain self-play", False), ("the league's mixture", LEAGUE)):
        result = train(env=KuhnPoker, steps=steps, league=league, **SETTINGS)
        loss = exploitability(load(result.dir, "latest"), min(5000, steps // 10))
        print(f"a best response wins {loss:.3f} a hand from {name}")
