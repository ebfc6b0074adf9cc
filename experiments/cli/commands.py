"""What each command does. Settings are checked before torch is imported, so a typo is refused at once."""

import json
import sys
from argparse import Namespace
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ...envs.errors import InputError
from ...envs.paths import user_path
from ...marl.settings import ALGORITHMS
from ..config.reading import flatten, parse_overrides
from ..config.schema import PRESETS, Config, checked_address, make_config, named_files, run_name
from ..config.validation import validate
from ..config.words import as_number
from ..reports.options import Options
from ..reports.tables import return_format
from ..storage.run_folder import RunFolder
from ..training.result import Result
from . import importing
from .report_flags import report_options

MOST_INFO = 8  # numbers in a printed line; result.json and --json have all


def run_train(arguments: Namespace) -> None:
    source = arguments.config
    words = arguments.settings
    if source and "=" in source and not source.lower().endswith((".yaml", ".yml")):
        words = [source, *words]
        source = None
    if not source and not words:
        raise InputError(
            "name a preset (see `covey list`) or a YAML file, or give env=... algo=... steps=..."
        )
    config = make_config(source, parse_overrides(words))
    with importing.quickly():
        from ..runs import start

    with redirect_stdout(sys.stderr):  # standard output is for the result, whatever an environment prints
        result = start(config, run_name(source, config))
    print_result(result)


def run_resume(arguments: Namespace) -> None:
    settings = parse_overrides(arguments.settings)
    with importing.quickly():
        from ..runs import resume
        from ..training.restoring import check_resumable

    check_resumable(settings, arguments.run)
    with redirect_stdout(sys.stderr):
        result = resume(arguments.run, **settings)
    print_result(result)


def run_fork(arguments: Namespace) -> None:
    settings = parse_overrides(arguments.settings)
    with importing.quickly():
        from ..derived import fork

    with redirect_stdout(sys.stderr):
        result = fork(arguments.run, settings)
    print_result(result)


def run_distill(arguments: Namespace) -> None:
    others, settings = _runs_and_settings(arguments.settings)
    with importing.quickly():
        from ..derived import distill

    with redirect_stdout(sys.stderr):
        result = distill([arguments.run, *others], settings)
    print_result(result)


