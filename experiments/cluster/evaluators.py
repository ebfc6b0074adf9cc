"""Evaluation in Ray actors of its own. The learner hands over a copy of its policies, and learns on."""

import logging
import tempfile
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...envs.errors import RunError
from ...envs.vector.vec_env import VecEnv
from ...marl.acting.evaluation import Evaluation
from ...marl.rng import Rng, derive_seed
from ...populations.controller import Controller, Trial
from ...populations.population import Population
from ..config.schema import Config
from ..policies.stored import StoredPolicies, stored_policies, stored_policy
from ..policies.video import film_leader
from ..training.evaluation import Evaluator, PolicyEvaluator, Standings, open_eval_envs
from ..training.metrics import Clock, Row
from .assignment import Assignment
from .remote import MOST_DEATHS, Lost, Needs, Remote, answer

# They work only now and then, and a run must be able to finish on a cluster that is full.
_NEEDS = Needs(cpus=0)


class Report(NamedTuple):
    content: Any
    steps: int
    cpu_seconds: float


class RayEvaluator:
    def __init__(self, stack: ExitStack, assignment: Assignment) -> None:
        self.config, self.factory = assignment.take_up(stack)
        self.clock = Clock(has_workers=self.config.workers != 0)
        self.reported = 0.0  # CPU seconds
        envs = stack.enter_context(open_eval_envs(self.config, self.factory))
        self.evaluator = PolicyEvaluator(envs, self.config)

    def compare(self, stored: StoredPolicies, rivals: Sequence[int]) -> Report:
        """The standings, the leader's returns on the curve's episodes when it explores, and any film."""
        policy_of = partial(stored_policy, stored)
        standings = self.evaluator.compare(policy_of, rivals)
        rng = Rng(derive_seed(self.config.seed, "drawn"))
        stochastic = self.evaluator.play(policy_of(standings.leader), "curve", rng=rng).returns
        with tempfile.TemporaryDirectory() as folder:
            row = {"step": stored["step"], "eval/member": standings.leader, "eval/return": None}
            film_leader(self.config, self.factory, Path(folder), policy_of)(row)
            films = {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).glob("*/*")}
        return self._report((standings, stochastic, films))

    def play(
        self, stored: StoredPolicies, members: Sequence[int], purpose: str, episodes: int | None
    ) -> Report:
        return self._report(
            [self.evaluator.play(stored_policy(stored, i), purpose, episodes) for i in members]
        )

    def _report(self, content: Any) -> Report:
        cpu_seconds = self.clock.state_dict()["cpu_seconds"]
        report = Report(content, self.evaluator.steps, cpu_seconds - self.reported)
        self.reported = cpu_seconds
        self.evaluator.steps = 0
        return report


@dataclass
class _Request:
    evaluator: int
    remote: Remote
    method: str
    arguments: tuple[Any, ...]  # the stored policies come first
    call: Future[Report]
    deaths: int = 0


class RemoteEvaluator(Evaluator):
    """`submit` starts an evaluation, and `evaluate` takes the oldest. `envs` only give the spec."""

    def __init__(
        self, envs: VecEnv, population: Population, config: Config, assignment: Assignment, clock: Clock
    ) -> None:
        super().__init__(envs, population, config)
        self.assignment = assignment
        self.clock = clock
        self.remotes: list[Remote] = []
        self.pending = deque[_Request]()
        self.films: dict[str, bytes] = {}  # of the last evaluation, by their paths in the run's folder

    def start(self) -> None:
        self.remotes += [
            Remote(_NEEDS, RayEvaluator, self.assignment) for _ in range(self.config.ray.evaluators)
        ]

    @property
    def free(self) -> bool:
        return len(self.pending) < len(self.remotes)

    @property
    def arrived(self) -> bool:
        """Whether `evaluate` would return at once."""
        return bool(self.pending) and self.pending[0].call.done() and not self._retried(self.pending[0])

    def submit(self, controller: Controller) -> None:
        stored = stored_policies(self.population, 0, controller.step)
        self.pending.append(self._ask("compare", stored, self._rivals(controller)))

    def evaluate(self, controller: Controller) -> Row:
        request = self.pending.popleft()
        stored: StoredPolicies = request.arguments[0]
        standings: Standings
        standings, stochastic, self.films = self._wait(request)
        row = self._record(standings, controller, lambda: {**stored, "leader": standings.leader})
        return row | {"eval/step": stored["step"], "eval/stochastic_return": float(stochastic.mean())}

    def rank(self, members: Sequence[int], trial: Trial) -> list[Evaluation]:
        """For a transfer that has asked for fresh scores, and so must wait for them."""
        return self._wait(self._ask("play", stored_policies(self.population, 0, 0), members, *trial))

    def _play_final(self, best: StoredPolicies) -> Evaluation:
        request = self._ask("play", best, [best["leader"]], "final", self.config.eval.final_episodes)
        return self._wait(request)[0]

    def _ask(self, method: str, *arguments: Any) -> _Request:
        busy = [request.evaluator for request in self.pending]
        evaluator = min(range(len(self.remotes)), key=busy.count)
        remote = self.remotes[evaluator]
        return _Request(evaluator, remote, method, arguments, remote.call(method, *arguments))

    def _wait(self, request: _Request) -> Any:
        while self._retried(request):
            pass
        report: Report = answer(request.call)
        self.steps += report.steps
        self.clock.elsewhere += report.cpu_seconds
        return report.content

    def _retried(self, request: _Request) -> bool:
        """Waits for the call. If its evaluator has died, gives it to a new one."""
        try:
            answer(request.call)
        except RunError:
            pass  # `_wait` raises it, where the run is saved first
        except Lost as loss:
            request.deaths += 1
            if request.deaths >= MOST_DEATHS:
                raise RunError(f"{MOST_DEATHS} evaluators died in one evaluation. Ray says: {loss}") from None
            if self.remotes[request.evaluator] is request.remote:
                logging.getLogger("covey").warning("an evaluator died, and is being restarted")
                request.remote.kill()
                self.remotes[request.evaluator] = Remote(_NEEDS, RayEvaluator, self.assignment)
            request.remote = self.remotes[request.evaluator]
            request.call = request.remote.call(request.method, *request.arguments)
            return True
        return False
