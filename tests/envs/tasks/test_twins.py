"""Each twin against its package: step for step from the same state, and in how its episodes begin."""

from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from covey.envs import make_vec, parallel_env
from covey.envs.errors import InputError
from covey.envs.spaces.codec import TeamCodec
from covey.envs.tasks.catalogue import TWINS, twin_of
from covey.envs.tasks.foraging import rules as foraging
from covey.envs.tasks.warehouse import rules as warehouse
from covey.envs.tasks.warehouse.traffic import movers
from covey.experiments import results, train
from covey.experiments.policies.scoring import score_run

lbforaging = pytest.importorskip("lbforaging")
mpe2 = pytest.importorskip("mpe2")
rware = pytest.importorskip("rware")


def package(name, **arguments):
    if name.startswith("simple"):
        return getattr(mpe2.all_modules, name.replace("-", "_")).parallel_env(**arguments)
    return gym.make(name, disable_env_checker=True, **arguments).unwrapped


def copy_particles(env, task):
    world = env.unwrapped.world
    task.pos[0] = [body.state.p_pos for body in world.entities]
    for index, agent in enumerate(world.agents):
        goal = getattr(agent, "_goal_b", None) or getattr(agent, "_goal_a", None)
        task.goal[0, index] = world.landmarks.index(goal) if goal else 0


def copy_foragers(env, task):
    task.players[0] = [(*player.position, player.level) for player in env.players]
    task.foods[0] = 0
    for slot, (row, column) in enumerate(np.argwhere(env.field)):
        task.foods[0, slot] = row, column, env.field[row, column]
    task.spawned[0] = env.field.sum()


def copy_robots(env, task):
    width = env.grid_size[1]
    task.cell[0] = [agent.y * width + agent.x for agent in env.agents]
    task.robots[0] = [(agent.dir.value, 0, 0) for agent in env.agents]
    copy_requests(env, task)


def copy_requests(env, task):
    task.shelves[0] = 0
    for shelf in env.shelfs:
        task.shelves[0, shelf.y * env.grid_size[1] + shelf.x] = 1 + (shelf in env.request_queue)


def play_both(name, arguments, choose, episodes, copy_state):
    """Returns the sum of the rewards' sizes, and how many episodes were terminated."""
    env = package(name, **arguments)
    twin = make_vec(f"covey/{name}", env_args=arguments)
    with make_vec(lambda: package(name, **arguments)) as original:
        assert twin.spec == original.spec
    codec = TeamCodec(twin.spec)
    task = twin.task
    everybody = np.ones(twin.spec.num_agents, bool)
    paid = terminations = 0
    for episode in range(episodes):
        shown, _ = env.reset(seed=episode)
        step = twin.reset()
        copy_state(env, task)
        over = False
        while not over:
            actions = choose(twin.spec, task, codec.encode(shown)[0])
            shown, rewards, terminated, truncated, _ = env.step(codec.decode(actions.copy(), everybody))
            step = twin.step(actions[None])
            if isinstance(rewards, dict):
                rewards, terminated, truncated = (
                    list(rewards.values()),
                    *(all(x.values()) for x in (terminated, truncated)),
                )
                assert step.terminated.all() == terminated
            elif "Foraging" in name:  # its time limit is a truncation
                assert step.terminated.all() == (not env.field.any())
            delivered = "rware" in name and env._cur_inactive_steps == 0
            if delivered and all(env.grid[1, y, x] for x, y in env.goals):
                break  # each draws its own next request, which may be the shelf on the other goal
            over = terminated or truncated
            assert step.done[0] == over
            assert (step.terminated ^ step.truncated).tolist() == [[over] * len(rewards)]
            np.testing.assert_allclose(step.true_reward[0], rewards, atol=1e-9)
            if delivered and not over:
                assert (task.shelves == warehouse.REQUESTED).sum() == len(env.request_queue)
                assert not (task.shelves[0, task.goals] == warehouse.REQUESTED).any()
                copy_requests(env, task)
            elif not delivered:
                np.testing.assert_allclose(
                    (step.final_obs if over else step.obs)[0], codec.encode(shown)[0], atol=1e-6
                )
            paid += np.abs(rewards).sum()
        terminations += step.terminated.all()
    return paid, terminations