def _runs_and_settings(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """A folder's name may have a = in it."""
    runs = [word for word in words if "=" not in word or user_path(word).is_dir()]
    return runs, parse_overrides([word for word in words if word not in runs])


def _check_for_playing(settings: dict[str, Any], command: str, *also: str) -> None:
    _only(settings, ("env", "env_args", "wrappers", "workers", "env_timeout", "eval", "log", *also), command)
    for key, _ in flatten(settings):
        if key in ("eval.every", "eval.episodes", "eval.final_episodes", "eval.video"):
            raise InputError(f"{key}: `covey eval` has --episodes N and --video FILE; give those")
        if key in ("eval.objective", "eval.minimize", "log.every", "log.trackers"):
            raise InputError(f"{key}: it concerns training, and would change nothing here; leave it out")


def run_crossplay(arguments: Namespace) -> None:
    others, settings = _runs_and_settings(arguments.settings)
    _check_for_playing(settings, "crossplay", "sides")
    episodes = arguments.episodes and whole_number("--episodes", arguments.episodes, 1)
    seed = whole_number("--seed", arguments.seed, 0)
    out = None if arguments.out is None else user_path(arguments.out)
    if (
        out
        and out.exists()
        and not (out / "crossplay.json").exists()
        and (out.is_file() or any(out.iterdir()))
    ):
        raise InputError(f"--out: {out} holds something else; give a new or empty folder")
    with importing.quickly():
        from ..policies.crossplay import crossplay
        from ..reports.crossplay_report import method, sections, write_crossplay
        from ..storage.files import strict_json, writing
        from ..storage.run_folder import new_numbered_folder

    with redirect_stdout(sys.stderr):
        found = crossplay([arguments.run, *others], arguments.checkpoint, episodes, seed, settings)
    if arguments.json:
        print(json.dumps(strict_json(found)))
    else:
        for title, table in sections(found):
            print("\n".join([f"{title}:", *table.lines(), ""]))
        print(method(found))
    if out or not arguments.json:
        with writing(Path("runs")):
            out = out or new_numbered_folder(Path("runs"), "crossplay")
        print(write_crossplay(found, out), file=sys.stderr if arguments.json else sys.stdout)


def run_eval(arguments: Namespace) -> None:
    settings = parse_overrides(arguments.settings)
    _check_for_playing(settings, "eval")
    episodes = arguments.episodes and whole_number("--episodes", arguments.episodes, 1)
    seed = whole_number("--seed", arguments.seed, 0)
    video = None if arguments.video is None else _file_to_write(arguments.video, ".mp4", ".gif")
    with importing.quickly():
        from ..policies.scoring import score_run

    with redirect_stdout(sys.stderr):
        score = score_run(
            arguments.run, arguments.checkpoint, arguments.member, episodes, seed, settings, video
        )
    if arguments.json:
        print(json.dumps(score))
    else:
        print(f"member {score['member']} at step {score['step']:,}: {_score_line(score)}")


def run_export(arguments: Namespace) -> None:
    file = _file_to_write(arguments.file, ".pt2")
    from ..policies.export import export

    described = export(
        arguments.run, file, arguments.checkpoint, arguments.member, arguments.masks, arguments.trust_code
    )
    print(f"{file}: member {described['member']} at step {described['step']:,}")


def run_sweep(arguments: Namespace) -> int:
    from ..sweeps.study import study_as_typed
    from ..sweeps.sweep import sweep

    workers = None if arguments.workers is None else whole_number("--workers", arguments.workers, 1)
    address = None if arguments.ray is None else checked_address("--ray", arguments.ray)
    if address and arguments.slurm:
        raise InputError("--slurm and --ray: a sweep runs on one cluster; give one of them")
    if not arguments.slurm and (idle := [word for word in arguments.settings if word.startswith("slurm.")]):
        raise InputError(f"{idle[0]}: would have no effect; add --slurm, or leave it out")
    study = study_as_typed(arguments.study, arguments.settings)
    with redirect_stdout(sys.stderr):
        failed = sweep(study, workers, address, arguments.slurm)
    from ..reports.study_report import write_study_report

    report = write_study_report([study.out], study.out, Options())
    print("\n".join([*report.lines, str(report.file)]))
    if failed:
        print(f"covey sweep: {len(failed)} of the runs failed; the same command tries again", file=sys.stderr)
    return 1 if failed else 0


def run_report(arguments: Namespace) -> None:
    from ..reports.writing import report

    folders = [user_path(folder) for folder in arguments.folders]
    out = None if arguments.out is None else user_path(arguments.out)
    print(report(folders, out, report_options(arguments)))


def run_check(arguments: Namespace) -> int:
    settings = parse_overrides(arguments.settings)
    _only(settings, ("env_args", "wrappers", "roles", "seed"), "check")
    config = validate(Config, settings | {"env": arguments.env})
    from ...envs.check.findings import check

    options = {"env_args": config.env_args, "roles": config.roles, "seed": config.seed}
    with redirect_stdout(sys.stderr):
        findings = check(config.env, wrappers=config.wrappers.model_dump(exclude_unset=True), **options)
    print("\n".join(findings.lines()))
    return 1 if findings.breaches else 0


def run_list(_: Namespace) -> None:
    from ...envs.make import builtin_names
    from ..sweeps.study import STUDIES

    sections = {
        "Presets (covey train NAME)": named_files(PRESETS),
        "Studies (covey sweep NAME)": named_files(STUDIES),
        "Algorithms (algo=NAME)": {name: algorithm.summary for name, algorithm in ALGORITHMS.items()},
        "Built-in tasks (env=NAME; any PettingZoo or Gymnasium id works too)": builtin_names(),
    }
    width = max(len(name) for entries in sections.values() for name in entries)
    for title, entries in sections.items():
        print("\n".join([title, *(f"  {name:{width}}  {summary}" for name, summary in entries.items()), ""]))


def print_result(result: Result) -> None:
    print(f"{result.dir}: {_score_line(vars(result))}")
    who = f"member {result.best_member} at " if len(result.member_steps) > 1 else ""
    kept = RunFolder.open(result.dir).config["eval"].get("keep", "best")
    print(
        f"  that is the {kept} checkpoint, {who}step {result.best_step:,}; the run took {result.steps:,} "
        f"steps, {result.updates + result.transfer_updates:,} updates and {result.wall_seconds:,.1f} s"
    )


def whole_number(flag: str, text: str, least: int) -> int:
    number = as_number(text)
    if not isinstance(number, int) or number < least:
        raise InputError(f"{flag}: {text} does not fit; give a whole number of at least {least}")
    return number


def _file_to_write(name: str, *endings: str) -> Path:
    file = user_path(name)
    if file.is_dir():
        raise InputError(f"{name}: is a folder; name a file, such as {file / ('policy' + endings[0])}")
    if file.suffix.lower() not in endings:
        raise InputError(f"{name}: give a file name that ends in {' or '.join(endings)}")
    return file


def _score_line(score: Mapping[str, Any]) -> str:
    mean = score["return_mean"]
    low, high = score["return_ci"]
    form = return_format([mean, low or 0, high or 0])
    interval = "" if low is None else f" (95% interval {low:{form}} to {high:{form}})"
    roles = ", ".join(f"{role} {value:{form}}" for role, value in score["role_returns"].items())
    line = f"return {mean:{form}}{interval} over {score['episodes']:,} fresh episodes"
    if sides := score["side_returns"]:
        line = f"{_by_side(sides, score['side_ci'])} over {score['episodes']:,} fresh episodes"
        if score.get("vs_random"):
            line += f"; against random play, {_by_side(score['vs_random'], {})}"
    if score["cut_off"]:
        line += f", {score['cut_off']:,} of them cut off at eval.max_length"
    if len(score["role_returns"]) > 1 and not sides:
        line += f"; by role: {roles}"
    info = score["info"]
    if shown := [f"{key} {value:.4g}" for key, value in info.items() if key.rpartition("/")[0] not in info]:
        line += f"; info: {', '.join(shown[:MOST_INFO])}{', ...' if len(shown) > MOST_INFO else ''}"
    return line


def _by_side(returns: Mapping[str, float], intervals: Mapping[str, list[float | None]]) -> str:
    form = return_format(returns.values())
    parts = []
    for side, value in returns.items():
        low, high = intervals.get(side, (None, None))
        interval = "" if low is None else f" (95% interval {low:{form}} to {high:{form}})"
        parts.append(f"{side} {value:{form}}{interval}")
    return "returns of " + " and ".join(parts)


def _only(settings: dict[str, Any], keys: Collection[str], command: str) -> None:
    if others := [key for key in settings if key not in keys]:
        raise InputError(f"{others[0]}: `covey {command}` cannot change this; it takes {', '.join(keys)}")
