"""Prints the table of docs/performance.md: `make bench`, or `python benchmarks/run.py [PART ...]`."""

import importlib
import sys

PARTS = ["scores", "loops", "updates", "environments", "twins", "batched"]
PARTS += ["length", "memory", "large_teams", "reports", "actors"]

if __name__ == "__main__":
    parts = sys.argv[1:] or PARTS
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()!r}; the parts are {', '.join(PARTS)}")
    print("| Work | Measured |\n|---|---|", flush=True)
    for part in parts:
        for row in importlib.import_module(part).measure():
            print(f"| {' | '.join(row)} |", flush=True)
