"""The CPU time of reports, and of reading many runs. Each is a whole process."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import Row

TRIVIAL = ["train", "env=CartPole-v1", "algo=dqn", "steps=100", "eval.episodes=1", "eval.final_episodes=1"]
# With bytecode kept, as in any installation by pip.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
SEEDS = 5
ROWS = 100  # of metrics in each made-up run, with an evaluation in every fifth


def cpu_seconds(*arguments: str | Path, **variables: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    env = os.environ | ONE_THREAD | variables
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def covey(*arguments: str | Path, **variables: str) -> float:
    return cpu_seconds("-m", "covey.experiments", *arguments, **variables)


def compiling(folder: Path, *words: str) -> float:
    """What a first run takes beyond a second."""
    first, second = (
        covey("train", *words, "report=false", f"out={folder / name}", NUMBA_CACHE_DIR=str(folder / "cache"))
        for name in ("first", "second")
    )
    return first - second


def make_up_study(folder: Path, template: Path, variants: int) -> None:
    """Copies of the run `template`, each with a learning rate, a seed and a noisy curve of its own."""
    rng = np.random.default_rng(0)
    config = (template / "config.yaml").read_text().replace("\nsteps: 100\n", f"\nsteps: {1000 * ROWS}\n")
    last = json.loads((template / "metrics.jsonl").read_text().splitlines()[-1])
    result = json.loads((template / "result.json").read_text())
    names = [f"learner.lr={(variant + 1) / 10_000}" for variant in range(variants)]
    entries = []
    for variant, name in enumerate(names):
        for seed in range(SEEDS):
            entries.append(
                {"task": "task", "variant": name, "seed": seed, "folder": f"task/{variant}/{seed}"}
            )
            run = folder / entries[-1]["folder"]
            run.mkdir(parents=True)
            shutil.copy(template / "meta.json", run)
            own = config.replace("\nseed: 0\n", f"\nseed: {seed}\n")
            own = own.replace("\n  lr: ", f"\n  lr: {name.partition('=')[2]} # ", 1)
            (run / "config.yaml").write_text(own)
            curve = np.linspace(0, 100 + variant, ROWS) + rng.normal(0, 3, ROWS).cumsum()
            rows = [
                last | {"step": 1000 * (row + 1), "cpu_seconds": row + rng.random()} for row in range(ROWS)
            ]
            for number, (row, height) in enumerate(zip(rows, curve, strict=True), start=1):
                row["eval/return"] = height
                if number % 5:
                    del row["eval/return"]
            (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            (run / "result.json").write_text(
                json.dumps(result | {"steps": 1000 * ROWS, "return_mean": curve[-1]})
            )
    manifest = {
        "format_version": 1,
        "name": "study",
        "base": {},
        "tasks": {"task": {"folder": "task", "settings": {}, "target": None}},
        "variants": {name: {"folder": str(index), "settings": {}} for index, name in enumerate(names)},
        "runs": entries,
    }
    (folder / "study.json").write_text(json.dumps(manifest))


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        covey(*TRIVIAL, f"out={folder / 'template'}")
        times = [
            (
                cpu_seconds("-c", "import torch"),
                covey(*TRIVIAL, f"out={folder / f'bare-{turn}'}", "report=false"),
                covey(*TRIVIAL, f"out={folder / f'reported-{turn}'}"),
            )
            for turn in range(5)
        ]
        torch, bare, reported = np.median(times, axis=0)
        sac = compiling(folder / "sac", "env=Pendulum-v1", "steps=1100")
        maac = compiling(folder / "maac", "rover-tower", "steps=6000")
        make_up_study(folder / "hundred", folder / "template", 100)
        study = covey("report", folder / "hundred")
        make_up_study(folder / "thousand", folder / "template", 1000 // SEEDS)
        program = (
            "import sys, covey.experiments as x; r = x.results(sys.argv[1]); r.runs, r.metrics, r.events"
        )
        frames = cpu_seconds("-c", program, folder / "thousand")
    return [
        (
            "A trivial run without its report, against `import torch`",
            f"{bare / torch:.2f} times",
        ),
        ("The same with its report", f"{reported / torch:.2f} times"),
        ("Compiling, in a first run of `sac` and of `rover-tower`", f"{sac:.1f} and {maac:.1f} s"),
        (f"The report of a study with 100 variants of {SEEDS} seeds", f"{study:.1f} s"),
        (f"`results` of 1,000 runs with {ROWS} rows of metrics each", f"{frames:.1f} s"),
    ]
