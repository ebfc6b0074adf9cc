"""The `covey` command. Only the chosen command's modules are imported, so `--help` answers at once."""

import argparse
import gc
import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from ...envs.errors import InputError, RunError, did_you_mean
from . import importing
from .report_flags import add_report_flags

# These take the original scripts' flags, and parse them themselves.
_ORIGINAL = {
    "maac": "the command line of the original MAAC script",
    "cpo": "the command line of the original CPO script",
}


def _parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="covey",
        description="Multi-agent and population reinforcement learning.",
        epilog="Exit status: 0 done, 2 the input was refused, 1 the run failed, "
        "130 or 143 interrupted and saved.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=f"Example: covey {example}"
        )

    def settings(parser: argparse.ArgumentParser, meaning: str) -> None:
        parser.add_argument("settings", nargs="*", default=[], metavar="key=value", help=meaning)

    def checkpoint(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("run", metavar="RUN", help="a run's folder")
        parser.add_argument("--checkpoint", type=str.lower, choices=["best", "latest"], default="best")
        parser.add_argument("--member", type=int, metavar="I", help="default: the best-scoring member")

    train = command("train", "start a run", "train env=Pendulum-v1 algo=sac steps=2e4 learner.lr=3e-4")
    train.add_argument("config", nargs="?", metavar="PRESET|FILE.yaml", help="`covey list` names the presets")
    settings(train, "settings on top of it; a run's config.yaml shows every key")

    resume = command("resume", "go on with a run, or extend it", "resume runs/rover-tower-1 steps=1e6")
    resume.add_argument("run", metavar="RUN", help="a run's folder")
    settings(
        resume,
        "steps (the new total), stop_at_return, env, device, workers, threads, env_timeout, actors or ray",
    )

    fork = command(
        "fork",
        "start a run from another's whole state, with other settings",
        "fork runs/a steps=1e6 learner.lr=1e-4",
    )
    fork.add_argument("run", metavar="RUN", help="a run's folder, which is only read")
    settings(fork, "changes to its settings; steps is the new total")

    distill = command(
        "distill", "teach a new, smaller policy by finished runs", "distill runs/a learner.hidden=16"
    )
    distill.add_argument("run", metavar="RUN", help="the first teacher, whose task the student takes")
    distill.add_argument(
        "settings",
        nargs="*",
        default=[],
        metavar="RUN|key=value",
        help="further teachers, and the student's settings",
    )

    evaluate = command("eval", "score a run's policy on fresh episodes", "eval runs/rover-tower-1 --json")
    checkpoint(evaluate)
    settings(
        evaluate,
        "changes to env, env_args, wrappers, workers, env_timeout, eval.deterministic, eval.copies or "
        "eval.max_length",
    )
    evaluate.add_argument("--episodes", metavar="N", help="default: the run's eval.final_episodes")
    evaluate.add_argument("--seed", default="0", metavar="S", help="the same seed gives the same episodes")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--video", metavar="FILE", help="also film the first episodes, as .mp4 or .gif")

    crossplay = command(
        "crossplay", "play every run against, or with, every other", "crossplay runs/tag-1 runs/tag-2 random"
    )
    crossplay.add_argument("run", metavar="RUN", help="the first run, whose environment they all play in")
    crossplay.add_argument(
        "settings",
        nargs="*",
        default=[],
        metavar="RUN|key=value",
        help="further runs, or random; and changes to sides, or those that `covey eval` takes",
    )
    crossplay.add_argument("--checkpoint", type=str.lower, choices=["best", "latest"], default="best")
    crossplay.add_argument("--episodes", metavar="N", help="of each pairing; default: eval.final_episodes")
    crossplay.add_argument("--seed", default="0", metavar="S", help="the same seed gives the same episodes")
    crossplay.add_argument("--json", action="store_true", help="print one JSON object")
    crossplay.add_argument("--out", metavar="DIR", help="for the heat map's page; default: runs/crossplay-N")

    export = command(
        "export", "write a policy that runs with torch alone", "export runs/rover-tower-1 team.pt2"
    )
    checkpoint(export)
    export.add_argument("file", metavar="FILE", help="a torch.export archive, ending in .pt2")
    export.add_argument("--masks", action="store_true", help="take action masks as a second argument")
    export.add_argument("--trust-code", action="store_true", help="run the network code that the run names")

    sweep = command("sweep", "run or continue a study of variants and seeds", "sweep study.yaml seeds=10")
    sweep.add_argument("study", metavar="STUDY|FILE.yaml", help="`covey list` names the studies")
    settings(sweep, "the study's out, seeds, target or slurm.KEY, or changes to its base and tasks")
    sweep.add_argument("--workers", metavar="N", help="runs at a time; default: as many as the cores allow")
    sweep.add_argument("--ray", metavar="ADDRESS", help="run on a Ray cluster: HOST:PORT, auto or local")
    sweep.add_argument(
        "--slurm", action="store_true", help="run each run as a Slurm job; see slurm.KEY=VALUE"
    )

    add_report_flags(
        command("report", "write a run's report, or compare any runs", "report runs/lr-* --out paper")
    )

    check = command("check", "play an environment and say what covey finds", "check mpe/simple_spread-v4")
    check.add_argument("env", metavar="ENV", help="an id, package.module:factory or file.py:factory")
    settings(check, "env_args, wrappers, roles or seed")

    command("list", "name the presets, studies, algorithms and built-in tasks", "list")
    for name, summary in _ORIGINAL.items():
        commands.add_parser(name, help=summary)
    return parser, commands.choices


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows, a file or pipe gets a legacy encoding
    parser, commands = _parser()
    if not words or words[0] not in commands:
        if words and (hint := did_you_mean(words[0], commands)) and not words[0].startswith("-"):
            parser.error(f"there is no command {words[0]!r}{hint}")
        parser.parse_args(words or ["--help"])
    name = words[0]
    handler = logging.StreamHandler()
    logging.getLogger("covey").addHandler(handler)
    try:
        if name in _ORIGINAL:
            import_module(f".original.{name}", __package__).main(words[1:])
            return 0
        arguments, unknown = commands[name].parse_known_intermixed_args(words[1:])
        if unknown and unknown[0].startswith("-") and "settings" in arguments:
            raise InputError(import_module(".hints", __package__).as_setting(unknown[0], words))
        if unknown:
            commands[name].error(f"unrecognized arguments: {' '.join(unknown)}")
        with importing.quickly():
            run = getattr(import_module(".commands", __package__), f"run_{name}")
        return run(arguments) or 0
    except (InputError, RunError) as error:
        print(f"covey {name}: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        logging.getLogger("covey").removeHandler(handler)
        if argv is None:  # the process is about to end, and collecting torch's objects first takes a second
            gc.freeze()
