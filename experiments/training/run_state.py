"""All that a checkpoint holds: the learners, the replay, the environments and the counters."""

import weakref
from collections.abc import Iterator
from typing import Any

from ...envs.vector.vec_env import VecEnv
from ...marl.acting.collection import Collector, LocalCollector
from ...marl.replay.imitation import ImitationSampler
from ...marl.replay.sequences import SequenceSampler
from ...marl.replay.table import Table
from ...marl.rng import Rng, derive_seed
from ...marl.settings import Mark, Section
from ...populations.controller import Controller, OwnParts
from ...populations.material import StoredSequences
from ...populations.seating import SeatedCollector
from ..config.functions import own_functions
from ..config.memory import check_gpu_memory
from ..config.schema import Config
from ..storage.files import strict_json
from ..storage.sources import is_code_name, named_code
from .callbacks import Callbacks
from .evaluation import Evaluator, objective_of
from .game import Game
from .game_evaluation import GameEvaluator
from .learners import loop_of, population_of, sampler_of
from .metrics import Clock, RecentEpisodes, Row
from .teachers import Teacher, policy_of, read_teachers, replay_of


class RunState:
    """Builds a run's parts from its config, and saves and restores them. `Runner` drives them."""

    def __init__(self, config: Config, envs: VecEnv, eval_envs: VecEnv) -> None:
        spec = envs.spec
        seed = config.seed
        device = config.device
        learner = config.learner
        self.config = config
        self.clock = Clock(has_workers=config.workers != 0)
        self.recent_episodes = RecentEpisodes(spec, config.log.info.rules)
        self.callbacks = Callbacks()
        self.code = named_code(config.model_dump())
        self.done_at = {"eval": 0, "log": 0}  # the step at which each was last done

        if device.startswith("cuda"):
            check_gpu_memory(config, spec, config.population.learners(learner, seed))
        self.population = population_of(config, spec, device)
        self.teachers: list[Teacher] = []
        self.sampler = sampler = sampler_of(config, self.population)
        self.replay = sampler.replay
        self.game = Game(config, self.population)
        self.evaluator = self._make_evaluator(eval_envs)
        run = weakref.proxy(self)  # a cycle would keep the replay alive after the run
        self.controller = Controller(
            self.population,
            StoredSequences(sampler)
            if isinstance(sampler, SequenceSampler) and learner.lstm
            else self.replay,
            config.population,
            config.replay.start,
            seed,
            lambda members: run.evaluator.scores(members, run.controller.trial(config.eval.episodes)),
            OwnParts(*own_functions(config.population)),
            objective_of(config, spec),  # the evaluator's team may have another size
            lambda: not sampler.pending,
        )
        self.game.healthy = self.controller.healthy
        self.loop = loop_of(config, self._make_collector(envs), sampler, self.population)

    def _make_evaluator(self, envs: VecEnv) -> Evaluator:
        if self.game.needed or envs.spec.sides:
            return GameEvaluator(envs, self.game, self.config)
        return Evaluator(envs, self.population, self.config)

    def _make_collector(self, envs: VecEnv) -> Collector:
        acting = Rng(derive_seed(self.config.seed, "acting"), self.config.device)
        warm_up_seed = derive_seed(self.config.seed, "warm-up")
        parts = envs, self.controller.choose, acting, warm_up_seed, self.population.memory_size
        seated = self.sampler.on_policy and self.population.size > 1
        collector = SeatedCollector(self.population.size, *parts) if seated else LocalCollector(*parts)
        collector.opposition = self.game if self.game.needed else None
        return collector

    @property
    def tables(self) -> dict[str, Table]:
        """The rows that a checkpoint stores in segments."""
        return self.sampler.tables | self.game.tables

    def set_teachers(self, teachers: list[Teacher]) -> None:
        device = self.population.rng.device
        self.teachers = teachers
        self.population.peers.teachers = [policy_of(teacher, device) for teacher in teachers]
        self.population.move_to(self.population.step)
        if isinstance(self.sampler, ImitationSampler) and self.config.teachers.replay:
            self.sampler.others = [replay_of(teacher, device) for teacher in teachers]

    def meet_teachers(self) -> None:
        """At a run's start. Members that only imitate see observations as their first teacher does."""
        self.set_teachers(read_teachers(self.config, self.population.spec))
        if self.config.teachers.only and not self.config.init_from:
            scaling = self.population.peers.teachers[0].scaling
            for cohort in self.population.cohorts:
                cohort.acting.scaling.mean.copy_(scaling.mean)
                cohort.acting.scaling.scale.copy_(scaling.scale)

    def budget(self) -> Row:
        """What has been spent, counted over all members."""
        own = self.loop.updates * self.population.size - self.population.skipped_updates
        return {
            "eval_steps": self.evaluator.steps,
            "updates": own + sum(side.loop.updates for side in self.game.side_learners),
            "transfer_updates": self.controller.transfer_updates,
            **self.clock.state_dict(),
        }

    def actor_steps(self) -> list[int]:
        return [self.loop.steps]

    def collector_columns(self) -> Row:
        """The collector's own metrics since the last row."""
        return {}

    def fixed_settings(self) -> dict[str, Any]:
        """The settings that the saved state is only valid with: all that no mark sets free."""
        free = {
            *self.config.marked(Mark.RESUMABLE),
            *self.config.marked(Mark.FREE),
            "out",
            "init_from",
            "fork_from",
        }
        fixed = dict(_values(self.config, free))
        members = self.config.population.members or ()  # without the keys that a later release may add
        fixed["population.members"] = [member.model_dump(exclude_none=True) for member in members]
        return fixed | {"actors": "1 or more" if self.config.actors else 0}

    def state_dict(self) -> dict[str, Any]:
        """A copy of everything but the replay's rows."""
        return {
            "population": self.population.state_dict(),
            "controller": self.controller.state_dict(),
            "judge": self.evaluator.state_dict(),
            "tally": self.recent_episodes.state_dict(),
            "clock": self.clock.state_dict(),
            "loop": self.loop.state_dict(),
            "done_at": dict(self.done_at),
            "fixed": self.fixed_settings(),
            "code": self.code,
            "callbacks": self.callbacks.state_dict(),
            "teachers": self.teachers,
            **({"game": self.game.state_dict()} if self.game.needed else {}),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the environment could not be replayed."""
        self.population.load_state_dict(state["population"])
        self.set_teachers(state.get("teachers", []))
        self.controller.load_state_dict(state["controller"])
        self.evaluator.load_state_dict(state["judge"])
        self.recent_episodes.load_state_dict(state["tally"])
        self.clock.load_state_dict(state["clock"])
        self.done_at = dict(state["done_at"])
        if "callbacks" in state:
            self.callbacks.load_state_dict(state["callbacks"])
        if self.game.needed:
            self.game.load_state_dict(state["game"])
        same_episodes = self.loop.load_state_dict(state["loop"])
        if not same_episodes:
            self.game.restart()
        return same_episodes


def _values(section: Section, skipped: set[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key, as a checkpoint gives them back. A mapping such as `env_args` is one value."""
    for name, plain in section.model_dump().items():
        key = prefix + name
        if key in skipped:
            continue
        if isinstance(inner := getattr(section, name), Section):
            yield from _values(inner, skipped, f"{key}.")
        elif is_code_name(plain):  # its file may move
            yield key, plain.rpartition(":")[2]
        else:
            yield key, strict_json(plain)
