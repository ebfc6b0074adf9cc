"""The usual IPPO of the JAX libraries, on JaxMARL's spread: rollout, advantages and epochs in one `jit`.

JaxMARL's wheel has no learner, so this one is written to its documented settings. All agents share one
policy and one value function.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxmarl
import optax

ROLLOUT, EPOCHS, MINIBATCHES, WIDTH = 128, 4, 4, 64
GAMMA, LAMBDA, CLIP, ENTROPY_WEIGHT = 0.99, 0.95, 0.2, 0.01


class Networks(nn.Module):
    @nn.compact
    def __call__(self, obs: Any) -> tuple[Any, Any]:
        def mlp(outputs: int) -> Any:
            return nn.Sequential([nn.Dense(WIDTH), nn.relu, nn.Dense(WIDTH), nn.relu, nn.Dense(outputs)])(obs)

        return nn.log_softmax(mlp(5)), mlp(1)[..., 0]


class Rows(NamedTuple):
    obs: Any
    action: Any
    log_prob: Any
    value: Any
    reward: Any
    done: Any


def _taken(log_probs: Any, action: Any) -> Any:
    return jnp.take_along_axis(log_probs, action[..., None], -1)[..., 0]


def _loss(weights: Any, rows: Rows, advantage: Any) -> Any:
    log_probs, value = Networks().apply(weights, rows.obs)
    critic_loss = jnp.square(value - rows.value - advantage).mean()
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = jnp.exp(_taken(log_probs, rows.action) - rows.log_prob)
    objective = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()
    return 0.5 * critic_loss - objective - ENTROPY_WEIGHT * entropy


def _advantages(rows: Rows, last_value: Any) -> Any:
    def back(later: Any, row: Rows) -> Any:
        advantage, value = later
        discount = GAMMA * (1 - row.done)
        advantage = row.reward + discount * (value + LAMBDA * advantage) - row.value
        return (advantage, row.value), advantage

    return jax.lax.scan(back, (jnp.zeros_like(last_value), last_value), rows, reverse=True)[1]


def ippo(copies: int) -> Callable[[], object]:
    """One rollout of every copy, and its updates."""
    env = jaxmarl.make("MPE_simple_spread_v3")
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2.5e-4))

    def joined(by_agent: Any) -> Any:
        return jnp.concatenate([by_agent[agent] for agent in env.agents])

    def descend(learner: Any, minibatch: Any) -> Any:
        weights, moments = learner
        change, moments = adam.update(jax.grad(_loss)(weights, *minibatch), moments)
        return (optax.apply_updates(weights, change), moments), None

    @jax.jit
    def iterate(learner: Any, world: Any, key: Any) -> Any:
        def play(world: Any, key: Any) -> Any:
            obs, state = world
            keys = jax.random.split(key, copies + 1)
            log_probs, value = Networks().apply(learner[0], obs)
            action = jax.random.categorical(keys[0], log_probs)
            actions = dict(zip(env.agents, action.reshape(-1, copies), strict=True))
            next_obs, state, reward, done, _ = jax.vmap(env.step)(keys[1:], state, actions)
            row = Rows(obs, action, _taken(log_probs, action), value, joined(reward), joined(done))
            return (joined(next_obs), state), row

        def epoch(learner: Any, key: Any) -> Any:
            order = jax.random.permutation(key, advantage.size).reshape(MINIBATCHES, -1)
            minibatches = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[order], (rows, advantage))
            return jax.lax.scan(descend, learner, minibatches)

        key, playing, shuffling = jax.random.split(key, 3)
        world, rows = jax.lax.scan(play, world, jax.random.split(playing, ROLLOUT))
        advantage = _advantages(rows, Networks().apply(learner[0], world[0])[1])
        return jax.lax.scan(epoch, learner, jax.random.split(shuffling, EPOCHS))[0], world, key

    key = jax.random.PRNGKey(0)
    obs, state = jax.vmap(env.reset)(jax.random.split(key, copies))
    weights = Networks().init(key, joined(obs))
    everything = (weights, adam.init(weights)), (joined(obs), state), key

    def work() -> None:
        nonlocal everything
        everything = jax.block_until_ready(iterate(*everything))

    return work
