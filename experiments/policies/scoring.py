"""`covey eval`: a stored policy on fresh episodes."""

from pathlib import Path
from typing import Any

from ...envs.spaces.spec import Spec
from ...marl.acting.evaluation import Evaluation, action_rng, evaluate
from ...marl.kernels.calling import computing
from ...marl.rng import derive_seed
from ..config.reading import merge
from ..config.resolving import open_envs
from ..config.schema import Config
from ..config.validation import validate
from ..storage.run_folder import RunFolder
from .resizing import seats_for
from .stored import StoredPolicies, read_policies, stored_policy
from .summary import Summary, summarise
from .trusted_code import policy_parts
from .video import record


class Score(Summary):
    member: int
    step: int


def score_run(
    run: str | Path,
    checkpoint: str,
    member: int | None,
    episodes: int | None,
    seed: int,
    settings: dict[str, Any],
    video: Path | None = None,
) -> Score:
    """`settings` are changes to the run's own."""
    with RunFolder.open(run) as folder:
        config = validate(Config, folder.config).for_evaluation()  # so that `settings` win over both
    config = validate(Config, merge(config.given(), settings)).for_evaluation()
    stored = read_policies(run, checkpoint)
    if member is None:
        member = stored["leader"]
    episodes = episodes or config.eval.final_episodes
    with policy_parts(run, stored, trusted=True).in_use():  # like the environment's code
        played, spec = play_stored(stored, member, config, episodes, seed, video)
    return {**summarise(played, spec, config.log.info.rules), "member": member, "step": stored["step"]}


def play_stored(
    stored: StoredPolicies, member: int | None, config: Config, episodes: int, seed: int, video: Path | None
) -> tuple[Evaluation, Spec]:
    """The episodes in the environment of `config`, and that environment's agents.

    They depend on `seed` alone, so runs can be compared on them; no training ever used them.
    """
    policy = stored_policy(stored, member)
    copies = min(episodes, config.eval.copies)
    with computing(), open_envs(config, None, copies, seed, state=False) as envs:
        places = seats_for(policy.team, envs.spec, config.env)
        episode_seed = derive_seed(seed, "covey eval")
        if video is not None:
            record(config, None, policy, video, episode_seed, places)
        rng = action_rng(policy, episode_seed, config.eval.deterministic)
        return evaluate(envs, policy, episodes, episode_seed, config.eval.max_length, rng, places), envs.spec
