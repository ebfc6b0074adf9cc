"""Evaluates a run's members, keeps its best checkpoint, and scores the winner.

Each purpose has episodes of its own, so that no score comes from the episodes that chose what it scores:
"ranking" picks the leading member, "curve" measures the leader and picks the best checkpoint, "confirm"
checks `stop_at_return`, and "final" gives the reported return.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NotRequired

import numpy as np

from ...envs.errors import RunError
from ...envs.spaces.spec import Spec
from ...envs.vector.vec_env import VecEnv
from ...marl.acting.evaluation import Evaluation, action_rng, evaluate
from ...marl.acting.objective import InfoMeans, Objective
from ...marl.acting.players import Contestant
from ...marl.nn.policy import Policy
from ...marl.rng import Rng, derive_seed
from ...populations.controller import Controller, Trial
from ...populations.population import Population
from ...populations.scores import agents_of
from ..config.functions import Factory
from ..config.resolving import open_envs
from ..config.schema import Config
from ..policies.resizing import seats_for
from ..policies.stored import StoredPolicies, stored_policies, stored_policy
from ..policies.summary import Summary, summarise
from .metrics import Row, info_columns, return_columns


def open_eval_envs(config: Config, factory: Factory | None) -> VecEnv:
    copies = min(config.eval.copies, max(config.eval.episodes, config.eval.final_episodes))
    return open_envs(config.for_evaluation(), factory, copies, config.seed)


def objective_of(config: Config, spec: Spec) -> Objective:
    kind, _, name = config.eval.objective.partition("/")
    if kind == "info":
        return Objective(key=name, minimize=config.eval.minimize, rules=config.log.info.rules)
    if kind == "role":
        agents = agents_of(name, spec, "eval.objective")
    elif config.population.score.role is None:
        agents = spec.learning
    else:
        agents = agents_of(config.population.score.role, spec, "population.score.role")
    return Objective(agents, minimize=config.eval.minimize)


class Standings(NamedTuple):
    """What one evaluation found."""

    ranking: dict[int, Evaluation]  # of each member; empty for a lone learner, or where matches rank them
    scores: dict[int, float]  # of each member; NaN if no episode reports the objective
    leader: int
    curve: Evaluation  # the leader's, on episodes that did not pick it
    finite: bool  # weights that the very last update broke still act, and may even score well
    reached: bool  # `stop_at_return`


class FinalScore(Summary):
    best_step: int
    best_member: int
    vs_random: NotRequired[dict[str, float]]


class PolicyEvaluator:
    """Plays an evaluation's episodes. It needs policies, and nothing else of a learner."""

    def __init__(self, envs: VecEnv, config: Config) -> None:
        self.envs = envs
        self.config = config
        self.steps = 0
        self.objective = objective_of(config, envs.spec)
        self.seats: list[int] | None = None  # with `eval.env_args`, which may change the team's size

    def score(self, played: Evaluation, unknown: float = -math.inf) -> float:
        """`unknown` if no episode reports the objective."""
        scores = self.objective.scores(played.returns, played.info)
        known = scores[~np.isnan(scores)]
        return float(known.mean()) if len(known) else unknown

    def play(
        self, policy: Policy, purpose: str, episodes: int | None = None, rng: Rng | None = None
    ) -> Evaluation:
        rng = rng or action_rng(
            policy, derive_seed(self.config.seed, purpose), self.config.eval.deterministic
        )
        if self.config.eval.env_args and self.seats is None:
            self.seats = seats_for(policy.team, self.envs.spec, self.config.env)
        return self._counted(
            partial(evaluate, self.envs, policy, rng=rng, seats=self.seats), purpose, episodes
        )

    def _counted(
        self, play: Callable[[int, int, int], Evaluation], purpose: str, episodes: int | None
    ) -> Evaluation:
        """`play` takes the episodes, their seed and their greatest length."""
        settings = self.config.eval
        try:
            played = play(
                episodes or settings.episodes, derive_seed(self.config.seed, purpose), settings.max_length
            )
        except RunError as error:  # these copies count their own steps
            raise RunError(f"in an evaluation, {error}") from None
        self.steps += played.steps
        return played

    def compare(self, policy_of: Callable[[int], Policy], rivals: Sequence[int]) -> Standings:
        """`rivals` are the members to pick the leader from; a lone learner has none."""
        ranking, scores = self._ranking(policy_of, rivals)
        leader = max(scores, key=lambda member: np.nan_to_num(scores[member], nan=-math.inf), default=0)
        policy = policy_of(leader)
        curve = self.play(policy, "curve")
        target = self.config.stop_at_return
        reached = False
        if target is not None and self.score(curve) >= self.objective.score_of(target):
            # Of many looks at a noisy score one passes too early, so other episodes must agree.
            reached = self.score(self.play(policy, "confirm")) >= self.objective.score_of(target)
        finite = all(bool(weights.isfinite().all()) for weights in policy.parameters())
        return Standings(ranking, scores, leader, curve, finite, reached and finite)

    def _ranking(
        self, policy_of: Callable[[int], Policy], rivals: Sequence[int]
    ) -> tuple[dict[int, Evaluation], dict[int, float]]:
        ranking = {member: self.play(policy_of(member), "ranking") for member in rivals}
        return ranking, {member: self.score(played, math.nan) for member, played in ranking.items()}


