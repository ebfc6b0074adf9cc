"""Fills in the keys that a user left out, from the table in `defaults.yaml` and the task."""

from functools import cache
from pathlib import Path

from ...envs.spaces.actions import LEARNED_JOINTLY
from ...envs.spaces.spec import Spec
from ...marl.encoders import default_encoder
from ...marl.replay.buffer import least_capacity, row_bytes
from ...marl.settings import ALGORITHMS, FAMILIES
from ...marl.settings.learner import OffPolicySettings
from ...marl.settings.on_policy import OnPolicySettings, states_needed
from ...marl.settings.q_learning import QSettings
from .reading import Settings, expand, flatten, merge, read_settings
from .schema import Config
from .validation import validate

# A replay has fewer rows than the table says where they would not fit in this.
DEFAULT_REPLAY_BYTES = 4 << 30
# A large team has more agents than this. Its batch has fewer rows, down to the width of a SIMD vector, so
# that it holds about this many agents' steps; a rollout holds this many batches; and its replay is smaller.
LARGE_TEAM = 32
BATCH_AGENT_STEPS = 4096
FEWEST_ROWS = 16
ROLLOUT_BATCHES = 8
LARGE_TEAM_REPLAY_BYTES = 1 << 30
# An on-policy replay can hold a longer rollout than the default one: this many states, or as many as have
# this many numbers in their observations.
SPARE_STATES = 50_000
SPARE_NUMBERS = 50_000_000
# Between two transfers, an on-policy member plays this many rollouts, and at least this many steps.
ROUND_ROLLOUTS = 4
ROUND_STEPS = 2048
# C51's support covers at most this many steps' rewards, so that its atoms stay of some use.
LONGEST_HORIZON = 1000


def completed(config: Config, spec: Spec, compiled: bool) -> Config:
    """`config` laid over the defaults for its algorithm and task."""
    return validate(Config, merge(_defaults(config, spec, compiled), config.given()))


def for_first_look(config: Config) -> Config:
    """With the wrappers that every new run has, under which its task is first read."""
    return validate(Config, merge({"wrappers": _table()["always"]["wrappers"]}, config.given()))


def idle_keys(config: Config, spec: Spec, compiled: bool) -> dict[str, str]:
    """The keys that were given other values than their defaults to no effect, each with what it needs."""
    defaults = _defaults(config, spec, compiled)
    whole = completed(config, spec, compiled)
    needs = {"learner": whole.learner.idle(spec, whole.replay), "replay": whole.replay.idle()}
    idle = {
        f"population.search.{key}": need
        for key, need in needs["learner"].items()
        if key in whole.population.search
    }
    for name in needs:
        section = getattr(whole, name)
        for key, need in needs[name].items():
            plain = type(section).model_fields[key].default
            if getattr(section, key) not in (plain, defaults[name].get(key, plain)):
                idle[f"{name}.{key}"] = need
    return idle


@cache
def _table() -> dict[str, Settings]:
    blocks = read_settings(Path(__file__).with_name("defaults.yaml"))
    return {name: expand(block) for name, block in blocks.items()}


def _defaults(config: Config, spec: Spec, compiled: bool) -> Settings:
    given = config.given()
    encoder = given.get("learner", {}).get("encoder", default_encoder(spec))
    implied = {key: allowed[0] for key, allowed in config.algorithm.choices.items()}
    defaults: Settings = {"learner": implied | {"encoder": encoder}}
    traits = _traits(config, spec, compiled, encoder)
    for name, block in _table().items():
        if _applies(name, traits, dict(flatten(merge(defaults, given)))):
            defaults = merge(defaults, block)
    so_far = merge(merge(config.model_dump(), defaults), given)
    return merge(defaults, expand(_computed(config, so_far, spec, compiled)))