def at_random(seed=0, weights=None):
    rng = np.random.default_rng(seed)

    def choose(spec, task, obs):
        if spec.all_discrete:
            return np.array([[rng.choice(agent.choices, p=weights)] for agent in spec.agents], "f4")
        return rng.uniform(-1.2, 1.2, (spec.num_agents, spec.action_size)).astype("f4")

    return choose


def mostly(script, seed=0):
    """A player that knows the task, and now and then slips."""
    rng, slip = np.random.default_rng(seed), at_random(seed)
    return lambda spec, task, obs: np.array(
        [
            [script(task, agent) if rng.random() < 0.85 else other]
            for agent, (other,) in enumerate(slip(spec, task, obs))
        ],
        "f4",
    )


def steer(task, agent):
    """To its own landmark or, in tag, to the prey, which goes to the middle."""
    count = task.spec.num_agents
    if hasattr(task, "chasers"):
        goal = task.pos[0, count - 1] if agent < task.chasers else np.zeros(2)
    else:
        goal = task.pos[0, count + agent]
    pull = goal - task.pos[0, agent] - 0.4 * task.vel[0, agent]
    axis = np.abs(pull).argmax()
    return 0 if np.abs(pull).max() < 0.04 else 1 + 2 * axis + (pull[axis] > 0)


def forage(task, agent):
    food = next(food for food in task.foods[0] if food[2])
    down, across = food[:2] - task.players[0, agent, :2]
    if abs(down) + abs(across) == 1:
        return foraging.LOAD
    if abs(down) > abs(across) or (abs(down) == abs(across) and agent % 2):
        return foraging.SOUTH if down > 0 else foraging.NORTH
    return foraging.EAST if across > 0 else foraging.WEST


def fetch(task, agent):
    """By the shortest way to a requested shelf, then to a goal, then to a free rack."""
    shelves, (facing, loaded, _), here = task.shelves[0], task.robots[0, agent], task.cell[0, agent]
    if not loaded:
        wanted = shelves == warehouse.REQUESTED
    elif shelves[here] == warehouse.REQUESTED:
        wanted = np.isin(np.arange(len(shelves)), task.goals)
    else:
        wanted = task.racks & ((shelves == 0) | (np.arange(len(shelves)) == here))
    if wanted[here]:
        return warehouse.TOGGLE
    ways, seen = deque([(here, None)]), {*task.cell[0]}
    while ways:
        cell, first = ways.popleft()
        if wanted[cell]:
            return warehouse.FORWARD if first == facing else warehouse.TURN_LEFT
        for heading, (down, across) in enumerate(warehouse.HEADINGS):
            row, column = cell // task.rules.width + down, cell % task.rules.width + across
            place = row * task.rules.width + column
            inside = 0 <= row < task.rules.height and 0 <= column < task.rules.width
            if inside and place not in seen and not (loaded and shelves[place]):
                seen.add(place)
                ways.append((place, heading if first is None else first))
    return warehouse.FORWARD


PARTICLES = [name.removeprefix("covey/") for name in TWINS if "simple" in name]
AT_ONCE = [name for name in TWINS if not twin_of(name[6:]).module.startswith("boards")]
SIGHTS = [
    {"num_agent_neighbors": 2, "num_landmark_neighbors": 1},
    {"radius": 0.9, "num_landmark_neighbors": 5},
    {"radius": 1.2, "num_agent_neighbors": 1, "knn_mode": "masked"},
]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", PARTICLES)
def test_a_particle_twin_follows_its_package(name, continuous):
    paid, _ = play_both(name, {"continuous_actions": continuous}, at_random(), 3, copy_particles)
    assert paid > 0


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("simple_spread-v4", {"N": 4, "local_ratio": 0.2} | sight) for sight in SIGHTS),
        *(("simple_tag-v4", {"num_good": 2, "num_adversaries": 2} | sight) for sight in [{}, *SIGHTS]),
        *(("simple_adversary-v3", {"N": 3} | sight) for sight in SIGHTS),
        ("simple_spread-v4", {"N": 6, "curriculum": True}),
        ("simple_tag-v4", {"num_obstacles": 0, "num_good": 4, "curriculum": True}),
        ("simple_reference-v3", {"local_ratio": 0.9}),
    ],
)
def test_a_particle_twin_takes_its_packages_arguments(name, arguments):
    paid, _ = play_both(name, arguments | {"max_cycles": 12}, at_random(), 2, copy_particles)
    assert paid > 0


