"""What a sweep's worker process runs: one job after another, so that torch is imported once.

It receives `(action, settings)`, and answers with `Message`s.
"""

import logging
import os
import pickle
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ...envs.errors import InputError, RunError
from ...envs.vector.worker_process import die_with
from ..cluster.session import require_ray
from ..config.forks import check_fork
from ..config.resolving import resolve
from ..config.schema import Config
from ..config.validation import validate
from ..policies.video import check_filming
from ..reports.tables import return_format
from ..runs import resume, train
from ..training.preflight import check_evaluation
from ..training.trackers import require_trackers
from .messages import TRUNK, Action, Cost, Message


class _Forward(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__(logging.WARNING)
        self.pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self.pipe.send(Message("warning", record.getMessage()))


def serve(end: int | bytes, sweep: int, from_main_thread: bool) -> None:
    """`end` is this side of the pipe to the sweep: a descriptor, or on Windows a pickle."""
    if isinstance(end, int):
        os.set_inheritable(end, False)
    pipe = Connection(end) if isinstance(end, int) else pickle.loads(end)
    die_with(sweep, from_main_thread)
    home = os.getcwd()
    with pipe, suppress(EOFError, ConnectionError, KeyboardInterrupt):
        logging.getLogger("covey").addHandler(_Forward(pipe))
        while True:
            action, settings = pipe.recv()
            os.chdir(home)  # the last run's environment may have left it
            try:
                answer = Message("done", _do(action, settings, pipe))
            except (InputError, RunError) as error:
                answer = Message("refused" if isinstance(error, InputError) else "failed", str(error))
            except Exception as error:
                trace = traceback.format_exc().rstrip()
                answer = Message("failed", f"{type(error).__name__}: {error}\n{trace}")
            pipe.send(answer)


def _do(action: Action, settings: dict[str, Any], pipe: Connection) -> Cost | str:
    if action == "check":
        trunk = settings.pop(TRUNK, None)
        config = resolve(validate(Config, settings))
        if trunk:
            check_fork(resolve(validate(Config, trunk)), config)
        check_evaluation(config, None)
        check_filming(config, None)
        require_trackers(config)
        if config.actors:
            require_ray("actors")
        return Cost(config.steps, config.cores)

    def on_log(row: dict[str, Any]) -> None:
        pipe.send(Message("step", row["step"]))

    if action == "train":
        result = train(on_log=on_log, quiet=True, **settings)
    else:
        free = {key: settings[key] for key in ("workers", "threads", "env_timeout", "ray") if key in settings}
        result = resume(settings["out"], on_log=on_log, quiet=True, **free)
    score = format(result.return_mean, return_format([result.return_mean]))
    objective = (settings.get("eval") or {}).get("objective", "")
    if (value := result.info.get(objective.removeprefix("info/"))) is not None and "/" in objective:
        score += f" and {objective} {value:.3g}"
    return f"return {score} after {result.steps:,} steps and {result.wall_seconds:,.0f} s"
