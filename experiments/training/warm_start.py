"""`init_from`: a new run that starts from another run's latest weights."""

import logging

import numpy as np

from ...envs.errors import InputError
from ...envs.spaces.actions import JOINT_ACTIONS
from ...envs.spaces.spec import Spec
from ...marl.settings import ALGORITHMS, LearnerSettings, restored
from ...marl.stacking.stack import is_user_buffer
from ...marl.user_parts import is_own
from ..config.reading import expand, merge
from ..config.schema import Config
from ..config.validation import validate
from ..storage.checkpoints import Checkpoints
from ..storage.run_folder import RunFolder
from .resized_start import models_for, resized_rows, resized_statistics
from .run_state import RunState


def with_encoding_of_source(config: Config) -> Config:
    """Unless they are given, actions, pictures and teammates are read as `init_from` read them, whatever a
    new run's defaults: its weights mean nothing otherwise."""
    if not config.init_from:
        return config
    try:
        with RunFolder.open(config.init_from) as folder:
            source = folder.config
    except InputError:  # `warm_start` says why
        return config
    learner = source.get("learner", {})
    kept = {"wrappers.joint_actions": source.get("wrappers", {}).get("joint_actions", JOINT_ACTIONS)}
    kept["learner.agent_ids"] = learner.get("agent_ids", True)
    if (
        source.get("algo") == config.algo and config.algo in ALGORITHMS
    ):  # these defaults go by the team's size
        keys = [
            key
            for key in ("share_weights", "critic", "encoder")
            if key in learner and not is_own(str(learner[key]))
        ]
        kept |= {f"learner.{key}": learner[key] for key in keys}
    if learner.get("encoder") == "none":
        kept["learner.encoder"] = "none"
    elif learner.get("observation_scaling") == "none":
        kept["learner.observation_scaling"] = "none"
    return validate(Config, merge(expand(kept), config.given()))


def warm_start(state: RunState, run: str) -> None:
    """Member i takes the weights of the old member i if they fit, else those of the old leader.

    Scaling statistics come along, since the weights depend on them. Adam and the replay start afresh,
    and a temperature that is not learned is the new run's own.
    """
    try:
        with RunFolder.open(run) as folder:
            saved = Checkpoints(folder.path).load("latest")
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    population = state.population
    spec = population.spec
    old = saved["training"]["population"]["members"]
    trained = Spec.from_json(saved["policies"]["spec"])
    theirs, ours = _sizes(trained), _sizes(spec)
    models = list(range(trained.num_agents))
    first = restored(old[0]["settings"])
    other_roles = list(trained.roles.values()) != list(spec.roles.values())
    resized = trained.num_agents != spec.num_agents or (other_roles and not first.agent_ids)
    if resized and {size[:-1] for size in ours} <= {size[:-1] for size in theirs}:
        try:
            models = models_for(trained, spec, first)
        except InputError as error:
            raise InputError(f"init_from: {run} does not fit this team: {error}") from None
    if [theirs[model] for model in models] != ours:
        raise InputError(
            f"init_from: {run} was trained on agents with (observation size, choices, action size, role) "
            f"{theirs!r:.200}, and these have {ours!r:.200}; give a run with the same spaces"
        )
    finite = [
        all(np.isfinite(x).all() or is_user_buffer(name) for name, x in member["tensors"].items())
        for member in old
    ]
    leader = saved["policies"]["leader"]
    for member in range(population.size):
        settings = population.settings(member)
        first_choice = member if len(old) == population.size else leader
        candidates = [i for i in (first_choice, leader, *range(len(old))) if finite[i]]
        differences = [_difference(restored(old[i]["settings"]), settings) for i in candidates]
        if all(differences):
            raise InputError(f"init_from: {run} {differences[0]}; give the same value, or start afresh")
        if (then := _inputs(trained, settings)) != (now := _inputs(spec, settings)):
            way_out = ", or one with learner.critic=uniform" if resized and trained.state_size else ""
            raise InputError(
                f"init_from: {run} was trained with {then}, and this run has {now}; "
                f"give a run with the same spaces{way_out}"
            )
        tensors = old[candidates[differences.index("")]]["tensors"]
        afresh = ["adam.", "target_"]
        if not getattr(settings, "learn_temperature", True):
            afresh.append("temperature")
        cohort, row = population.place(member)
        tensors = {name: x for name, x in tensors.items() if not any(part in name for part in afresh)}
        if resized:
            tensors = resized_rows(tensors, models, cohort.rows(row), settings)
        cohort.set_rows(row, tensors)
        cohort.synchronise_targets(row)
    state.replay.load_state_moments(saved["training"]["loop"]["buffer"]["replay"])
    for name in ("observations", "rewards"):
        getattr(state.loop, name).load_state_dict(resized_statistics(saved["training"]["loop"][name], models))
    state.loop.pretrained = True
    for side in state.game.side_learners:
        logging.getLogger("covey").warning(
            f"init_from: {side.name} has a learner of its own, which starts afresh"
        )


def _sizes(spec: Spec) -> list[tuple[int, tuple[int, ...], int, int]]:
    roles = list(spec.roles)
    return [(a.obs_size, a.branches, a.action_size, roles.index(a.role)) for a in spec.agents]


def _inputs(spec: Spec, settings: LearnerSettings) -> str:
    state = f"a global state of {spec.state_size} numbers" if spec.state_size else "no global state"
    shapes = spec.image or [
        (picture.name, picture.columns.start, *picture.layout) for picture in spec.pictures
    ]
    return state if settings.encoder == "none" else f"images of shape {shapes} and {state}"


def _difference(old: LearnerSettings, new: LearnerSettings) -> str:
    if old.FAMILY != new.FAMILY:
        return "has an algo of another family"
    for key, value in new.structure.items():
        if str(old.structure[key]).rpartition(":")[2] != str(value).rpartition(":")[2]:  # a file may move
            return f"has learner.{key}={old.structure[key]}, and this run has {value}"
    return ""
