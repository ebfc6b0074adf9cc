import re
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel
from tiny_runs import PROBES

from covey.envs.errors import InputError
from covey.experiments.config import defaults
from covey.experiments.config.reading import flatten, parse_overrides
from covey.experiments.config.resolving import open_envs, resolve
from covey.experiments.config.schema import PRESETS, Config, make_config, named_files
from covey.experiments.config.wrapper_settings import WrapperSettings
from covey.marl.settings import ALGORITHMS, Mark
from covey.marl.settings.soft import SoftSettings

DOCS = Path(__file__).parents[3] / "docs"
MANUAL = "".join((DOCS / page).read_text("utf-8") for page in ("configuration.md", "memory.md"))
PAGES = {"q": "q-learning.md", "deterministic": "deterministic.md", "on_policy": "on-policy.md"}


def resolved(*words, preset=None):
    return resolve(make_config(preset, parse_overrides(list(words))))


def leaves(section, prefix=""):
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def test_the_manual_lists_every_key_with_its_default():
    scaling = (DOCS / "scaling.md").read_text("utf-8").partition("## Keys")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| `(.+?)`", MANUAL + scaling)
    listed = {key: yaml.safe_load(text) for key, text in rows}
    actual = dict(leaves(resolved("env=CartPole-v1")))
    actual |= {key: Config.model_fields[key].default for key in ("workers", "threads", "device", "precision")}
    actual |= dict(leaves(WrapperSettings(), "wrappers."))
    assert listed == {
        key: value
        for key, value in actual.items()
        if not key.startswith(("population.", "env")) or key.startswith("env_")
    }


@pytest.mark.parametrize("preset", named_files(PRESETS))
def test_a_preset_resolves_to_a_config_that_resolves_to_itself(preset, caplog):
    if preset == "battle":
        pytest.importorskip("magent2")
    config = resolved(preset=preset)
    assert "auto" not in dict(leaves(config)).values()
    assert resolve(make_config(None, config.model_dump())) == config
    assert caplog.text == ""


def test_wrappers_are_stored_as_they_were_applied():
    wrappers = resolved("env=CartPole-v1").wrappers
    assert (wrappers.atari, wrappers.frame_stack, wrappers.clip_reward) == (False, 1, False)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_stored_config_has_no_key_to_warn_of(algo, caplog):
    config = resolved(f"env={PROBES}:{'lopsided' if algo in ('ddpg', 'td3') else 'relay'}", f"algo={algo}")
    assert resolve(make_config(None, config.model_dump())) == config and caplog.text == ""


@pytest.mark.parametrize(
    ("env", "words", "key", "need"),
    [
        ("CartPole-v1", "algo=dqn", "learner.sequence=8", "learner.lstm=true"),
        ("CartPole-v1", "algo=dqn", "learner.gap_weight=0.5", "learner.munchausen=true"),
        ("CartPole-v1", "algo=dqn learner.target_every=9", "learner.tau=0.5", "learner.target_every=null"),
        ("CartPole-v1", "algo=rainbow", "learner.quantiles=4", "learner.head=iqn"),
        (
            "CartPole-v1",
            "algo=r2d2 replay.prioritized=false",
            "learner.priority_mix=0.5",
            "replay.prioritized=true",
        ),
        ("Pendulum-v1", "algo=td3", "learner.ou_theta=0.5", "learner.noise_type=ou"),
        ("CartPole-v1", "algo=sac", "replay.alpha=1", "replay.prioritized=true"),
    ],
)
def test_a_key_that_has_no_effect_is_pointed_out_with_what_it_needs(env, words, key, need, caplog):
    resolved(f"env={env}", words.split()[0], key, need)
    assert caplog.text == ""
    resolved(f"env={env}", *words.split(), key)
    assert f"{key.split('=')[0]} has no effect without {need}" in caplog.text


@pytest.mark.parametrize(
    ("algo", "key", "kind"),
    [
        ("sac", "learner.entropy_target=-2", "Box"),
        ("sac", "learner.entropy_share=0.5", "discrete"),
        ("ppo", "learner.initial_std=1", "Box"),
        ("maddpg", "learner.target_noise=0.2", "Box"),
        ("maddpg", "learner.gumbel_temperature=0.5", "discrete"),
    ],
)
def test_a_key_for_another_kind_of_action_is_pointed_out(algo, key, kind, caplog):
    envs = {"Box": "env=Pendulum-v1", "discrete": "env=CartPole-v1"}
    resolved(envs.pop(kind), f"algo={algo}", key)
    assert caplog.text == ""
    resolved(*envs.values(), f"algo={algo}", key)
    assert f"{key.split('=')[0]} has no effect without an agent with {kind} actions" in caplog.text


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("algo=rainbow learner.noisy=false", {"learner.epsilon": "linear:10000,1,0.05"}),
        ("algo=dqn learner.noisy=true", {"learner.epsilon": 0}),
        ("algo=pal", {"learner.double": False}),
        ("algo=dqn learner.munchausen=true", {"learner.double": False}),
        ("algo=dqn learner.lstm=true", {"learner.batch_size": 32, "replay.n_step": 5}),
        ("algo=c51 learner.gamma=0.998", {"learner.support": [-500, 500]}),
        ("algo=c51 learner.gamma=1", {"learner.support": [-1000, 1000]}),
        ("algo=a2c learner.rollout=256", {"learner.batch_size": 2048}),
        ("algo=ppo learner.rollout=4096", {"replay.capacity": 2 * 4097 * 8}),
    ],
)
def test_a_setting_brings_the_defaults_that_depend_on_it(words, wanted):
    found = dict(leaves(resolved("env=CartPole-v1", *words.split())))
    assert {key: found[key] for key in wanted} == wanted


