"""The policy that `load` returns."""

import logging
from typing import Any

import numpy as np

from ...envs.spaces.codec import TeamCodec
from ...envs.spaces.spec import Spec
from ...marl.acting.evaluation import SeatedPlayer
from ...marl.nn.policy import Policy
from ...marl.rng import Rng
from .resizing import with_newcomers


class TrainedPolicy:
    """A trained agent or team, which takes observations and gives actions in the environment's own form.

    It plays one episode at a time. The scaling of observations is part of it; the run's `wrappers` are not.
    It can be pickled and copied, with its memory and its generator.

    Example:
        ```python
        policy = load("runs/CartPole-v1-dqn-1")
        observation, info = env.reset()
        policy.reset()
        observation, reward, terminated, truncated, info = env.step(policy.act(observation))
        ```
    """

    def __init__(self, spec: Spec, policy: Policy, seed: int = 0) -> None:
        self._player = SeatedPlayer(policy, 1)
        self._codec = TeamCodec(spec)
        self._rng = Rng(seed)
        self._expects_masks = spec.mask_method

    def __getstate__(self) -> dict[str, Any]:
        """Without the codec, which is made of closures."""
        return vars(self) | {"_codec": (self._codec.spec, self._codec.ids)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        spec, ids = state["_codec"]
        vars(self).update(state, _codec=TeamCodec(spec))
        self._codec.ids = ids

    def reset(self) -> None:
        """Call at the start of each episode. It clears the policy's memory, if it has any.

        The mixture of a league draws the policy that plays the episode.
        """
        self._player.forget()

    def act(self, observations: Any, infos: Any = None, deterministic: bool = True) -> Any:
        """Chooses an action for each agent that has an observation.

        Args:
            observations: As the environment gave them: one observation, or for a team a dict by agent or a
                tuple. In a turn-based game, a dict with only the agent whose turn it is. With
                `learner.agent_ids=false`, they may include new agents of a role that it knows.
            infos: What came with them. They matter only if they hold action masks. If those come from the
                environment's method, give an agent's as `{"action_mask": env.action_masks()}`.
            deterministic: False draws from the policy's distribution, where True takes its best action.

        Returns:
            What the environment's `step` takes: one action, or a team's in the form of `observations`.

        Raises:
            InputError: If an observation does not fit its agent's space.
        """
        self._codec, self._player = with_newcomers(self._codec, self._player, observations)
        obs, alive, mask = self._codec.encode(observations, infos)
        if self._expects_masks and not any(agent.given_mask for agent in self._codec.agents):
            self._expects_masks = False
            logging.getLogger("covey").warning(
                "this policy was trained with the environment's action_masks(), and without them may choose "
                "illegal actions; give each agent's mask as info['action_mask'], as in "
                "act(observation, {'action_mask': env.action_masks()})"
            )
        return self._decide(obs, mask, alive, deterministic)

    def _decide(self, obs: np.ndarray, mask: np.ndarray, alive: np.ndarray, deterministic: bool) -> Any:
        self._player.rng = None if deterministic else self._rng
        actions = self._player.act(obs[None], mask[None], alive[None])[0]
        return self._codec.decode(actions, alive)
