"""How the benchmarks take a time, and reach a peer."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

Row = tuple[str, str]  # the work, and what was measured
Work = Callable[[], object]

HERE = Path(__file__).resolve().parent


_peers_seconds = 0.0


def cpu_time() -> float:
    """Of this process and of the peers' work."""
    return time.process_time() + _peers_seconds


def seconds(*works: Work, rounds: int = 15, clock: Callable[[], float] = cpu_time) -> list[float]:
    """Each work's median time. They take turns, so that a busy moment does not fall on one alone."""
    times = np.zeros((rounds + 1, len(works)))
    for row in times:
        for column, work in enumerate(works):
            start = clock()
            work()
            row[column] = clock() - start
    return np.median(times[1:], axis=0).tolist()  # the first round compiles and warms up


@contextmanager
def peer(group: str, name: str, size: int) -> Iterator[Work]:
    """One unit of a peer's work, in its group's environment; `peers/GROUP_peers.py` says what that is."""
    python = HERE.parent / f".venv-{group}-peers" / "bin" / "python"
    command = [python, HERE / "peers" / f"{group}_peers.py", name, str(size)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, text=True, stderr=log, **pipes) as process,
    ):

        def work() -> None:
            global _peers_seconds
            print(file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                log.seek(0)
                raise RuntimeError(f"{name} failed:\n{log.read()}")
            _peers_seconds += float(answer)

        yield work