@pytest.mark.parametrize("name", ["simple_spread-v4", "simple_tag-v4"])
def test_a_particle_twin_follows_its_package_to_success(name):
    _, terminations = play_both(name, {"terminate_on_success": True}, mostly(steer), 6, copy_particles)
    assert terminations > 0


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Foraging-8x8-2p-2f-coop-v3", {}),
        ("Foraging-2s-10x10-3p-3f-v3", {}),
        ("Foraging-2s-6x6-9p-4f-v3", {"penalty": 0.1, "max_player_level": 3}),
        ("Foraging-5x5-4p-2f-v3", {"normalize_reward": False, "observe_agent_levels": False, "sight": 1}),
    ],
)
def test_foraging_follows_its_package(name, arguments):
    play_both(name, arguments, at_random(), 2, copy_foragers)
    paid, terminations = play_both(name, arguments, mostly(forage), 8, copy_foragers)
    assert paid > 0
    assert terminations > 0


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("rware-tiny-2ag-v2", {}),
        ("rware-tiny-8ag-easy-v2", {"reward_type": rware.RewardType.TWO_STAGE, "max_inactivity_steps": 60}),
        (
            "rware-medium-4ag-v2",
            {"reward_type": rware.RewardType.GLOBAL, "sensor_range": 2, "column_height": 3},
        ),
        (
            "rware-large-3ag-hard-v2",
            {"layout": "......\n.xx.x.\n......\n..g..g", "normalised_coordinates": True},
        ),
    ],
)
def test_the_warehouse_follows_its_package(name, arguments):
    arguments |= {"max_steps": 150}
    play_both(name, arguments, at_random(), 1, copy_robots)
    paid, _ = play_both(name, arguments, mostly(fetch), 1, copy_robots)
    assert paid > 0


@pytest.mark.parametrize("robots", [3, 4, 7, 12, 19])
def test_crowded_robots_give_way_as_in_the_package(robots):
    layout = "......\n.xxx..\n......\n..g..." if robots > 4 else "....\n.xx.\n.g.."
    env = package("rware-tiny-2ag-v2", layout=layout, n_agents=robots, request_queue_size=1)
    env._make_obs = lambda agent: None
    twin = make_vec(
        "covey/rware-tiny-2ag-v2", env_args={"layout": layout, "n_agents": robots, "request_queue_size": 1}
    )
    task, forward = twin.task, np.ones((1, robots, 1), "f4")
    for seed in range(150):
        env.reset(seed=seed)
        copy_robots(env, task)
        env.step([1] * robots)
        which = np.ones(1, bool)
        target = warehouse.targets(which, forward, task.rules, task.cell, task.robots, task.shelves)
        reached = np.where(movers(which, task.cell, target, task.rules.width), target, task.cell)
        assert reached[0].tolist() == [agent.y * task.rules.width + agent.x for agent in env.agents]


@pytest.mark.parametrize(
    "name", [*PARTICLES, "Foraging-8x8-2p-2f-coop-v3", "Foraging-2s-7x7-4p-4f-v3", "rware-tiny-4ag-v2"]
)
def test_episodes_begin_as_in_the_package(name):
    with make_vec(name) as original:
        theirs = np.concatenate([original.reset().obs.copy() for _ in range(300)])
    ours = make_vec(f"covey/{name}", 5000).reset().obs
    theirs, ours = theirs.reshape(len(theirs), -1), ours.reshape(len(ours), -1)
    # Each number's distribution, and the mean of each product of two neighbours, against a joint 0.1% level.
    chances = list(stats.ks_2samp(theirs, ours, method="asymp").pvalue)
    theirs, ours = theirs[:, 1:] * theirs[:, :-1], ours[:, 1:] * ours[:, :-1]
    varied = ours.std(0) > 0.2
    errors = (theirs.mean(0) - ours.mean(0))[varied] / (ours.std(0)[varied] / np.sqrt(len(theirs) / 1.06))
    chances += list(2 * stats.norm.sf(np.abs(errors)))
    assert min(chances) > 0.001 / len(chances)


