"""Turn-based games, and finding sides."""

import numpy as np
import pettingzoo
import pytest
import torch
from games import Pennies, Turns
from hypothesis import given
from hypothesis import strategies as st

from covey.envs import make_vec
from covey.envs.check.findings import check
from covey.envs.check.sides import find_sides
from covey.envs.errors import RunError
from covey.marl.acting.collection import LocalCollector
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.rng import Rng

GAMMA = 0.5
PAY = [1, -10]


@given(order=st.text("ab", min_size=1, max_size=7), truncates=st.booleans())
def test_a_transition_runs_from_a_turn_to_the_next_with_all_the_reward_between(order, truncates):
    with make_vec(Turns, env_args={"order": order, "truncates": truncates}) as envs:
        collector = LocalCollector(envs, lambda count: np.zeros(count, int), Rng(0), 0)
        replay = ReplayBuffer(envs.spec, 100)
        for _ in order:
            replay.add(chunk := collector.collect(None))
    total = sum(range(len(order) + 1))
    assert chunk.episodes.returns.tolist() == [[total, -10 * total]]  # even of one who never moved
    batch = replay.batch(torch.arange(len(order))[None], torch.tensor([GAMMA]))
    for time, name in enumerate(order):
        agent = "ab".index(name)
        back = order.find(name, time + 1)
        end = len(order) if back < 0 else back
        assert batch.present[0, :, time].tolist() == [agent == 0, agent == 1]
        assert batch.obs[0, agent, 0, time] == time
        assert batch.reward[0, agent, time] == sum(
            GAMMA**n * PAY[agent] * (time + n + 1) for n in range(end - time)
        )
        assert batch.discount[0, agent, time] == (GAMMA ** (end - time) if back >= 0 or truncates else 0)
        if batch.discount[0, agent, time]:
            assert batch.next_obs[0, agent, 0, time] == end


def test_tictactoe_goes_move_for_move_as_in_pettingzoos_own_loop():
    rng = np.random.default_rng(0)
    plain = pettingzoo.make("aec", "classic/tictactoe-v3")
    with make_vec("classic/tictactoe-v3") as envs:
        step = envs.reset()
        for _ in range(20):
            plain.reset()
            ours, theirs = np.zeros((2, 2))
            for name in plain.agent_iter():
                agent = plain.possible_agents.index(name)
                seen, reward, over, _, _ = plain.last()
                theirs[agent] += reward
                if over:
                    assert step.done[0]
                    plain.step(None)
                    continue
                assert step.alive[0].tolist() == [agent == 0, agent == 1]
                assert step.mask[0, agent].tolist() == seen["action_mask"].tolist()
                assert set(np.flatnonzero(step.obs[0, agent])) >= {
                    9 + n for n in np.flatnonzero(seen["observation"])
                }
                actions = envs.spec.random_actions(step.mask, rng)
                step = envs.step(actions)
                plain.step(int(actions[0, agent, 0]))
                ours += step.true_reward[0]
            assert ours.tolist() == theirs.tolist()


def test_a_game_that_never_removes_a_finished_player_is_told_how():
    class Stuck(Turns):
        def _was_dead_step(self, action):
            pass

    with make_vec(lambda: Stuck("a")) as envs, pytest.raises(RunError, match="_was_dead_step"):
        envs.step(np.zeros((1, 2), int))


@pytest.mark.parametrize(
    ("env", "arguments", "sides"),
    [
        ("covey/simple_tag-v4", {}, [["adversary"], ["agent"]]),
        ("covey/simple_adversary-v3", {}, [["adversary"], ["agent"]]),
        ("classic/tictactoe-v3", {}, [["player_1"], ["player_2"]]),
        (Pennies, {"hunters": 2}, [["hunter"], ["prey"]]),
        (Pennies, {"shared": True}, []),
        ("covey/simple_speaker_listener-v4", {}, []),
        ("covey/Foraging-5x5-2p-1f-v3", {}, []),
        ("treasure", {}, []),
        ("rover_tower", {}, []),
    ],
)
def test_sides_are_found_where_rewards_oppose_and_nowhere_else(env, arguments, sides):
    with make_vec(env, env_args=arguments) as envs:
        assert find_sides(envs) == sides


def test_check_names_the_sides_and_the_turns():
    findings = check("classic/tictactoe-v3")
    assert findings.facts["sides"].startswith("player_1 against player_2")
    assert "turn-based" in findings.facts["api"]
    assert not findings.breaches
    assert not {"pauses", "late joiners", "return of random play"} & findings.facts.keys()


@pytest.mark.parametrize("limit", [None, 6])
@pytest.mark.parametrize("game", ["tictactoe-v3", "connect_four-v3"])
def test_a_board_games_twin_goes_move_for_move_as_pettingzoos(game, limit):
    rng = np.random.default_rng(0)
    options = {"num_envs": 4, "wrappers": {"time_limit": limit}}
    with make_vec(f"covey/{game}", **options) as twin, make_vec(f"classic/{game}", **options) as original:
        assert twin.spec == original.spec
        ours, theirs, won = twin.reset(), original.reset(), set()
        for _ in range(300):
            actions = twin.spec.random_actions(ours.mask, rng)
            ours, theirs = twin.step(actions), original.step(actions)
            for name in ("obs", "alive", "mask", "reward", "terminated", "truncated", "done", "paused"):
                np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
            cut = ours.truncated
            np.testing.assert_array_equal(ours.final_obs[cut], theirs.final_obs[cut])
            np.testing.assert_array_equal(ours.final_mask[cut], theirs.final_mask[cut])
            won.update(ours.reward[ours.done, 0])
        assert won >= {-1, 1} or limit
