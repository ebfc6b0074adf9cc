"""`train` and `resume`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from ..envs.errors import InputError, RunError
from ..envs.user_code import pinned
from ..marl import user_parts
from ..marl.kernels.calling import computing, keep_freed_memory
from ..marl.kernels.lanes import LANES
from ..marl.rng import derive_seed
from ..marl.user_parts import CodeError, UserParts
from .cluster.training import ActorRunner, with_actors
from .config.functions import Factory, anchored, name_callbacks, name_functions, name_scripts
from .config.length import warn_if_rates_run_out
from .config.own_parts import name_objects, named_parts, parts_of
from .config.reading import expand, merge, write_settings
from .config.resolving import check_workers, open_envs, resolve, resolve_device
from .config.schema import Config, make_config, run_name
from .config.validation import validate
from .policies.trusted_code import keep_pickles, pickled, unpickled
from .policies.video import check_filming, film_leader
from .reports.files import REPORT
from .reports.writing import renew_study_report, withdraw_reports, write_report
from .storage.checkpoints import Checkpoints
from .storage.logs import Logs
from .storage.run_folder import RunFolder
from .storage.sources import keep_sources
from .training.attention import store_attention
from .training.callbacks import make_callbacks
from .training.evaluation import open_eval_envs
from .training.forking import take_over
from .training.metrics import Row
from .training.original_files import WRITERS
from .training.preflight import check_evaluation
from .training.progress import Progress
from .training.restoring import Restored, adopt, begin, check_resumable, restore, why_finished
from .training.result import Result, stored_result
from .training.run_state import RunState
from .training.runner import Runner
from .training.signals import Interrupts
from .training.trackers import Trackers, require_trackers
from .training.warm_start import with_encoding_of_source
from .training.winner import store_winner

log = logging.getLogger("covey")

OnLog = Callable[[Row], object]


def train(
    config: str | Path | None = None, /, *, on_log: OnLog | None = None, quiet: bool = False, **settings: Any
) -> Result:
    """Trains a new run to its end, and scores its best checkpoint on fresh episodes.

    Args:
        config: A preset's name or a YAML file. None trains `settings` alone.
        on_log: Called with each row of metrics, as a dict.
        quiet: Turns the progress display off.
        **settings: Config keys, laid over `config`. A section is a dict, as in `learner={"lr": 3e-4}`.
            `env` is an id, `file.py:factory`, `package.module:factory`, or a function that makes the
            environment. `callbacks` is a list of such names, or of the objects themselves. So may `algo`,
            and `learner`'s `network`, `encoder`, `critic` and `extra_loss`, be one's own code, and so
            may each of `opponents`.

    Returns:
        The run's folder, its budget and its score.

    Raises:
        InputError: If the settings or the environment are refused. No folder has been made then.
        RunError: If the run fails. Its last checkpoint stays, for `resume`.
        KeyboardInterrupt: On Ctrl-C, once the run is saved.

    Example:
        ```python
        result = train(env="CartPole-v1", algo="dqn", steps=20_000)
        policy = load(result.dir)
        ```
    """
    if not isinstance(config, str | Path | None):
        raise InputError(
            f"train takes a preset's name or a YAML file first, not {config!r:.60}; "
            "give settings by keyword, as train(env=factory, steps=20_000) or train(**settings)"
        )
    _check_listener(on_log)
    settings = expand(settings)
    factory = name_functions(settings)
    callbacks = name_callbacks(settings)
    objects = name_objects(settings) | name_scripts(settings)
    chosen = make_config(config, settings)
    with UserParts(objects).in_use():
        return start(chosen, run_name(config, chosen), factory, quiet, on_log, callbacks=callbacks)


@pinned()
def start(
    config: Config,
    name: str,
    factory: Factory | None = None,
    quiet: bool = False,
    on_log: OnLog | None = None,
    original: dict[str, Any] | None = None,
    callbacks: Sequence[object] = (),
) -> Result:
    """A new run, by default in runs/`name`-N.

    `original` maps an original command to the options of the writer of its files. It is stored with the
    run, so that a resumed run goes on writing them.
    """
    config = resolve(with_encoding_of_source(config), factory)
    write_settings(config.model_dump())  # refuses what cannot be stored, before any folder exists
    objects = user_parts.current().parts
    pickles = pickled(objects, named_parts(config))
    check_evaluation(config, factory)
    check_filming(config, factory)
    if config.ray.address and not config.actors:
        log.warning("ray.address has no effect without actors=N; a sweep takes --ray ADDRESS")
    with _built(config, factory, callbacks) as state:
        fork = take_over(state, config.fork_from) if config.fork_from else None
        if not fork:
            begin(state, objects)
        details: dict[str, Any] = {"vector_lanes": LANES}
        if original:
            details["original"] = original
        with RunFolder.create(config.out, name, config.model_dump(), details) as folder:
            state.config = config.changed({"out": str(folder.path)})
            keep_pickles(folder.absolute, pickles)
            folder.write_config(state.config.model_dump())
            restored = adopt(fork, state, folder.absolute) if fork else Restored()
            return _run(state, factory, folder, Checkpoints(folder.absolute), restored, quiet, on_log)


@pinned()
def resume(
    run: str | Path, /, *, on_log: OnLog | None = None, quiet: bool = False, **settings: Any
) -> Result:
    """Goes on from a run's latest checkpoint, to the same bits as if it had never stopped.

    Args:
        run: The run's folder.
        on_log: Called with each row of metrics, as a dict.
        quiet: Turns the progress display off.
        **settings: `steps=N` is a new total, and extends a finished run. `env=factory` and
            `callbacks=[...]` are needed if the run's own cannot be imported by name. `stop_at_return` may
            change too, and so may what concerns the machine or the logs, such as `device` and `workers`.

    Returns:
        As from `train`. A finished run that is not extended gives its stored result, with a warning.

    Raises:
        InputError: If a setting may not change, or another process is writing the run.
        RunError: If the run fails, or no checkpoint can be read.
        KeyboardInterrupt: On Ctrl-C, once the run is saved.
    """
    settings = expand(settings)
    check_resumable(settings, run)
    _check_listener(on_log)
    factory = name_functions(settings)
    callbacks = name_callbacks(settings)
    with RunFolder.open(run, write=True) as folder:
        stored = validate(Config, folder.config)
        config = validate(Config, merge(folder.config, settings))
        if bool(config.actors) != bool(stored.actors):
            raise InputError(
                f"actors: {config.actors}, but the run was trained with {stored.actors}, and cannot gain or "
                f"lose all of them; to go on from its weights, train with init_from={run}"
            )
        automatic = [key for key in ("workers", "threads", "precision") if getattr(config, key) == "auto"]
        paths = {"env": anchored(config.env), "callbacks": [anchored(name) for name in config.callbacks]}
        config = config.changed({key: getattr(stored, key) for key in automatic} | paths)
        result = folder.result
        if result and (reason := why_finished(folder, stored, config, set(settings))):
            log.warning(reason)
            if config.report and not (folder.path / REPORT).exists():  # killed while it was being written
                write_report(folder.absolute)
            return Result(dir=folder.path, **result)
        if config.steps > stored.steps:
            warn_if_rates_run_out(config)
        config = resolve_device(config)
        if int(config.workers) < int(stored.workers):
            check_workers(config, factory)
        objects = unpickled(folder.absolute, named_parts(config))
        with UserParts(objects).in_use(), _built(config, factory, callbacks) as state:
            checkpoints = Checkpoints(folder.absolute)
            restored = restore(state, checkpoints, stored)
            if result:  # its stop has been carried out, and the user asks for more
                state.callbacks.stopped_by = None
            # In this order, a kill in between leaves a run that is unfinished and never one that is wrong.
            had_study_report = withdraw_reports(folder.absolute)
            folder.clear_result()
            folder.write_config(config.model_dump())
            if state.evaluator.best:  # the best on disk may come from after the checkpoint
                checkpoints.save("best", {"policies": state.evaluator.best})
            else:
                checkpoints.discard("best")
            resumed = _run(state, factory, folder, checkpoints, restored, quiet, on_log)
    renew_study_report(folder.absolute, had_study_report)
    return resumed


@contextmanager
def _built(config: Config, factory: Factory | None, given: Sequence[object]) -> Iterator[RunState]:
    require_trackers(config)
    callbacks = make_callbacks(config.callbacks, given)
    keep_freed_memory()
    fused = config.device == "cpu"
    bf16 = config.precision == "bf16"
    with (
        parts_of(config).in_use(),
        computing(fused=fused, taped=not config.eager, bf16=bf16, threads=int(config.threads)),
        torch.inference_mode(False),  # which also undoes a caller's no_grad
        ExitStack() as stack,
    ):
        try:
            if config.actors:
                state = stack.enter_context(with_actors(config, factory))
            else:
                seed = derive_seed(config.seed, "training")
                envs = stack.enter_context(open_envs(config, factory, config.num_envs, seed))
                eval_envs = stack.enter_context(open_eval_envs(config, factory))
                state = RunState(config, envs, eval_envs)
        except CodeError as error:
            raise InputError(str(error)) from error.__cause__
        except MemoryError as error:
            raise InputError(
                f"the run does not fit in memory ({error}); "
                "give a smaller eval.copies, num_envs or replay.capacity"
            ) from None
        state.callbacks = callbacks
        yield state


def _run(
    state: RunState,
    factory: Factory | None,
    folder: RunFolder,
    checkpoints: Checkpoints,
    restored: Restored,
    quiet: bool,
    on_log: OnLog | None,
) -> Result:
    config = state.config
    with (
        Interrupts() as interrupts,
        Logs(folder.absolute, restored.log_position) as logs,
        Trackers(config, folder.absolute, state.loop.steps) as trackers,
    ):
        keep_sources(folder.absolute, config.model_dump())
        for event in restored.events:
            logs.event(event)
        original = folder.meta.get("details", {}).get("original", {})
        writers = [WRITERS[command](state, logs, **options) for command, options in original.items()]
        listeners: list[OnLog] = [trackers.log]
        if not config.actors:  # with actors, the evaluators film
            listeners.append(film_leader(config, factory, folder.absolute, state.evaluator.filmed))
        listeners += [writer.log for writer in writers]
        if on_log:
            listeners.append(on_log)
        runner_type = ActorRunner if config.actors else Runner
        try:
            with Progress(config.steps, state.loop.steps, str(folder.path), quiet) as progress:
                runner = runner_type(state, folder.path, checkpoints, logs, progress, listeners)
                result = runner.run(interrupts)
        except (KeyboardInterrupt, SystemExit):
            log.warning(f"interrupted; go on with: covey resume {folder.path}")
            raise
        except RunError:
            log.warning(f"the run failed, and its last checkpoint stays for: covey resume {folder.path}")
            raise
        for writer in writers:
            writer.finish()
        store_attention(state, folder.absolute)
        store_winner(state, folder.absolute)
        folder.write_result(stored_result(result))
        trackers.result = stored_result(result)
        state.callbacks.call("on_end", runner.view, result)
    if config.report:
        write_report(folder.absolute)
    return result


def _check_listener(on_log: object) -> None:
    if not (on_log is None or callable(on_log)):
        raise InputError(
            f"on_log: {on_log!r:.60} is not a function; give one that takes a row, such as print"
        )
