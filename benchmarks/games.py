"""Prints the figures of docs/games.md: `python benchmarks/games.py [PART ...] [key=value ...]`."""

import argparse
import importlib
import runpy
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pettingzoo

from covey.experiments import load, train
from covey.experiments.config.reading import merge, parse_overrides
from covey.experiments.policies.crossplay import crossplay

GAMES = 1000
BATTLES = 20
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
TAG = {"env": "covey/simple_tag-v4", "algo": "mappo", "steps": 1_500_000, "num_envs": 128}
HELD_OUT_SEEDS = (1000, 1001)

Settings = dict[str, Any]
Rival = Callable[[np.ndarray, np.random.Generator], int]  # from a board [rows, columns, own and other]


@cache
def minimax(own: frozenset[int], other: frozenset[int]) -> int:
    """Of tic-tac-toe, for the player to move: 1, 0 or -1."""
    if any(other.issuperset(line) for line in LINES):
        return -1
    return max((-minimax(other, own | {cell}) for cell in set(range(9)) - own - other), default=0)


def perfect(board: np.ndarray, rng: np.random.Generator) -> int:
    own, other = (frozenset(np.flatnonzero(plane).tolist()) for plane in board.reshape(9, 2).T)
    free = sorted(set(range(9)) - own - other)
    return int(rng.choice([cell for cell in free if -minimax(other, own | {cell}) == minimax(own, other)]))


def has_four(marks: np.ndarray) -> bool:
    bits = sum(1 << (8 * row + column) for row, column in np.argwhere(marks).tolist())
    return any(bits & bits >> step & bits >> 2 * step & bits >> 3 * step for step in (1, 7, 8, 9))


def wins_or_blocks(board: np.ndarray, rng: np.random.Generator) -> int:
    heights = board.sum((0, 2))
    free = np.flatnonzero(heights < len(board))
    for player in (0, 1):
        for column in free:
            marks = board[..., player].copy()
            marks[len(board) - 1 - heights[column], column] = 1
            if has_four(marks):
                return int(column)
    return int(rng.choice(free))


def results_against(rival: Rival, run: Path, game: str, checkpoint: str) -> str:
    """In PettingZoo's own loop, from each seat."""
    policy = load(run, checkpoint)
    env = pettingzoo.make("aec", game)
    rng = np.random.default_rng(0)
    lines = []
    for seat in env.possible_agents:
        results = Counter()
        for _ in range(GAMES):
            env.reset()
            policy.reset()
            for agent in env.agent_iter():
                seen, reward, over, _, _ = env.last()
                if over:
                    results[reward] += agent == seat
                    env.step(None)
                else:
                    env.step(
                        policy.act({agent: seen})[agent] if agent == seat else rival(seen["observation"], rng)
                    )
        lines.append(f"as {seat} won {results[1]}, drew {results[0]} and lost {results[-1]}")
    return "; ".join(lines)


def board_game(preset: str, game: str, rival: Rival, folder: Path, settings: Settings) -> str:
    result = train(preset, **settings, out=folder, quiet=True)
    measured = (
        f"{result.cpu_seconds:.0f} CPU s; last weights {results_against(rival, folder, game, 'latest')}"
    )
    if result.best_step != result.steps:
        measured += f"; the best checkpoint {results_against(rival, folder, game, 'best')}"
    return measured


def tictactoe(folder: Path, settings: Settings) -> str:
    return board_game("tictactoe", "classic/tictactoe-v3", perfect, folder, settings)


def connect_four(folder: Path, settings: Settings) -> str:
    return board_game("connect-four", "classic/connect_four-v3", wins_or_blocks, folder, settings)


def poker(folder: Path, settings: Settings) -> str:
    file = Path(__file__).parent.parent / "examples" / "poker_league.py"
    example = runpy.run_path(str(file))
    exploitability = example["exploitability"]

    class Watch:
        def __init__(self) -> None:
            self.seen: list[float] = []

        def on_evaluation(self, run: Any, row: Any) -> None:
            self.seen.append(round(exploitability(run.policy(), 1), 2))

    base = example["SETTINGS"] | {"env": f"{file}:KuhnPoker", "steps": example["STEPS"]}
    result = train(**merge(base | {"league": example["LEAGUE"]}, settings), out=folder / "league", quiet=True)
    watch = Watch()
    train(**merge(base, settings) | {"league": False}, out=folder / "plain", quiet=True, callbacks=[watch])
    mixture = exploitability(load(result.dir), 5000)
    return (
        f"{result.cpu_seconds:.0f} CPU s; the mixture {mixture:.3f}; plain self-play over time {watch.seen}"
    )


def tag(folder: Path, settings: Settings) -> str:
    """The held-out opponents are runs of both kinds with other seeds, which all seeds have in common."""

    def trained(out: Path, league: bool, **changes: Any) -> str:
        if not out.exists():
            own = merge(TAG | {"league": True}, settings) | changes
            train(**own | ({} if league else {"league": False}), out=out, quiet=True)
        return str(out)

    ours = [trained(folder / "league", True), trained(folder / "plain", False)]
    held_out = [
        trained(folder.parent / f"held-out-{seed}-{league}", league, seed=seed)
        for seed in HELD_OUT_SEEDS
        for league in (True, False)
    ]
    payoffs = crossplay([*ours, *held_out], "latest", GAMES, 0, {})["payoffs"]
    lines = []
    for side, matrix in payoffs.items():
        league, plain = (np.mean([cell["mean"] for cell in row[2:] if cell]) for row in matrix[:2])
        lines.append(f"{side}: league {league:.1f}, plain self-play {plain:.1f}")
    return "; ".join(lines)


def survivors(run: Path) -> np.ndarray:
    """Of the run's red army and of a random blue one, [battles, 2], in MAgent2's own loop."""
    policy = load(run, "latest")
    env = importlib.import_module("magent2.environments.battle_v4").parallel_env(max_cycles=1000)
    rng = np.random.default_rng(0)
    counts = []
    for seed in range(BATTLES):
        seen, _ = env.reset(seed=seed)
        policy.reset()
        while env.agents:
            actions = {agent: rng.integers(env.action_space(agent).n) for agent in env.agents}
            actions |= policy.act({agent: seen[agent] for agent in env.agents if agent.startswith("red")})
            seen, *_ = env.step(actions)
        counts.append([env.env.get_num(army) for army in env.handles])
    return np.array(counts)


def battle(folder: Path, settings: Settings) -> str:
    """Needs `pip install magent2`."""
    result = train("battle", **settings, out=folder, quiet=True)
    red, blue = survivors(folder).T
    return (
        f"{result.cpu_seconds:.0f} CPU s; of {BATTLES} battles the last weights end {(red > blue).sum()} "
        f"with more survivors, and {(blue == 0).sum()} with no enemy left; "
        f"on average {red.mean():.1f} survivors to {blue.mean():.1f}"
    )


PARTS = {part.__name__: part for part in (tictactoe, connect_four, poker, tag, battle)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help=f"any of {', '.join(PARTS)}, and changes to their settings")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", help="keep the runs here")
    arguments = parser.parse_args()
    changes = parse_overrides([word for word in arguments.words if "=" in word])
    with tempfile.TemporaryDirectory() as temporary:
        for name in [word for word in arguments.words if "=" not in word] or PARTS:
            for seed in arguments.seeds:
                out = Path(arguments.out or temporary) / name / f"seed-{seed}"
                print(f"{name}, seed {seed}: {PARTS[name](out, changes | {'seed': seed})}", flush=True)
