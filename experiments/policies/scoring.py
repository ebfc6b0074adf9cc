"""`covey eval`: a stored policy on fresh episodes."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...envs.spaces.spec import Spec
from ...marl.acting.evaluation import Evaluation, action_rng, evaluate, evaluate_contestant
from ...marl.acting.players import Reseated
from ...marl.acting.seating import Seating
from ...marl.kernels.calling import computing
from ...marl.rng import derive_seed
from ..config.reading import merge
from ..config.resolving import open_envs
from ..config.schema import Config
from ..config.validation import validate
from ..storage.run_folder import RunFolder
from .contestants import is_composed, whole_team
from .resizing import seating_of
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
    episodes = episodes or config.eval.final_episodes
    with policy_parts(run, stored, trusted=True).in_use():  # like the environment's code
        played, spec = play_stored(stored, member, config, episodes, seed, video, folder.absolute)
    if member is None:
        member = stored["leader"]
    return {**summarise(played, spec, config.log.info.rules), "member": member, "step": stored["step"]}


def play_stored(
    stored: StoredPolicies,
    member: int | None,
    config: Config,
    episodes: int,
    seed: int,
    video: Path | None,
    run: Path | None = None,
) -> tuple[Evaluation, Spec]:
    """The episodes in the environment of `config`, and that environment's agents.

    They depend on `seed` alone, so runs can be compared on them; no training ever used them.
    """
    config = config.without_game()
    trained = Spec.from_json(stored["spec"])
    copies = min(episodes, config.eval.copies)
    episode_seed = derive_seed(seed, "covey eval")
    max_length = config.eval.max_length
    with computing(), open_envs(config, None, copies, seed, state=False) as envs:
        seating = seating_of(stored, envs.spec, config.env)
        spec = with_seats_of(trained, envs.spec, seating)
        if is_composed(stored):
            team = partial(Reseated, whole_team(stored, member, run), seating)
            if video is not None:
                record(config, None, team, video, episode_seed)
            deterministic = config.eval.deterministic
            return evaluate_contestant(envs, team, episodes, episode_seed, max_length, deterministic), spec
        policy = stored_policy(stored, member)
        places = seating.seats.tolist()
        if video is not None:
            record(config, None, policy, video, episode_seed, places)
        rng = action_rng(policy, episode_seed, config.eval.deterministic)
        return evaluate(envs, policy, episodes, episode_seed, max_length, rng, places), spec


def with_seats_of(trained: Spec, met: Spec, seating: Seating) -> Spec:
    """`met`, with the sides and the opponents that its agents had in training."""
    models = [trained.agents[seat % seating.size] for seat in seating.seat_of]
    agents = [replace(a, side=b.side, control=b.control) for a, b in zip(met.agents, models, strict=True)]
    return replace(met, agents=tuple(agents))
