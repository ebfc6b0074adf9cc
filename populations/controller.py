"""Decides who plays, when a transfer is due, and when a diverged member leaves and returns."""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..envs.errors import RunError
from ..marl.acting.collection import Chunk
from ..marl.acting.objective import Objective
from ..marl.rng import derive_seed
from .material import Material
from .population import Population
from .scores import Scores
from .selection import Rule, optimistic, probabilities, softmax_weights
from .settings import PopulationSettings
from .teaching import Evaluate, Event, Method, Teaching

# Under `score.episodes: by_length`, each member's trial takes about this share of `transfer.every` in steps.
TRIAL_SHARE = 0.5
# Of the latest episodes, in the running mean of lengths.
LENGTH_WEIGHT = 0.2


class OwnParts(NamedTuple):
    """The user's own selection rule and transfer method, where the settings name one."""

    rule: Rule | None = None
    method: Method | None = None


class Trial(NamedTuple):
    """The episodes on which members are compared at a transfer."""

    purpose: str  # what their seeds derive from
    episodes: int


class Controller:
    """`evaluate(members)` gives their scores on common seeds. `start` is the end of the warm-up.

    Weights are replaced only while `settled()`, which for on-policy members is between two rollouts.
    """

    _COUNTS = ("step", "next_transfer", "recompute_at", "dominated")
    _ARRAYS = ("chances", "member_steps", "episodes", "healthy", "failures", "revive_at")

    def __init__(
        self,
        population: Population,
        replay: Material,
        settings: PopulationSettings,
        start: int,
        seed: int,
        evaluate: Evaluate,
        own: OwnParts | None = None,
        objective: Objective | None = None,
        settled: Callable[[], bool] = lambda: True,
    ) -> None:
        size = population.size
        self.population = population
        self.settings = settings
        self.plan = plan = settings.transfer
        self.start = start
        self.settled = settled
        self.own = own or OwnParts()
        self.scores = Scores(size, settings.score, population.spec, objective)
        self.teaching = Teaching(population, replay, self.scores, settings, seed, evaluate, self.own.method)
        self.rng = np.random.default_rng(derive_seed(seed, "selection"))
        self.step = self.recompute_at = 0
        self.next_transfer = start + plan.first_wait
        self.dominated = False  # whether the latest step ended an episode with one member far ahead
        self.episode_length = 0.0  # a running mean over training episodes
        self.chances = np.full(size, 1 / size)
        self.healthy = np.ones(size, bool)
        self.member_steps, self.episodes, self.failures, self.revive_at = np.zeros((4, size), np.int64)

    @property
    def transfer_updates(self) -> int:
        return self.teaching.updates

    @property
    def last_teacher(self) -> np.ndarray:
        """Of each member, or -1."""
        return self.teaching.last_teacher

    def choose(self, count: int) -> np.ndarray:
        """Members for `count` new episodes."""
        if self.population.size == 1:
            return np.zeros(count, np.int64)
        selection = self.settings.selection
        if self.step >= max(self.start, self.recompute_at):
            self.chances = probabilities(
                self.scores.values(), self.healthy, selection, self.step, self.own.rule
            )
            self.recompute_at = self._next_multiple(selection.every or 1)
        return self.rng.choice(len(self.chances), count, p=self.chances)

    def observe(self, chunk: Chunk) -> None:
        self.dominated = False
        self.step += len(chunk.member)
        self._move_on()
        self.member_steps += np.bincount(chunk.member, minlength=self.population.size)
        if (episodes := chunk.episodes) is None:
            return
        self.episodes += np.bincount(episodes.member, minlength=self.population.size)
        # An episode that began with the warm-up's random actions says little about its member.
        began = self.step - episodes.length * len(chunk.member)
        own = began >= np.maximum(self.start, self.scores.valid_from[episodes.member])
        weight = LENGTH_WEIGHT if self.episode_length else 1
        self.episode_length += weight * (float(episodes.length.mean()) - self.episode_length)
        self.scores.record(episodes.member[own], episodes.returns[own], list(compress(episodes.info, own)))
        if self.plan.trigger == "adaptive":
            scores = optimistic(self.scores.values()[self.healthy])
            weights = softmax_weights(scores, self.settings.selection, self.step)
            self.dominated = bool(len(weights) > 1 and weights.max() >= self.plan.threshold)

    def _move_on(self) -> None:
        self.population.move_to(self.step)
        self.teaching.pull.move_to(self.step)

    def trial(self, most: int) -> Trial:
        """`most` is `eval.episodes`. New episodes each time keep members from being bred for a few starts."""
        episodes = self.settings.score.episodes
        if episodes is None:
            return Trial("ranking", most)
        if episodes == "by_length":
            affordable = TRIAL_SHARE * self.plan.every / (self.episode_length or np.inf)
            episodes = min(most, max(1, round(affordable)))
        return Trial(f"transfer at {self.step}", episodes)

    def bench_diverged(self) -> list[Event]:
        """Take members whose loss is no longer finite out of play. Raises RunError if nobody is left."""
        events = []
        for member, index in self.population.diverged().items():
            if not self.healthy[member]:
                continue
            agent = self.population.spec.agents[index].name
            self.healthy[member] = False
            self.recompute_at = 0
            self.scores.forget(member)
            if not self.healthy.any():
                alone = self.population.size == 1
                who = "the learner's loss" if alone else f"the loss of member {member}, the last healthy one,"
                raise RunError(
                    f"{who} stopped being finite for agent {agent} at step {self.step}; "
                    "try a smaller learner.lr, or clip the gradients"
                )
            # One that diverges again and again waits ever longer, or teaching it would take over the run.
            gaps = 2 ** min(self.failures[member], 20) - 1
            self.revive_at[member] = self.step + gaps * self.plan.least_gap
            self.failures[member] += 1
            events.append({"event": "diverged", "step": self.step, "member": member, "agent": agent})
        return events

    @property
    def due(self) -> bool:
        """Whether `intervene` has anything to do."""
        waiting = self._transfer_due or self._revivals_due() or self.teaching.follow_up_due(self.step)
        return bool(waiting) and self.settled()

    def _revivals_due(self) -> list[int]:
        if self.healthy.all():  # asked at every step
            return []
        return np.flatnonzero(~self.healthy & (self.revive_at <= self.step)).tolist()

    @property
    def _transfer_due(self) -> bool:
        if self.step < self.next_transfer or self.plan.method in ("none", "mutual"):
            return False
        if self.population.size == 1 and self.plan.has_teacher:
            return False
        return self.plan.trigger == "fixed" or self.dominated

    def intervene(self) -> list[Event]:
        events = []
        if not self.settled():
            return events
        while self.teaching.follow_up_due(self.step):
            events.append(self.teaching.follow_up(self.step, self.healthy))
        for member in self._revivals_due():
            events.append(self.teaching.revive(member, self.step, self.healthy))
            self.healthy[member] = True
            self.recompute_at = 0
        if self._transfer_due:
            if self.plan.trigger == "fixed":
                self.next_transfer = self._next_multiple(self.plan.every)
            else:
                self.next_transfer = self.step + self.plan.least_gap
            events += self.teaching.transfer(self.step, self.healthy, self.chances)
        return events

    def diversity(self) -> float:
        return self.teaching.distances(self.step).diversity(self.healthy)

    def reschedule(self, copies: int) -> None:
        """For a fork with other transfers: they fall as in a run that always had them, from this step on."""
        plan = self.plan
        due = self.step
        if plan.trigger == "fixed":  # a multiple that the latest step has crossed is still to be served
            due = self.start + (1 + (self.step - copies - self.start) // plan.every) * plan.every
        self.next_transfer = max(due, self.start + plan.first_wait)
        self.recompute_at = 0

    def _next_multiple(self, interval: int) -> int:
        return self.step + interval - (self.step - self.start) % interval

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in self._COUNTS},
            **{name: getattr(self, name).copy() for name in self._ARRAYS},
            "episode_length": self.episode_length,
            "scores": self.scores.state_dict(),
            "teaching": self.teaching.state_dict(),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._COUNTS:
            setattr(self, name, state[name])
        for name in self._ARRAYS:
            getattr(self, name)[:] = state[name]
        self.scores.load_state_dict(state["scores"])
        self.teaching.load_state_dict(state["teaching"])
        self.rng.bit_generator.state = state["rng"]
        self.episode_length = state.get("episode_length", 0.0)
        self._move_on()