class Evaluator(PolicyEvaluator):
    """Evaluates a population as it trains, and remembers its leader and its best policies."""

    def __init__(self, envs: VecEnv, population: Population, config: Config) -> None:
        super().__init__(envs, config)
        self.population = population
        self.leader = 0
        self.reached = False
        self.best_score = -math.inf
        self.best: StoredPolicies | None = None
        self.latest: dict[int, np.ndarray] = {}  # each member's returns [n, A] at the last evaluation
        self.curve = np.zeros((0, envs.spec.num_agents))  # and the leader's, on episodes that did not pick it
        self.events: list[Row] = []  # that are yet to be logged

    def rank(self, members: Sequence[int], trial: Trial) -> list[Evaluation]:
        """The members on the same episodes."""
        return [self.play(self.population.policy(member), *trial) for member in members]

    def scores(self, members: Sequence[int], trial: Trial) -> np.ndarray:
        return np.array([self.score(played, math.nan) for played in self.rank(members, trial)])

    def evaluate(self, controller: Controller) -> Row:
        """Evaluates everybody, and replaces `best` if this is the best so far."""
        standings = self.compare(self.population.policy, self._rivals(controller))
        stored = partial(self.stored, standings.leader, controller.step)
        return self._record(standings, controller, stored)

    def stored(self, leader: int, step: int) -> StoredPolicies:
        """The policies as they are now."""
        return stored_policies(self.population, leader, step)

    def filmed(self, member: int) -> Policy | Contestant:
        return self.population.policy(member)

    def _rivals(self, controller: Controller) -> list[int]:
        return np.flatnonzero(controller.healthy).tolist() if self.population.size > 1 else []

    def _record(
        self, standings: Standings, controller: Controller, stored: Callable[[], StoredPolicies]
    ) -> Row:
        """`stored()` gives the policies that were compared."""
        self.leader = standings.leader
        self.curve = standings.curve.returns
        self.reached = standings.reached
        self.latest = {i: played.returns for i, played in standings.ranking.items()} or {0: self.curve}
        row = Row()
        for member, score in standings.scores.items():
            row[f"member/{member}/eval_score"] = score
            if controller.healthy[member]:
                controller.scores.evaluated[member] = score
        if standings.scores:
            row |= {"eval/member": self.leader, "diversity": controller.diversity()}
        score = self.score(standings.curve) if standings.finite else -math.inf
        replaces = self.config.eval.keep == "last" or self._improves(score) or self.reached
        if not self.best or (standings.finite and replaces):
            self.best_score = score
            self.best = stored()
        row |= return_columns("eval", self.curve.mean(0), self.envs.spec)
        row |= info_columns("eval", InfoMeans(self.config.log.info.rules, standings.curve.info))
        if standings.curve.cut_off:
            row["eval/cut_off"] = standings.curve.cut_off
        return row

    def _improves(self, score: float) -> bool:
        """The mean over sides that compete is no measure, so without matches the latest is taken."""
        contest = len(self.envs.spec.learning_sides) > 1 and self.config.ranks_by_return
        return contest or score >= self.best_score

    def final_score(self) -> FinalScore:
        """The best checkpoint's leader on fresh episodes."""
        assert self.best is not None
        summary = summarise(self._play_final(self.best), self.envs.spec, self.config.log.info.rules)
        return {**summary, "best_step": self.best["step"], "best_member": self.best["leader"]}

    def _play_final(self, best: StoredPolicies) -> Evaluation:
        policy = stored_policy(best, None).to(self.population.rng.device)
        return self.play(policy, "final", self.config.eval.final_episodes)

    def state_dict(self) -> dict[str, Any]:
        best = self.best or {}
        return {"steps": self.steps, "leader": self.leader, "best_score": self.best_score, "best": best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.leader = state["leader"]
        self.best_score = state["best_score"]
        self.best = state["best"] or None
