"""Runs a peer's work on request, on one core and in the peer's own environment: `GROUP_peers.py NAME SIZE`.

For each line of standard input it does one unit of work, and prints the CPU seconds that this took.
"""

import os
import sys
import time
from collections.abc import Callable


def serve(peers: dict[str, Callable[[int], Callable[[], object]]]) -> None:
    if hasattr(os, "sched_setaffinity"):  # before a library counts the cores
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a peer prints is not an answer
    work = peers[sys.argv[1]](int(sys.argv[2]))
    for _ in sys.stdin:
        start = time.process_time()
        work()
        print(time.process_time() - start, file=answers, flush=True)
