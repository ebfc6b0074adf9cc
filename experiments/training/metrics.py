"""The rows of `metrics.jsonl`, and the clocks behind them. `docs/runs.md` lists the columns."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import psutil

from ...envs.spaces.spec import Spec
from ...envs.vector.info import Rule
from ...marl.acting.collection import Episodes
from ...marl.acting.objective import InfoMeans
from ...populations.controller import Controller
from ...populations.population import Population
from ..policies.summary import learners_returns, role_returns, side_returns
from .game import Game
from .progress import MemberRow

Row = dict[str, Any]


class Clock:
    """Wall and CPU seconds over a run's start and every resume, with its worker processes' CPU."""

    def __init__(self, has_workers: bool) -> None:
        self.has_workers = has_workers
        self.elsewhere = 0.0  # CPU seconds that actors and evaluators have reported
        self.load_state_dict({"wall_seconds": 0.0, "cpu_seconds": 0.0})

    def _now(self) -> dict[str, float]:
        cpu = time.process_time() + self.elsewhere
        for child in psutil.Process().children(recursive=True) if self.has_workers else []:
            with suppress(psutil.Error):
                cpu += sum(child.cpu_times()[:2])
        return {"wall_seconds": time.monotonic(), "cpu_seconds": cpu}

    def state_dict(self) -> dict[str, float]:
        return {name: now - self._zero[name] for name, now in self._now().items()}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._zero = {name: now - state[name] for name, now in self._now().items()}


class RecentEpisodes:
    """The training episodes that have ended since the last row."""

    def __init__(self, spec: Spec, rules: Mapping[str, Rule]) -> None:
        self.spec = spec
        self.rules = rules
        self._clear()

    def _clear(self) -> None:
        self.count = 0
        self.length = 0
        self.returns = np.zeros(self.spec.num_agents)
        self.not_learned = np.zeros(self.spec.num_agents, np.int64)  # episodes that a league's rival played
        self.info = InfoMeans(self.rules)

    def add(self, episodes: Episodes) -> None:
        self.count += len(episodes.member)
        self.length += int(episodes.length.sum())
        if episodes.learned is None:
            self.returns += episodes.returns.sum(0)
        else:
            self.returns += (episodes.returns * episodes.learned).sum(0)
            self.not_learned += (~episodes.learned).sum(0)
        self.info.add(episodes.info)

    def read(self) -> Row:
        if not self.count:
            return {}
        played = self.count - self.not_learned
        row = return_columns("train", self.returns / played, self.spec) if played.all() else {}
        row["train/length"] = self.length / self.count
        row |= info_columns("train", self.info)
        self._clear()
        return row

    def state_dict(self) -> dict[str, Any]:
        totals = {"count": self.count, "length": self.length, "returns": self.returns.copy()}
        return totals | {"info": self.info.state_dict(), "not_learned": self.not_learned.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.length = state["length"]
        self.returns = state["returns"].copy()
        self.not_learned[:] = state.get("not_learned", 0)
        if "info" in state:
            self.info.load_state_dict(state["info"])


def return_columns(prefix: str, returns: np.ndarray, spec: Spec) -> Row:
    """From each agent's mean return [A]."""
    row = {f"{prefix}/return": float(learners_returns(returns, spec).mean())}
    row |= {f"{prefix}/side/{side}": value for side, value in side_returns(returns, spec).items()}
    if spec.num_agents > 1:
        row |= {f"{prefix}/role/{role}": value for role, value in role_returns(returns, spec).items()}
        for agent, value in zip(spec.agents, returns, strict=True):
            row[f"{prefix}/agent/{agent.name}"] = float(value)
    return row


def info_columns(prefix: str, info: InfoMeans) -> Row:
    return {f"{prefix}/info/{name}": mean for name, mean in info.read().items()}


def episode_rows(episodes: Episodes, spec: Spec, step: int) -> list[Row]:
    """As a callback's `on_episode` gets them."""
    names = [agent.name for agent in spec.agents]
    return [
        {
            "step": step,
            "member": int(episodes.member[index]),
            "length": int(episodes.length[index]),
            "return": float(learners_returns(returns, spec).mean()),
            "agent_returns": dict(zip(names, returns.tolist(), strict=True)),
            "info": episodes.info[index],
        }
        for index, returns in enumerate(episodes.returns)
    ]


def learner_columns(controller: Controller) -> Row:
    """Losses since the last row, over healthy members, and in a population each member's own figures."""
    columns = controller.population.read_metrics()
    row = {f"learner/{name}": float(values[controller.healthy].mean()) for name, values in columns.items()}
    if controller.population.size > 1:
        columns |= {"score": controller.scores.values(), "probability": controller.chances}
        columns |= {"steps": controller.member_steps, "episodes": controller.episodes}
        population = controller.population
        for key in population.variety.changing:
            values = [population.values(member)[key] for member in range(population.size)]
            if all(isinstance(value, int | float) for value in values):
                columns[f"setting/{key}"] = np.array(values, float)
        for name, values in columns.items():
            row |= {f"member/{i}/{name}": x for i, x in enumerate(values.tolist()) if np.isfinite(x)}
    return row


def side_learner_columns(game: Game) -> Row:
    return {
        f"learner/{side.name}/{name}": float(values[0])
        for side in game.side_learners
        for name, values in side.population.read_metrics().items()
    }


def settings_event(population: Population, step: int) -> Row:
    """Each member's values of the keys in which they may differ."""
    keys = sorted(population.variety.varied)
    settings = [population.values(member, keys) for member in range(population.size)]
    return {"event": "settings", "step": step, "settings": settings}


def member_rows(controller: Controller) -> list[MemberRow]:
    shares = controller.episodes / max(1, controller.episodes.sum())
    rows = []
    for member, score in enumerate(controller.scores.values()):
        settings = controller.population.settings(member)
        teacher = int(controller.last_teacher[member])
        label = f"{settings.hidden}x{settings.depth} lr {settings.lr:.3g}"
        if not controller.healthy[member]:
            label += " (diverged)"
        rows.append(MemberRow(label, float(score), float(shares[member]), None if teacher < 0 else teacher))
    return rows
