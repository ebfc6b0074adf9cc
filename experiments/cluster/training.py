"""A run with actors: the same loop and runner, with a collector and an evaluator that work through Ray."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal, cast

from ...envs.vector.vec_env import VecEnv
from ...marl.acting.collection import Chunk
from ...marl.replay.sampler import Sampler
from ...marl.settings.learner import OffPolicySettings
from ..config.functions import Factory
from ..config.resolving import open_envs
from ..config.schema import Config
from ..storage.files import make_folder, write_atomically
from ..training.metrics import Row
from ..training.result import Result
from ..training.run_state import RunState
from ..training.runner import Runner, Snapshot
from ..training.signals import Interrupts
from .actor import acting_tensors
from .assignment import Assignment
from .collector import ActorCollector
from .evaluators import RemoteEvaluator
from .packets import Orders, Weights
from .prefetching import Prefetching
from .remote import Needs, Parcel, dismiss
from .session import connected, require_ray


@contextmanager
def with_actors(config: Config, factory: Factory | None) -> Iterator["ActorRunState"]:
    """Connects to Ray. The actors start with the runner, and end with this."""
    require_ray("actors")
    settings = config.ray
    processes = config.actors + settings.evaluators
    with (
        connected("ray.address", settings.address, settings.timeout, processes) as private,
        ThreadPoolExecutor(1) as pool,
    ):
        cpus = max(1, int(config.workers)) if settings.cpus is None else settings.cpus
        needs = Needs(1 if private else cpus)
        with open_envs(config, factory, 1, config.seed) as one:
            state = ActorRunState(config, one, Assignment.of(config, factory, private), needs, pool)
        try:
            yield state
        finally:
            dismiss([*state.collector.remotes.values(), *state.evaluators.remotes])
            del state.collector.orders, state.collector.updates  # a cycle, which would keep the replay alive


class ActorRunState(RunState):
    """`envs` give the spec, and never play."""

    def __init__(
        self, config: Config, envs: VecEnv, assignment: Assignment, needs: Needs, pool: Executor
    ) -> None:
        self.assignment = assignment
        self.needs = needs
        self.weights: Weights | None = None
        super().__init__(config, envs, envs)
        assert isinstance(config.learner, OffPolicySettings) and not self.sampler.on_policy
        self.clock.has_workers = False  # they are the actors', which report for them
        prefetching = Prefetching(self.sampler, pool, self.sampler.settings.update_rate, config.steps)
        self.loop.sampler = cast(Sampler, prefetching)

    def _make_evaluator(self, envs: VecEnv) -> RemoteEvaluator:
        self.evaluators = RemoteEvaluator(envs, self.population, self.config, self.assignment, self.clock)
        return self.evaluators

    def _make_collector(self, envs: VecEnv) -> ActorCollector:
        self.collector = ActorCollector(
            self.config, self.assignment, self.needs, self.clock, self._orders, lambda: self.loop.updates
        )
        return self.collector

    def _orders(self, actor: int) -> Orders:
        loop = self.loop
        controller = self.controller
        settings = self.config.learner
        count = self.config.actors
        if (loop.warm or loop.pretrained) and not (self.weights and self.weights.updates == loop.updates):
            version = self.weights.version + 1 if self.weights else 1
            self.weights = Weights(
                version, loop.updates, Parcel(acting_tensors(self.config, self.population))
            )
        if count > 1:
            rate = settings.actor_exploration(loop.steps, actor / (count - 1))
        else:
            rate = settings.exploration_at(loop.steps)
        controller.choose(0)  # which brings its chances up to date
        scalings = self.replay.reward_scaling, self.replay.state_scaling
        return Orders(self.weights, rate, controller.chances, controller.healthy, scalings)

    def actor_steps(self) -> list[int]:
        return list(self.collector.steps)

    def collector_columns(self) -> Row:
        return self.collector.columns()


class ActorRunner(Runner):
    """An evaluation starts when it is due and an evaluator is free, and is logged when it comes back."""

    def run(self, interrupts: Interrupts) -> Result:
        assert isinstance(self.state, ActorRunState)
        self.collector = self.state.collector
        self.evaluators = self.state.evaluators
        self.collector.start()
        self.evaluators.start()
        return super().run(interrupts)

    def _step(self, interrupts: Interrupts) -> None:
        """No environment can hang in this process, and no wait for the actors is long."""
        if self.evaluators.free and super()._due("eval"):
            self._submit()
        if self.collector.ready():
            self._advance()
            return
        while self.collector.events:
            self.logs.event(self.collector.events.popleft())
        self.progress.advance(0)

    def _observe(self, chunk: Chunk) -> None:
        # The controller dates an episode's start by its length, and all the actors have played meanwhile.
        if episodes := chunk.episodes:
            chunk = chunk._replace(episodes=episodes._replace(length=episodes.length * self.config.actors))
        super()._observe(chunk)

    def _due(self, duty: Literal["eval", "log"]) -> bool:
        return self.evaluators.arrived if duty == "eval" else super()._due(duty)

    def _save(self, snapshot: Snapshot) -> None:
        # A resumed run does not repeat an evaluation that was sent out, so what it found must be saved.
        snapshot["training"]["judge"] = self.evaluator.state_dict()
        super()._save(snapshot)

    def _submit(self) -> None:
        self.state.done_at["eval"] = self.loop.steps
        self.evaluators.submit(self.controller)

    def _evaluate(self) -> Row:
        if not self._at_end():
            return self._evaluate_and_keep_best()
        while self.evaluators.pending:
            row = self._evaluate_and_keep_best()
            if self.evaluator.reached:
                return row
            self._log(row)
        self._submit()
        return self._evaluate_and_keep_best()

    def _evaluate_and_keep_best(self) -> Row:
        row = super()._evaluate_and_keep_best()
        for name, film in self.evaluators.films.items():
            path = self.logs.path / name
            try:
                make_folder(path.parent)
                write_atomically(path, film)
            except OSError as error:  # a film is not worth a run
                logging.getLogger("covey").warning(f"no video at step {row['eval/step']:,}: {error}")
        return row
