"""The report on one run. It is written at the end of every run, so it must stay cheap."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..storage.run_folder import ATTENTION, CONFIG
from .charts import Chart, Line, Panel, sketch
from .files import MARL_EVAL
from .looks import GREY, INK, Look, look
from .marl_eval import marl_eval
from .metric import Metric, objective
from .options import Options
from .page import Drawing, Page
from .records import BUDGET, RETURN, Record
from .tables import Entry, Table, csv_text, decimals_for, number, with_interval

MOST_INFO_PANELS = 12
_BUDGET_NAMES = (
    "Environment steps",
    "Evaluation steps",
    "Updates",
    "Transfer updates",
    "CPU seconds",
    "Wall seconds",
)
_TRAINING = Look(GREY, linewidth=0.8)
_EVALUATION = Look(INK, "o")


def write_run_report(folder: Path, options: Options, quick: bool = False) -> Path:
    """With `quick`, the figures are fit for the screen, and matplotlib is imported only if it must be."""
    record = Record.read(folder)
    config = record.config
    size = config["population"]["size"] or 1
    page = Page(folder, folder.resolve().name)
    population = f", a population of {size}" if size > 1 else ""
    page.text(f"{config['algo']} on {config['env']}{population}, seed {config['seed']}.")
    if record.result is None:
        page.text(
            f"Unfinished: at step {record.step:,} of {config['steps']:,}. It can be resumed.", "warning"
        )
    _add_result(page, record)
    imitates = config.get("teachers", {}).get("only")  # so that its critic has learned nothing
    attends = config["learner"].get("critic") == "attention" and not imitates
    if quick and size == 1 and not (attends or record.is_contest):
        _add_curves(page, record, sketch)
    else:
        from .attention import add_attention
        from .figures import plot, styled
        from .game import add_game
        from .lineage import add_lineage
        from .population import add_population

        with styled(options, quick):
            _add_curves(page, record, sketch if quick else plot)
            add_game(page, record)
            if size > 1 and record.rows:
                add_population(page, record, size)
                add_lineage(page, record, size)
            if attends:
                add_attention(page, record, folder / ATTENTION)
    page.heading("To repeat it")
    page.folded(CONFIG, (folder / CONFIG).read_text("utf-8", "replace"))
    page.folded("Versions, command and machine", json.dumps(record.meta, indent=2, ensure_ascii=False))
    if RETURN in record.scores and len(record.series(Metric().column)[0]):
        runs = {config["env"]: {config["algo"]: {config["seed"]: record}}}
        page.attach(MARL_EVAL, marl_eval(config["env"], runs).content)
    return page.write()


def _add_result(page: Page, record: Record) -> None:
    result = record.result
    last = record.series(Metric().column)[1][-1:].tolist()
    decimals = 1 + decimals_for([*last, record.scores.get(RETURN)])
    rows: list[tuple[str, Entry | str]] = []
    raw: dict[str, Any] = {key: record.config[key] for key in ("env", "algo", "seed")}
    checkpoint = "last checkpoint" if record.keeps_last else "best checkpoint"
    if result:
        estimate = [result["return_mean"], *result["return_ci"]]
        name = f"Return of the {checkpoint} (step {result['best_step']:,})"
        raw |= dict(zip(("best_mean", "best_low", "best_high"), estimate, strict=True))
        if record.is_contest:
            rows.append((f"Step of the {checkpoint}", number(result["best_step"])))
        else:
            rows.append((name, with_interval(estimate, decimals)))
        if sides := {key: x for key, x in record.scores.items() if key.startswith(("side/", "vs_random/"))}:
            places = 1 + decimals_for(sides.values())
            rows += [(f"R{Metric(key).title[1:]}", number(x, places)) for key, x in sides.items()]
            raw |= sides
        elif len(result["role_returns"]) > 1:
            rows += [(f"Role {role}", number(x, decimals)) for role, x in result["role_returns"].items()]
        infos = {name: x for name, x in record.scores.items() if name.startswith("info/")}
        rows += [(name, number(x, decimals_for([x]))) for name, x in infos.items()]
        raw |= infos
    if last and not record.is_contest:
        rows.append(("Return at the last evaluation", number(last[0], decimals)))
        raw["last_mean"] = last[0]
    spent = result or {**(record.rows[-1] if record.rows else {}), "steps": record.step}
    for key, name in zip(BUDGET, _BUDGET_NAMES, strict=True):
        raw[key] = spent.get(key)
        rows.append((name, number(raw[key], 1 if key.endswith("seconds") else 0)))
    table = Table(["Measure", "Value"], rows)
    page.table(table)
    if result:
        note = (
            f"The {checkpoint} is scored on {result['episodes']:,} fresh episodes. Its 95% interval "
            "covers the luck of those episodes, and not that of the seed; a study compares methods."
        )
        if record.is_contest:
            note = f"The {checkpoint} is scored on {result['episodes']:,} fresh episodes."
            if objective(record) == Metric() and not record.keeps_last:
                note += " It is the latest that no other outrated beyond noise, in the matches below."
        if (chooser := objective(record)) != Metric() and not record.keeps_last:
            note += f" It is the one with the {'lowest' if chooser.lowest else 'highest'} {chooser.name}."
        page.text(note, "note")
    if record.cut_off:
        page.text(f"{record.cut_off:,} of those episodes were cut off at eval.max_length.", "warning")
    page.attach("table.csv", csv_text([raw]))
    page.attach("table.tex", table.latex())


def _add_curves(page: Page, record: Record, draw: Callable[[Chart], Drawing]) -> None:
    if not record.rows:
        return
    page.heading("Learning")
    if "eval/return" in record.columns or "train/return" in record.columns:
        page.figure(
            "returns",
            draw(_returns(record)),
            "An episode's return is each agent's summed reward, averaged over agents. Evaluation takes the "
            "likeliest actions on the same episodes each time; training episodes explore.",
        )
    # A team's own numbers come before those of its agents.
    keys = dict.fromkeys(record.names_after("eval/info/") + record.names_after("train/info/"))
    keys = sorted(keys, key=lambda key: key.count("/"))
    if keys:
        panels = [Panel(key, _both(record, f"info/{key}")) for key in keys[:MOST_INFO_PANELS]]
        caption = "Numbers from the environment's info, averaged over episodes."
        if len(keys) > MOST_INFO_PANELS:
            caption += f" The other {len(keys) - MOST_INFO_PANELS} are in metrics.jsonl."
        page.figure("info", draw(Chart(panels, min(3, len(panels)), 1.9)), caption)
    caption = "Means over agents, members and recent updates. Speed is after the warm-up."
    page.figure("learner", draw(_learner(record)), caption)


def _both(record: Record, name: str) -> list[Line]:
    return [
        Line(*record.series(f"train/{name}"), _TRAINING, "training"),
        Line(*record.series(f"eval/{name}"), _EVALUATION, "evaluation"),
    ]


def _returns(record: Record) -> Chart:
    if sides := record.names_after("eval/side/"):
        panels = [Panel(side, _both(record, f"side/{side}"), "Return") for side in sides[:MOST_INFO_PANELS]]
        for panel in panels if record.is_contest else ():
            curve = record.series(f"eval/vs_random/{panel.title}")
            panel.lines.append(Line(*curve, look(0), "against random play"))
        return Chart(panels, min(3, len(panels)), 2.6)
    roles = record.names_after("eval/role/")
    if len(roles) < 2:
        return Chart([Panel("", _both(record, RETURN), "Return")], 1, 2.6)
    curves = [record.series(f"eval/role/{role}") for role in roles]
    lines = []
    for index, (role, curve) in enumerate(zip(roles, curves, strict=True)):
        # Roles that share a reward lie on top of each other, so the one below is drawn wider.
        covered = any(np.array_equal(curve, later) for later in curves[index + 1 :])
        lines.append(Line(*curve, look(index)._replace(linewidth=3.5) if covered else look(index), role))
    panels = [
        Panel("All agents", _both(record, RETURN), "Return"),
        Panel("Evaluation, by role", lines, "Return"),
    ]
    return Chart(panels, 2, 2.6)


def _learner(record: Record) -> Chart:
    thin = Look(look(0).color, linewidth=1)
    names = record.names_after("learner/")
    if not record.config["learner"].get("learn_temperature") and "temperature" in names:
        names.remove("temperature")  # it would be a level line
    panels = [
        Panel(name.replace("_", " ").capitalize(), [Line(*record.series(f"learner/{name}"), thin)])
        for name in names
    ]
    x, speed = record.series("steps_per_second")
    # Steps before learning starts are far quicker, and would flatten the rest.
    first = min(len(x) - 1, int(np.searchsorted(x, record.config["replay"]["start"])) + 1)
    panels.append(Panel("Steps per second", [Line(x[first:], speed[first:], thin)], from_zero=True))
    return Chart(panels, 4 if len(panels) == 4 else 3, 1.8)
