"""`covey sweep`: checks a study's configs, then trains or resumes its runs. Only workers import torch."""

import logging
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Protocol

from ...envs.errors import InputError, RunError
from ...envs.machine import usable_cores
from ..cluster.session import connected
from ..config.reading import Settings, merge
from ..config.schema import Config
from ..config.validation import validate
from ..reports.files import remove_report
from ..storage.files import writing
from ..storage.logs import read_rows
from ..storage.manifest import Cell, Entry
from ..training.progress import Progress
from ..training.signals import Interrupts
from .messages import TRUNK, Job, Message
from .pool import Pool
from .ray_pool import RayPool
from .study import Study
from .study_folder import SLURM, StudyFolder

log = logging.getLogger("covey")


class Runs(Protocol):
    """A `Pool`, here or on a cluster."""

    def run(self, jobs: Iterable[Job], size: int) -> Iterator[tuple[Job, Message]]: ...


def sweep(
    study: Study, workers: int | None = None, address: str | None = None, slurm: bool = False
) -> list[Entry]:
    """Does what is left of the study, `workers` runs at a time: here, on Ray at `address`, or on Slurm.

    Returns the runs that failed.
    """
    waiting = StudyFolder.planned(study).waiting(study)
    if slurm and waiting:
        _require_slurm(study)
    if address and waiting and study.fork_at:
        raise InputError(
            "fork_at: a fork reads its trunk's folder, which --ray does not share; use --slurm, or neither"
        )
    with ExitStack() as stack:
        kind = Pool
        if address and waiting:
            timeout = max(validate(Config, study.settings(cell)).ray.timeout for cell in study.cells)
            stack.enter_context(connected("--ray", address, timeout))
            kind = RayPool
        interrupts = stack.enter_context(Interrupts())
        cells = list(dict.fromkeys(entry.cell for entry in waiting))
        if slurm and waiting:
            from .slurm_pool import SlurmPool

            pool = SlurmPool(interrupts, study.out / SLURM, study.name, study.slurm)
            sweeping = _Sweep(study, pool, is_here=study.slurm.local, has_steps=False)
            with Pool(interrupts) as here:
                sweeping.check(here, cells, {"device": "cpu"})  # a login node has no GPU
        else:
            pool = stack.enter_context(kind(interrupts))
            sweeping = _Sweep(study, pool, is_here=kind is Pool, has_steps=True)
            sweeping.check(pool, cells, {})
        with StudyFolder.writing(study) as folder:
            try:
                return sweeping.run(folder, workers)
            except (KeyboardInterrupt, SystemExit):
                log.warning(f"interrupted; the same command goes on with {folder.path}")
                raise