def _traits(config: Config, spec: Spec, compiled: bool, encoder: str) -> dict[str, bool]:
    """The words that a block's name may use, and whether each holds for this run."""
    return {
        **{name: config.base_algo == name for name in ALGORITHMS},
        **{name: isinstance(config.learner, family) for name, family in FAMILIES.items()},
        "off_policy": isinstance(config.learner, OffPolicySettings),
        "always": True,
        "actors": config.actors > 0,
        "search": bool(config.population.search),
        "league": bool(config.league),
        "contest": len(spec.learning_sides) > 1 and not config.actors,
        "rated": len(spec.learning_sides) > 1 and not config.actors and config.ranks_by_return,
        "turns": spec.turns,
        "team": spec.num_agents > 1,
        "over_four_agents": spec.num_agents > 4,
        "large_team": spec.num_agents > LARGE_TEAM,
        "over_400_agents": spec.num_agents > 400,
        "discrete": spec.choices > 0,
        "compiled": compiled,
        "image": bool(spec.image or (spec.pictures and encoder != "none")),
        "counts": bool(spec.image) and spec.pictures[0].holds_counts,
        "screen": encoder in ("small", "nature"),
    }


def _applies(name: str, traits: dict[str, bool], settings: Settings) -> bool:
    """Whether a block's name holds. `settings` has dotted keys."""

    def holds(condition: str) -> bool:
        if condition.startswith("not "):
            return not holds(condition.removeprefix("not "))
        key, equals, value = condition.partition("=")
        if equals:
            return str(settings.get(key)) == value
        return bool(settings.get(key)) if "." in key else traits[key]

    return all(any(map(holds, part.split(" or "))) for part in name.split(", "))


def _computed(config: Config, so_far: Settings, spec: Spec, compiled: bool) -> Settings:
    """The defaults that follow by arithmetic from the task and the settings `so_far`, by dotted key."""
    copies = so_far["num_envs"]
    learner = so_far["learner"]
    computed: Settings = {"population.score.window": max(5, copies)}
    large = spec.num_agents > LARGE_TEAM
    rows = max(1, BATCH_AGENT_STEPS // spec.num_agents // FEWEST_ROWS) * FEWEST_ROWS
    if large:
        computed["learner.batch_size"] = min(learner["batch_size"], rows)

    if isinstance(config.learner, OnPolicySettings):
        members = config.population.count
        if "num_envs" in config.model_fields_set:
            copies = -(-copies // members)
        computed["num_envs"] = copies * members  # each member has `copies` to itself
        rollout = learner["rollout"]
        if config.base_algo == "a2c":  # its one step takes the whole rollout
            computed["learner.batch_size"] = max(1024, rollout * copies)
            computed["learner.sequence"] = rollout if learner["lstm"] else learner["sequence"]
        elif "rollout" not in config.learner.model_fields_set:
            steps = 2048 if compiled else 512 if spec.num_agents > 1 else 1024
            if large:
                steps = min(steps, ROLLOUT_BATCHES * rows)
            rollout = max(16, steps // copies)
            if learner["lstm"]:
                rollout += -rollout % learner["sequence"]
            computed["learner.rollout"] = rollout
        spare = min(SPARE_STATES, SPARE_NUMBERS // (spec.num_agents * spec.obs_size))
        computed["replay.capacity"] = max(spare, states_needed(spec, rollout, copies * members))
        if members > 1:
            computed["population.transfer.every"] = members * max(
                ROUND_STEPS, ROUND_ROLLOUTS * rollout * copies
            )
    else:
        room = LARGE_TEAM_REPLAY_BYTES if large else DEFAULT_REPLAY_BYTES
        affordable = min(so_far["replay"]["capacity"], room // row_bytes(spec))
        computed["replay.capacity"] = max(least_capacity(spec, copies), affordable)

    if isinstance(config.learner, QSettings) and learner["head"] == "c51":
        horizon = round(1 / max(1 - learner["gamma"], 1 / LONGEST_HORIZON))
        computed["learner.support"] = [-float(horizon), float(horizon)]
    else:  # only C51 cannot learn an action in branches
        computed["wrappers.joint_actions"] = LEARNED_JOINTLY
    return computed