def test_the_memory_check_counts_the_stored_memories_of_sequences(monkeypatch):
    monkeypatch.setattr("covey.experiments.config.memory.usable_memory", lambda: 8 << 30)
    wide = "env=rover_tower", "learner.hidden=512", "replay.capacity=1e6"
    resolved(*wide, "algo=dqn")
    with pytest.raises(InputError, match=r"give a smaller replay\.capacity"):
        resolved(*wide, "algo=r2d2", "learner.overlap=0.9")


def test_no_default_depends_on_the_budget():
    short, long = (resolved("env=rover_tower", "algo=maac", f"steps={steps}") for steps in ("1e4", "1e8"))
    assert short.model_dump(exclude={"steps"}) == long.model_dump(exclude={"steps"})


def test_a_given_value_beats_the_default_of_task_and_algorithm():
    config = resolved("env=rover_tower", "algo=maac", "learner.share_weights=false", "learner.gamma=0.5")
    assert (config.learner.share_weights, config.learner.gamma, config.learner.critic) == (
        False,
        0.5,
        "attention",
    )


def test_defaults_for_images_keep_to_the_replays_limit_and_follow_their_own_copies(monkeypatch):
    monkeypatch.setattr("covey.experiments.config.defaults.DEFAULT_REPLAY_BYTES", 1 << 20)
    config = resolved(f"env={PROBES.with_name('pictures.py')}:dot", "algo=dqn", "workers=0")
    assert config.replay.capacity < 100_000
    assert config.population.score.window == config.num_envs == 16


def test_a_new_size_replaces_the_members_of_a_preset():
    config = resolved("population.size=5", preset="pendulum-population")
    assert len(config.population.learners(config.learner)) == 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["algo=sac", "learner.critic=attention"], "give algo=maac"),
        (["algo=maac", "learner.hidden=30"], "4 heads do not divide the width 30"),
        (["algo=maac", "population.members=[{hidden: 30}]"], "4 heads do not divide the width 30"),
        (["eval.copies=1e10", "eval.episodes=1e10"], "give a smaller eval.copies"),
        (["learner.bonus=1", "population.transfer.method=extra_updates"], "would undo learner.bonus"),
        (["algo=dqn", "learner.entropy_share=0.1"], "algo=dqn has no such setting.*sac"),
        (["replay.capacity=10"], "give at least 256"),
        (["population.score.role=rovers"], "did you mean rover"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        resolved("env=rover_tower", *words)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_manual_lists_each_familys_own_keys(algo):
    family = ALGORITHMS[algo].settings
    text = MANUAL if family is SoftSettings else MANUAL + (DOCS / PAGES[family.FAMILY]).read_text("utf-8")
    assert [key for key in family.model_fields if f"| `learner.{key}` |" not in text] == []


def test_the_marks_on_the_fields_say_how_each_key_is_treated():
    config = resolved("env=CartPole-v1", "algo=dqn")
    assert {"steps", "ray", "workers"} <= set(config.marked(Mark.RESUMABLE))
    assert {"ray.address", "eval.video"} <= set(config.marked(Mark.FREE))
    assert not {"seed", "learner"} & set(config.marked(Mark.RESUMABLE))
    assert set(config.learner.marked(Mark.TUNABLE)) == {"lr", "gamma", "tau"}
    inherited = config.marked_values(Mark.INHERITED, but=Mark.FREE)
    assert inherited["learner"] == config.learner.model_dump()
    assert "every" in inherited["eval"] and "video" not in inherited["eval"] and "seed" not in inherited


def test_a_config_cannot_be_edited_and_a_changed_copy_is_checked():
    config = resolved("env=CartPole-v1")
    with pytest.raises(ValueError, match="frozen"):
        config.learner.lr = 1.0
    assert config.changed({"learner.lr": 1}).learner.lr == 1.0 != config.learner.lr
    with pytest.raises(InputError, match="out of range"):
        config.changed({"steps": 0})


def test_each_block_of_defaults_names_known_conditions_and_keys():
    keys = {key for algo in ALGORITHMS for key, _ in leaves(make_config(None, {"env": "any", "algo": algo}))}
    config = make_config(None, {"env": "rover_tower", "league": True})
    keys |= {key for key, _ in leaves(config)}
    with open_envs(config, None, 1, 0) as envs:
        known = keys | set(defaults._traits(config, envs.spec, True, "none"))
    for name, block in defaults._table().items():
        conditions = {word.partition("=")[0] for word in re.split(r",? ", name)} - {"or", "not"}
        assert conditions <= known and dict(flatten(block)).keys() <= keys, name
