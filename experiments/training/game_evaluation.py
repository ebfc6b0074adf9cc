"""Evaluates a run that has sides or opponents. Where two sides learn, strength is measured by matches."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ...envs.vector.vec_env import VecEnv
from ...marl.acting.evaluation import Evaluation, evaluate_contestant
from ...marl.acting.matches import Match, play_match
from ...marl.acting.players import AtRandom, Contestant, Reseated, lineup
from ...marl.acting.seating import Seating
from ...marl.nn.policy import Policy
from ...marl.rng import Rng
from ...populations.controller import Controller, Trial
from ...populations.ratings import ratings
from ..config.schema import Config
from ..policies.contestants import learned
from ..policies.resizing import seats_for
from ..policies.stored import StoredPolicies
from .evaluation import Evaluator, FinalScore, Standings
from .game import Game
from .ladder import Ladder
from .metrics import Row


class GameEvaluator(Evaluator):
    def __init__(self, envs: VecEnv, game: Game, config: Config) -> None:
        super().__init__(envs, game.population, config)
        self.game = game
        self.sides = envs.spec.learning_sides
        self.contest = len(self.sides) > 1
        self.rated = self.contest and config.ranks_by_return  # else the user's objective decides
        self.ladder = Ladder()
        self.at_random = partial(AtRandom, envs.spec)
        self.verdict = True  # whether the latest policy is the ladder's best
        self.seating = None
        if config.eval.env_args:  # which may change the team's size
            team = game.population.cohorts[0].team
            self.seating = Seating(seats_for(team, envs.spec, config.env), team.size)

    def _seated(self, team: Contestant) -> Contestant:
        return partial(Reseated, team, self.seating) if self.seating else team

    def _member(self, policy: Policy) -> Contestant:
        return self._seated(self.game.contestant(policy))

    def _learned(self, stored: StoredPolicies) -> Contestant:
        return self._seated(learned(stored, None, self.game.device))

    def _with_opponents(self, team: Contestant) -> Contestant:
        spec = self.envs.spec
        opponents = self._seated(lineup(self.game.spec, *self.game.fixed_parts))
        return lineup(spec, (spec.learning, team), (spec.played_by("opponent"), opponents))

    def play(
        self, policy: Policy, purpose: str, episodes: int | None = None, rng: Rng | None = None
    ) -> Evaluation:
        return self._play(self._member(policy), purpose, episodes, self.config.eval.deterministic)

    def _play(self, team: Contestant, purpose: str, episodes: int | None, deterministic: bool) -> Evaluation:
        play = partial(
            evaluate_contestant, self.envs, self._with_opponents(team), deterministic=deterministic
        )
        return self._counted(play, purpose, episodes)

    def _match(
        self, first: Contestant, second: Contestant, purpose: str, episodes: int | None = None
    ) -> Match:
        """Actions are drawn, or a game without chance would be the same every time."""

        def play(team: Contestant) -> np.ndarray:
            return self._play(team, purpose, episodes, deterministic=False).returns

        return play_match(play, self.envs.spec, list(self.sides.values()), first, second)

    def scores(self, members: Sequence[int], trial: Trial) -> np.ndarray:
        """Where members are rated, every two healthy ones meet, so that all ratings have one scale."""
        if not self.rated:
            return super().scores(members, trial)
        rated = sorted({*members, *np.flatnonzero(self.game.healthy).tolist()})
        teams = [self._member(self.population.policy(member)) for member in rated]
        wins = np.zeros((len(teams), len(teams)))
        for i, j in combinations(range(len(teams)), 2):
            won = self._match(teams[i], teams[j], *trial).wins
            wins[i, j] = won.sum()
            wins[j, i] = len(won) - won.sum()
        return ratings(wins)[[rated.index(member) for member in members]]

    def _ranking(
        self, policy_of: Callable[[int], Policy], rivals: Sequence[int]
    ) -> tuple[dict[int, Evaluation], dict[int, float]]:
        if not (self.rated and rivals):
            return super()._ranking(policy_of, rivals)
        scores = self.scores(rivals, Trial("ranking", self.config.eval.episodes))
        return {}, dict(zip(rivals, scores.tolist(), strict=True))

    def _record(
        self, standings: Standings, controller: Controller, stored: Callable[[], StoredPolicies]
    ) -> Row:
        if not (self.contest and standings.finite):
            return super()._record(standings, controller, stored)
        team = self.game.team(standings.leader, controller.step)
        own = self._learned(team)

        def meet(past: StoredPolicies | None) -> Match:
            rival = self.at_random if past is None else self._learned(past)
            return self._match(own, rival, f"matches at {controller.step}")

        verdict = self.ladder.challenge(team, meet)
        self.verdict = verdict.is_best
        self.events.append(verdict.event)
        row = super()._record(standings, controller, stored) | {"eval/rating": verdict.rating}
        for side, value in zip(self.sides, verdict.against_random.tolist(), strict=True):
            row[f"eval/vs_random/{side}"] = value
        return row | {"eval/vs_random": float(verdict.against_random.mean())}

    def _improves(self, score: float) -> bool:
        if self.game.league and self.game.league.settings.mixture:  # which is of the whole run so far
            return True
        return self.verdict if self.rated else super()._improves(score)

    def stored(self, leader: int, step: int) -> StoredPolicies:
        return self.game.stored(leader, step)

    def filmed(self, member: int) -> Contestant:
        return self._with_opponents(self._member(self.population.policy(member)))

    def _play_final(self, best: StoredPolicies) -> Evaluation:
        return self._final(self._learned(best))

    def _final(self, team: Contestant) -> Evaluation:
        return self._play(team, "final", self.config.eval.final_episodes, self.config.eval.deterministic)

    def final_score(self) -> FinalScore:
        score = super().final_score()
        if self.contest and self.best:
            spec = self.envs.spec
            team = self._learned(self.best)
            score["vs_random"] = {
                name: float(
                    self._final(lineup(spec, (spec.learning, self.at_random), (side, team)))
                    .returns[:, side]
                    .mean()
                )
                for name, side in self.sides.items()
            }
        return score

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"ladder": self.ladder.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "ladder" in state:
            self.ladder.load_state_dict(state["ladder"])
