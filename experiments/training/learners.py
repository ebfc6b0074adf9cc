"""Builds what learns from a config: the population, its sampler, and the loop that feeds it."""

import weakref
from functools import partial

from ...envs.spaces.spec import Spec
from ...marl.acting.collection import Collector
from ...marl.algorithms.learner import learner_type
from ...marl.loop import TrainingLoop
from ...marl.replay.buffer import ReplayBuffer
from ...marl.replay.imitation import ImitationSampler
from ...marl.replay.rollouts import RolloutSampler
from ...marl.replay.sampler import Sampler
from ...marl.replay.sequences import SequenceSampler
from ...marl.rnd import RND
from ...marl.rng import Rng, derive_seed
from ...marl.settings.learner import OffPolicySettings
from ...populations.population import Population
from ..config.schema import Config


def population_of(config: Config, spec: Spec, device: str) -> Population:
    settings = config.population
    return Population(
        spec,
        settings.learners(config.learner, config.seed),
        config.seed,
        device,
        mutual=settings.transfer.method == "mutual",
        variety=settings.variety(config.learner, config.replay.n_step, config.seed),
        teachers=config.teachers,
    )


def sampler_of(config: Config, population: Population) -> Sampler:
    """With an empty replay."""
    spec = population.spec
    replay = ReplayBuffer(spec, config.replay.capacity, config.replay.n_step, config.device)
    central = getattr(config.learner, "critic", "local") != "local" or config.learner.uses_state
    replay.shows_opponents = central and bool(config.league or spec.played_by("side", "opponent"))
    settings = population.variety.fastest or config.learner
    kind = learner_type(settings).sampler_type(settings, config.replay)
    if config.teachers.only:
        kind = ImitationSampler
    rng = Rng(derive_seed(config.seed, "sampling"), config.device)
    sampler = kind(replay, population, settings, config.replay, rng)
    sampler.n_steps = population.n_steps
    if isinstance(sampler, RolloutSampler):
        sampler.for_peers = bool(
            population.peers.mutual or config.population.transfer.pull or config.teachers.runs
        )
    if isinstance(sampler, SequenceSampler) and sampler.memories:
        population.on_copy = partial(SequenceSampler.copy_memories, weakref.proxy(sampler))
    return sampler


def loop_of(config: Config, collector: Collector, sampler: Sampler, population: Population) -> TrainingLoop:
    learner = config.learner
    rnd = None
    if isinstance(learner, OffPolicySettings) and learner.bonus:
        rnd = RND(population.spec, learner, derive_seed(config.seed, "novelty")).to(config.device)
    return TrainingLoop(collector, sampler, population, rnd)
