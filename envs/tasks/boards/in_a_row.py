"""Two players take turns to place a mark, and the first with enough in a line wins."""

import numpy as np
from gymnasium import spaces

from ...compiling import compile_cached
from ...spaces.spec import Spec
from ..canvas import Board, colour
from ..task import GOES_ON, TERMINATED, Task

# Rows, columns, the marks that win, whether a mark falls down its column, and the first player's number.
GAMES = {"tictactoe": (3, 3, 3, False, 1), "connect_four": (6, 7, 4, True, 0)}
EMPTY = -1


class InARow(Task):
    """An observation is the legal moves, and then each cell's own mark and the other's."""

    def __init__(self, num_envs: int, game: str) -> None:
        rows, columns, self.line, self.falls, first = GAMES[game]
        self.moves = columns if self.falls else rows * columns
        self.num_envs = num_envs
        self.episode_length = rows * columns
        seen = spaces.Dict(
            {
                "observation": spaces.Box(0, 1, (rows, columns, 2), np.int8),
                "action_mask": spaces.Box(0, 1, (self.moves,), np.int8),
            }
        )
        agents = {f"player_{first + n}": (seen, spaces.Discrete(self.moves)) for n in range(2)}
        self.spec = Spec(Spec.of(agents).agents, turns=True)
        self.board = np.full((num_envs, rows, columns), EMPTY, np.int8)
        self.mover = np.zeros(num_envs, np.int64)
        self.state = {"board": self.board, "mover": self.mover, "random": np.zeros(num_envs, np.int64)}
        self.ending = np.zeros(num_envs, np.int8)

    def reset(self, which: np.ndarray, obs: np.ndarray) -> None:
        self.board[which] = EMPTY
        self.mover[which] = 0
        obs[which] = 0
        obs[which, 0, : self.moves] = 1

    def step(self, which: np.ndarray, actions: np.ndarray, obs: np.ndarray, reward: np.ndarray) -> None:
        _move(which, actions, obs, reward, self.ending, self.board, self.mover, self.line, self.falls)

    def show_turn(self, obs: np.ndarray, alive: np.ndarray, mask: np.ndarray) -> None:
        np.equal(self.mover[:, None], (0, 1), out=alive)
        legal = obs[..., : self.moves] > 0
        np.logical_or(legal, ~legal.any(-1, keepdims=True), out=mask)

    def draw(self, copy: int) -> np.ndarray:
        board = Board(*self.board.shape[1:])
        for row, column in np.argwhere(self.board[copy] != EMPTY):
            board.disc(board.at(row, column), 0.4, colour(self.board[copy, row, column]))
        return board.picture()


@compile_cached
def _move(
    which: np.ndarray,
    actions: np.ndarray,
    obs: np.ndarray,
    reward: np.ndarray,
    ending: np.ndarray,
    boards: np.ndarray,
    movers: np.ndarray,
    line: int,
    falls: bool,
) -> None:
    """As in PettingZoo, an illegal move ends the game, and costs its player 1."""
    _, rows, columns = boards.shape
    moves = columns if falls else rows * columns
    for copy in range(len(which)):
        if not which[copy]:
            continue
        board = boards[copy]
        mover = movers[copy]
        row, column = divmod(int(actions[copy, mover, 0]), columns)
        ending[copy] = TERMINATED
        if board[row, column] != EMPTY:
            reward[copy, mover] = -1
            continue
        while falls and row + 1 < rows and board[row + 1, column] == EMPTY:
            row += 1
        board[row, column] = mover
        movers[copy] = 1 - mover
        seen = obs[copy, 1 - mover]
        for cell in range(rows * columns):
            mark = board[cell // columns, cell % columns]
            seen[moves + 2 * cell] = mark == 1 - mover
            seen[moves + 2 * cell + 1] = mark == mover
            if cell < moves:
                seen[cell] = mark == EMPTY
                if mark == EMPTY:
                    ending[copy] = GOES_ON
        if _longest_line(board, row, column) >= line:
            ending[copy] = TERMINATED
            reward[copy, mover] = 1
            reward[copy, 1 - mover] = -1


@compile_cached
def _longest_line(board: np.ndarray, row: int, column: int) -> int:
    """Of equal marks, through that cell."""
    rows, columns = board.shape
    longest = 0
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for way in (1, -1):
            y, x = row + way * down, column + way * right
            while 0 <= y < rows and 0 <= x < columns and board[y, x] == board[row, column]:
                length += 1
                y += way * down
                x += way * right
        longest = max(longest, length)
    return longest