@pytest.mark.slow
def test_a_policy_from_a_twin_plays_the_package_and_the_twin_is_mentioned_once(tmp_path, caplog):
    short = {"algo": "mappo", "steps": 64, "quiet": True, "report": False, "eval": {"final_episodes": 2}}
    run = train(env="covey/simple_reference-v3", out=tmp_path / "twin", **short).dir
    assert score_run(run, "latest", None, 2, 0, {"env": "mpe/simple_reference-v3"})["episodes"] == 2
    assert "twin of" not in caplog.text
    for seed in range(2):
        package = train(env="mpe/simple_reference-v3", out=tmp_path / str(seed), num_envs=1, **short).dir
    assert caplog.text.count("faster: env=covey/simple_reference-v3") == 1
    assert results(package).runs["env"].tolist() == ["mpe/simple_reference-v3"]


def test_under_the_older_rules_no_food_needs_the_whole_team():
    def needs_all(**arguments):
        twin = make_vec("covey/Foraging-10x10-3p-3f-v3", 500, env_args=arguments)
        twin.reset()
        return (twin.task.foods[..., 2] == twin.task.players[..., 2].sum(1, keepdims=True)).mean()

    assert needs_all(older_rules=True) == 0
    assert needs_all() == pytest.approx(0.23, abs=0.04)  # the mean of 1 / (the sum of three levels)


def test_every_registered_id_has_a_twin_with_its_arguments():
    ids = [name for name in gym.registry if name.startswith(("Foraging-", "rware-"))]
    assert len(ids) > 2000
    for name in ids:
        entry = twin_of(name)
        assert entry.name == f"covey/{name}"
        assert entry.arguments.items() <= gym.registry[name].kwargs.items()


@pytest.mark.parametrize("name", [*AT_ONCE, "covey/Foraging-2s-8x8-2p-2f-v3"])
def test_a_twin_resumes_exactly_draws_and_agrees_with_its_pettingzoo_form(name):
    twin = make_vec(name, 3, seed=5, state=True, wrappers={"time_limit": 9})
    single = parallel_env(name)
    names = single.possible_agents
    choices = np.random.default_rng(0).integers(3, size=(20, 3, len(names)))
    single.reset(seed=5)
    for actions in choices[:5]:
        step = twin.step(actions)
        shown, rewards, *_ = single.step(dict(zip(names, actions[0], strict=True)))
    assert list(rewards.values()) == step.true_reward[0].tolist()
    assert shown[names[-1]].tolist() == step.obs[0, -1, : len(shown[names[-1]])].tolist()
    assert single.state_space.contains(single.state())
    assert bool(twin.spec.state_size) == ("rware" in name or "2s" in name)
    if twin.spec.state_size:
        assert single.state().tolist() == step.state[0].tolist()
    assert len(np.unique(twin.render(0).reshape(-1, 3), axis=0)) > 5
    resumed = make_vec(name, 3, state=True, wrappers={"time_limit": 9})
    assert resumed.load_state_dict(twin.state_dict())
    for actions in choices[5:]:
        np.testing.assert_equal(tuple(resumed.step(actions)), tuple(twin.step(actions)))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("covey/simple_sprad", {}, "did you mean covey/simple_spread-v4"),
        ("covey/simple_spread-v3", {}, "did you mean covey/simple_spread-v4"),
        ("covey/simple_spread", {"n": 4}, "did you mean N"),
        ("covey/simple_spread", {"local_ratio": 2}, r"env_args.local_ratio: 2 .* less than or equal to 1"),
        ("covey/simple_tag", {"knn_mode": "near"}, "'compact' or 'masked'"),
        ("covey/Foraging-3x3-9p-1f", {}, "no free cell"),
        ("covey/rware-tiny-19ag-easy", {}, "38 leaves none of the 32 shelves"),
        ("covey/rware-tiny-2ag", {"layout": "xx\n."}, "env_args.layout"),
    ],
)
def test_a_wrong_name_or_argument_is_refused(name, arguments, message):
    with pytest.raises(InputError, match=message):
        make_vec(name, env_args=arguments)
