"""Drives the training loop, and between its steps evaluates, logs, transfers and saves.

Each of those duties is due by a count that the checkpoint holds. So a run that is saved just before its
duties, and resumed, does them then, and goes on exactly as if it had never stopped.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from ...envs.errors import RunError
from ...marl.acting.collection import Chunk
from ..policies.stored import StoredPolicies
from ..storage.checkpoints import Checkpoints
from ..storage.logs import Logs
from .callbacks import Run
from .metrics import Row, episode_rows, learner_columns, member_rows, settings_event, side_learner_columns
from .progress import Progress
from .result import Result
from .run_state import RunState
from .signals import Abandoned, Interrupts


class Snapshot(TypedDict):
    """The content of a `latest` checkpoint, apart from the replay's rows."""

    training: dict[str, Any]  # `RunState.state_dict`
    logs: dict[str, int]  # `Logs.position`
    policies: StoredPolicies


class Runner:
    """Takes a `RunState` to its last step. Each of `on_log` is called with each row of metrics."""

    def __init__(
        self,
        state: RunState,
        folder: Path,
        checkpoints: Checkpoints,
        logs: Logs,
        progress: Progress,
        on_log: Sequence[Callable[[Row], object]] = (),
    ) -> None:
        self.state = state
        self.folder = folder
        self.checkpoints = checkpoints
        self.logs = logs
        self.progress = progress
        self.on_log = on_log
        self.config = state.config
        self.loop = state.loop
        self.controller = state.controller
        self.evaluator = state.evaluator
        self.callbacks = state.callbacks
        self.view = Run(logs.path, self.config, self.controller, self.callbacks.stop, self.evaluator.stored)
        self.saved_at = self.logged_at = self.loop.steps, time.monotonic()

    def run(self, interrupts: Interrupts) -> Result:
        self.callbacks.call("on_start", self.view)
        if not self.checkpoints.exists("latest"):
            if self.config.population.search and not self.config.fork_from:
                self.logs.event(settings_event(self.state.population, 0))
            self._save(self._snapshot())
        while True:
            last = self._at_end()
            if last or self._due("eval") or self.controller.due:
                if result := self._long_duties(interrupts, last):
                    return result
            elif self._due("log"):
                self._log({})
            if interrupts.signal is not None:
                self._save(self._snapshot())
                raise interrupts.exit()
            if self._checkpoint_due():
                self._save(self._snapshot())
            if not self._at_end():  # a callback may just have stopped the run
                self._step(interrupts)

    def _at_end(self) -> bool:
        return self.loop.steps >= self.config.steps or self.callbacks.stopped_by is not None

    def _step(self, interrupts: Interrupts) -> None:
        interrupts.unless_hung(self._advance)

    def _observe(self, chunk: Chunk) -> None:
        self.controller.observe(chunk)

    def _advance(self) -> None:
        chunk = self.loop.advance()
        self._observe(chunk)
        if chunk.episodes is not None:
            self.state.recent_episodes.add(chunk.episodes)
        for event in self.controller.bench_diverged():
            self.loop.collector.hand_over(event["member"])
            self.logs.event(event)
        self.state.game.advance(self.loop.steps, self.loop.warm)
        self.progress.advance(len(chunk.member))
        if chunk.episodes is not None and self.callbacks.hears("on_episode"):
            for episode in episode_rows(chunk.episodes, self.state.population.spec, self.loop.steps):
                self.callbacks.call("on_episode", self.view, episode)

    def _due(self, duty: Literal["eval", "log"]) -> bool:
        return _crossed(self.state.done_at[duty], self.loop.steps, getattr(self.config, duty).every)

    def _checkpoint_due(self) -> bool:
        step, moment = self.saved_at
        settings = self.config.checkpoint
        return _crossed(step, self.loop.steps, settings.every) or time.monotonic() - moment > settings.seconds

    def _long_duties(self, interrupts: Interrupts, last: bool) -> Result | None:
        """Evaluates, logs and transfers, as each is due. Returns the result, if the run is over.

        What is saved then is the state before these duties: a longer run would not have had this last
        evaluation, and would have had any transfer that is due.
        """
        before = self._snapshot()
        try:
            with interrupts.abandonable():
                evaluation = self._evaluate() if last or self._due("eval") else {}
                if evaluation or self._due("log"):
                    self._log(evaluation)
                if not (evaluation and (self._at_end() or self.evaluator.reached)):
                    if not self._at_end():
                        self._intervene()
                    return None
                result = self._result()
        except Abandoned:
            self._save(before)
            raise interrupts.exit() from None
        except Exception:  # from an evaluation or the user's own code, say: the training so far is sound
            self._save(before)
            raise
        before["policies"]["leader"] = self.evaluator.leader
        before["training"]["clock"] = self.state.clock.state_dict()
        self._save(before)
        return result

    def _intervene(self) -> None:
        for event in self.controller.intervene():
            self.logs.event(event)
            if event["event"] == "transfer":
                self.callbacks.call("on_transfer", self.view, event)

    def _evaluate(self) -> Row:
        self.state.done_at["eval"] = self.loop.steps
        return self._evaluate_and_keep_best()

    def _evaluate_and_keep_best(self) -> Row:
        best = self.evaluator.best
        row = self.evaluator.evaluate(self.controller)
        while self.evaluator.events:
            self.logs.event(self.evaluator.events.pop(0))
        if self.evaluator.best is not best:
            self.checkpoints.save("best", {"policies": self.evaluator.best})
        return row

    def _log(self, evaluation: Row) -> None:
        steps, now = self.loop.steps, time.monotonic()
        steps_then, then = self.logged_at
        self.logged_at = steps, now
        self.state.done_at["log"] = steps
        row = {
            "step": steps,
            "episodes": int(self.controller.episodes.sum()),
            **self.state.budget(),
            "steps_per_second": (steps - steps_then) / max(now - then, 1e-9),
            **self.state.collector_columns(),
            **self.state.recent_episodes.read(),
            **learner_columns(self.controller),
            **side_learner_columns(self.state.game),
            **evaluation,
        }
        self.logs.metrics(row)
        self.progress.show(row, member_rows(self.controller))
        for listener in self.on_log:
            listener(row)
        self.callbacks.call("on_log", self.view, row)
        if evaluation:
            self.callbacks.call("on_evaluation", self.view, row)

    def _result(self) -> Result:
        score = self.evaluator.final_score()
        steps = self.loop.steps
        if self.evaluator.reached:
            self.logs.event({"event": "target_reached", "step": steps, "target": self.config.stop_at_return})
        elif steps < self.config.steps:
            self.logs.event({"event": "stopped", "step": steps, "callback": self.callbacks.stopped_by})
        return Result(
            dir=self.folder,
            steps=steps,
            **self.state.budget(),
            **score,
            member_steps=self.controller.member_steps.tolist(),
            actor_steps=self.state.actor_steps(),
        )

    def _snapshot(self) -> Snapshot:
        leader = self.evaluator.leader
        if not self.controller.healthy[leader]:
            leader = int(self.controller.healthy.argmax())
        policies = self.evaluator.stored(leader, self.loop.steps)
        return {"training": self.state.state_dict(), "logs": self.logs.position(), "policies": policies}

    def _save(self, snapshot: Snapshot) -> None:
        population = self.state.population
        members = snapshot["training"]["population"]["members"]
        broken = [population.broken_agent(index, member["tensors"]) for index, member in enumerate(members)]
        if None not in broken:
            agent = population.spec.agents[broken[snapshot["policies"]["leader"]] or 0].name
            raise RunError(
                f"the weights stopped being finite for agent {agent} by step {self.loop.steps}; "
                "try a smaller learner.lr"
            )
        self.logs.sync()
        self.checkpoints.save("latest", snapshot, self.state.tables)
        self.saved_at = self.loop.steps, time.monotonic()


def _crossed(before: int, now: int, interval: int) -> bool:
    return now // interval > before // interval