class _Sweep:
    def __init__(self, study: Study, pool: Runs, is_here: bool, has_steps: bool) -> None:
        self.study = study
        self.pool = pool
        self.is_here = is_here
        self.has_steps = has_steps  # whether the pool tells how far its runs are
        self.steps: dict[Cell, int] = {}  # that each of a cell's runs is to take
        self.cores_a_run = 1
        self.warned: set[str] = set()

    def check(self, pool: Runs, cells: list[Cell], changes: Settings) -> None:
        """Only refused input stops the study. Any other failure will be that of the cell's runs alone."""
        study = self.study
        problems = {}
        jobs = []
        for cell in cells:
            own = {"seed": study.seeds[0]} | changes
            trunk = {TRUNK: study.trunk_settings(cell.task) | own} if study.forks(cell) else {}
            jobs.append(Job(cell, "check", study.settings(cell) | own | trunk))
        for job, (kind, content) in pool.run(jobs, 1):
            assert isinstance(job.key, Cell)
            if kind == "warning":
                self._warn(study.label(job.key), content)
            elif kind == "refused":
                problems[job.key] = content
            elif kind == "done":
                self.steps[job.key] = content.steps
                self.cores_a_run = max(self.cores_a_run, content.cores)
        study.refuse(problems)

    def run(self, folder: StudyFolder, workers: int | None) -> list[Entry]:
        waiting = folder.waiting(self.study)
        total = len(self.study.cells) * len(self.study.seeds)
        done = total - len(waiting)
        if not waiting:
            _say(f"{folder.path}: all {total} runs are finished")
            return []
        with writing(folder.path):
            remove_report(folder.path)  # which would be stale if the sweep were stopped
        if not self.is_here:
            size = min(workers or len(waiting), len(waiting))
            pace = f"up to {size} at a time, as the cluster has room"
        else:
            size = self._size(workers, len(waiting))
            pace = f"{size} at a time"
        _say(f"{folder.path}: {len(waiting)} of {total} runs to do, {pace}")
        failed = self._grow_trunks(folder, waiting, size)
        waiting = [entry for entry in waiting if entry not in failed]
        reached = {entry.folder: _last_step(folder, entry) for entry in waiting}
        steps = sum(self.steps.get(entry.cell, 0) for entry in waiting)
        with Progress(steps, sum(reached.values()), f"{done}/{total} runs", not self.has_steps) as progress:
            jobs = [self._job(folder, entry) for entry in waiting]
            for (entry, *_), (kind, content) in self.pool.run(jobs, size):
                assert isinstance(entry, Entry)
                label = f"{self.study.label(entry.cell)}, seed {entry.seed}"
                if kind == "step":
                    progress.advance(content - reached[entry.folder])
                    reached[entry.folder] = content
                elif kind == "warning":
                    self._warn(label, content)
                elif kind == "moved":
                    _say(f"{label}: {content}")
                else:
                    done += 1
                    _say(f"[{done}/{total}] {label}: {'' if kind == 'done' else 'FAILED: '}{content}")
                    progress.title = f"{done}/{total} runs"
                    progress.total -= self.steps.get(entry.cell, 0) - reached[entry.folder]
                    if kind != "done":
                        failed.append(entry)
                    entry.error = None if kind == "done" else content
                    folder.save()
        return failed

    def _grow_trunks(self, folder: StudyFolder, waiting: list[Entry], size: int) -> list[Entry]:
        """Trains the runs that `waiting` are forked from. Returns those of `waiting` whose trunk failed."""
        forks = [entry for entry in waiting if self.study.forks(entry.cell) and not folder.begun(entry)]
        trunks = {trunk.folder: trunk for trunk in map(folder.trunk, forks) if not folder.finished(trunk)}
        jobs = []
        for trunk in trunks.values():
            settings = self.study.trunk_settings(trunk.task) | {
                "seed": trunk.seed,
                "out": str(folder.path / trunk.folder),
            }
            jobs.append(Job(trunk, "resume" if folder.begun(trunk) else "train", settings))
        failed = []
        for (trunk, *_), message in self.pool.run(jobs, size) if jobs else ():
            assert isinstance(trunk, Entry)
            label = f"{self.study.label(trunk.cell)}, seed {trunk.seed}"
            if message.kind == "warning":
                self._warn(label, message.content)
            elif message.kind == "done":
                _say(f"{label}: {message.content}")
            elif message.is_last:
                _say(f"{label}: FAILED: {message.content}")
                for entry in (entry for entry in forks if folder.trunk(entry) == trunk):
                    entry.error = f"its trunk failed: {message.content}"
                    failed.append(entry)
                folder.save()
        return failed

    def _size(self, workers: int | None, runs: int) -> int:
        cores = usable_cores()
        fitting = max(1, cores // self.cores_a_run)
        size = min(workers or fitting, runs)
        if size > fitting:
            log.warning(f"--workers: {size} runs at a time will slow each other; {cores} cores fit {fitting}")
        return size

    def _job(self, folder: StudyFolder, entry: Entry) -> Job:
        own = {"seed": entry.seed, "out": str(folder.path / entry.folder)}
        if self.study.forks(entry.cell):
            own["fork_from"] = str(folder.path / folder.trunk(entry).folder)
        settings = self.study.settings(entry.cell) | own
        if folder.begun(entry):
            return Job(entry, "resume", settings)
        return Job(entry, "train", merge(folder.defaults_so_far(entry.cell), settings))

    def _warn(self, label: str, text: str) -> None:
        """Each text once, since most hold for every seed."""
        if text not in self.warned:
            self.warned.add(text)
            log.warning(f"{label}: {text}")


def _require_slurm(study: Study) -> None:
    if find_spec("submitit") is None:
        raise InputError("--slurm: needs submitit, which is not installed; run: pip install 'covey[slurm]'")
    if not study.slurm.local and not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError(
            "--slurm: there is no sbatch here; give the command on the cluster's login node, "
            "or add slurm.local=true to try it on this machine"
        )


def _last_step(folder: StudyFolder, entry: Entry) -> int:
    with suppress(RunError, IndexError):
        return read_rows(folder.path / entry.folder / "metrics.jsonl")[-1]["step"]
    return 0


def _say(text: str) -> None:
    with suppress(OSError):  # a closed pipe is no reason to lose a study
        print(text, file=sys.stderr, flush=True)
