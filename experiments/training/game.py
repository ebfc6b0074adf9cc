"""Everybody in a run but its own learner: fixed opponents, the sides' learners, and a league's pool."""

from functools import partial
from typing import Any

import numpy as np

from ...envs.vector.arrays import Step
from ...marl.acting.collection import Actor, Chunk
from ...marl.acting.players import Competitor, Contestant, Lineup, Trained, lineup
from ...marl.nn.policy import Policy
from ...marl.replay.table import Table
from ...marl.rng import Rng, derive_seed
from ...populations.league import PRESENT, League
from ...populations.population import Population
from ..config.schema import Config
from ..policies.contestants import Part, fixed_part, learned
from ..policies.stored import StoredOpponent, StoredPolicies, stored_policies
from .side_learner import SideLearner


class Game:
    """The collector's `Opposition`. In a run without any of these it is not `needed`."""

    def __init__(self, config: Config, population: Population) -> None:
        self.spec = spec = population.spec
        self.population = population
        self.copies = copies = config.num_envs
        self.device = config.device
        self.seed = derive_seed(config.seed, "game")
        self.side_learners = [SideLearner(config, spec, name) for name in config.sides_apart]
        self.needed = bool(config.opponents or config.league or self.side_learners)
        self.healthy = np.ones(population.size, bool)  # replaced by the controller's own array
        self.set_opponents([])
        self.own, self.learning = (
            np.isin(range(spec.num_agents), agents) for agents in (spec.played_by("learner"), spec.learning)
        )
        self.learned = np.tile(self.learning, (copies, 1))  # the seats that are learned from in each episode

        sides = list(spec.learning_sides.values())
        self.side_seats = np.array([np.isin(range(spec.num_agents), side) for side in sides])
        self.league = config.league_settings and League(config.league_settings, sides, copies, self.seed)
        self.pool: list[StoredPolicies] = []
        self.past: list[Competitor] = []  # the same, as they play
        # A mixture is unexploitable only in the form that the learner has been answering.
        self.greedy_past = bool(self.league and self.league.settings.mixture and config.eval.deterministic)
        self.starting = np.ones(copies, bool)
        self.peer_rng = Rng(derive_seed(self.seed, "peers"), self.device)
        self.peer_memory = np.zeros((copies, spec.num_agents, population.memory_size), np.float32)

    def set_opponents(self, opponents: list[StoredOpponent]) -> None:
        self.opponents = opponents
        self.fixed_parts: list[Part] = [fixed_part(one, self.spec, self.device) for one in opponents]
        self.fixed = Lineup(self.spec, self.fixed_parts, self.copies, derive_seed(self.seed, "opponents"))

    # Training.

    def act(
        self, now: Step, member: np.ndarray, action: np.ndarray, actor: Actor | None, rate: float
    ) -> None:
        for side in self.side_learners:
            action[:, side.agents] = side.act(now)[:, side.agents]
        if self.league:
            self._seat_rivals(self.league, member)
            self._play_rivals(self.league, now, action, actor, rate)
        if self.opponents:
            theirs = self.fixed.act(now.obs, now.mask, now.alive, deterministic=False)
            action[:, ~self.learning] = theirs[:, ~self.learning]

    def _seat_rivals(self, league: League, member: np.ndarray) -> None:
        """A member that meets itself learns from every side."""
        if len(starting := self.starting.nonzero()[0]):
            league.draw(starting, self.healthy)
            alone = (league.slot[starting] == PRESENT) & (league.peer[starting] == member[starting])
            self.learned[starting] = np.where(
                alone[:, None], self.learning, self.side_seats[league.side[starting]]
            )

    def _play_rivals(
        self, league: League, now: Step, action: np.ndarray, actor: Actor | None, rate: float
    ) -> None:
        rivals = now.alive & self.learning & ~self.learned
        for slot in sorted(set(league.slot[rivals.any(1)].tolist())):
            seats = rivals & (league.slot == slot)[:, None]
            if slot != PRESENT:
                theirs = self.past[slot].act(now.obs, now.mask, seats, self.greedy_past)
            elif actor:
                theirs = actor.act(now.obs, now.mask, league.peer, self.peer_rng, self.peer_memory, rate)
                seats &= self.own
                self.peer_memory[~seats] = 0
            else:  # the warm-up's random actions stand
                continue
            np.copyto(action, theirs, where=seats[..., None])

    def observe(self, chunk: Chunk) -> Chunk:
        self.starting = ended = chunk.step.done.copy()
        if chunk.episodes is not None:
            self.fixed.forget(ended)
            self.peer_memory[ended] = 0
            if self.league:
                for slot in set(self.league.slot[ended].tolist()) - {PRESENT}:
                    self.past[slot].forget(ended)
                self.league.record(ended.nonzero()[0], chunk.episodes)
                chunk = chunk._replace(
                    episodes=chunk.episodes._replace(learned=self.learned[ended] | ~self.learning)
                )
        for side in self.side_learners:
            side.observe(chunk, self.learned)
        return chunk.played_as(self.learned & self.own)

    def advance(self, step: int, warm: bool) -> None:
        """After a step of the run's own loop. Healthy members take turns to join the pool."""
        for side in self.side_learners:
            side.learn()
        if self.league and warm and self.league.due(step):
            members = np.flatnonzero(self.healthy)
            team = self.team(int(members[self.league.taken % len(members)]), step)
            slot = self.league.admit(step)
            self.pool[slot : slot + 1] = [team]
            self.past[slot : slot + 1] = [self._player(team)]

    def _player(self, team: StoredPolicies) -> Competitor:
        return learned(team, None, self.device)(self.copies, derive_seed(self.seed, "pool", team["step"]))

    # Who plays in an evaluation, and what a checkpoint keeps of them.

    def contestant(self, policy: Policy) -> Contestant:
        """A member's `policy` beside the other sides' learners, as they are now."""
        apart = [
            (side.spec.played_by("learner"), partial(Trained, side.population.policy(0)))
            for side in self.side_learners
        ]
        return lineup(self.spec, (self.spec.played_by("learner"), partial(Trained, policy)), *apart)

    def team(self, member: int, step: int) -> StoredPolicies:
        """All that has been learned, with one member."""
        stored = self._learners(member, step)
        return {**stored, "members": [stored["members"][member]], "leader": 0}

    def stored(self, leader: int, step: int) -> StoredPolicies:
        stored = self._learners(leader, step)
        if self.opponents:
            stored["opponents"] = self.opponents
        if self.league and self.league.settings.mixture and self.pool:
            stored["mixture"] = list(self.pool)
        return stored

    def _learners(self, leader: int, step: int) -> StoredPolicies:
        stored = stored_policies(self.population, leader, step)
        if self.side_learners:
            stored["sides"] = [stored_policies(side.population, 0, step) for side in self.side_learners]
        return stored

    # State.

    @property
    def tables(self) -> dict[str, Table]:
        return {
            f"side{index}_{name}": table
            for index, side in enumerate(self.side_learners)
            for name, table in side.loop.sampler.tables.items()
        }

    def restart(self) -> None:
        """All copies begin new episodes."""
        self.starting[:] = True
        for player in (self.fixed, *self.past):
            player.forget(self.starting)
        for memory in (self.peer_memory, *(side.memory for side in self.side_learners)):
            memory.fill(0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "opponents": self.opponents,
            "fixed": self.fixed.state_dict(),
            "sides": [side.state_dict() for side in self.side_learners],
            "league": self.league and self.league.state_dict(),
            "pool": list(self.pool),
            "past": [player.state_dict() for player in self.past],
            "peer_noise": self.peer_rng.state_dict(),
            **{name: getattr(self, name).copy() for name in ("learned", "starting", "peer_memory")},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.set_opponents(state["opponents"])
        self.fixed.load_state_dict(state["fixed"])
        for side, saved in zip(self.side_learners, state["sides"], strict=True):
            side.load_state_dict(saved)
        if self.league:
            self.league.load_state_dict(state["league"])
        self.pool = list(state["pool"])
        self.past = [self._player(team) for team in self.pool]
        for player, saved in zip(self.past, state["past"], strict=True):
            player.load_state_dict(saved)
        self.peer_rng.load_state_dict(state["peer_noise"])
        for name in ("learned", "starting", "peer_memory"):
            getattr(self, name)[:] = state[name]
