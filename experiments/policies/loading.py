"""`load`."""

from pathlib import Path

from ...envs.errors import InputError
from ...envs.paths import user_path
from .game_policy import trained_policy
from .model_file import read_model
from .stored import read_policies
from .trained import TrainedPolicy
from .trusted_code import policy_parts


def load(
    run: str | Path, checkpoint: str = "best", member: int | None = None, *, trust_code: bool = False
) -> TrainedPolicy:
    """Loads a run's policy onto the CPU. It needs neither the environment nor the replay.

    Args:
        run: A run's folder, finished or still training. Or a `model.pt` of `covey maac` or of the
            original MAAC script.
        checkpoint: "best", which had the best evaluation, or "latest".
        member: Which member of a population. None is the one that led that checkpoint's evaluation.
        trust_code: Lets a policy run the `learner.network` or `learner.encoder` that it was trained with,
            and play its scripted `opponents`.

    Returns:
        A policy with `reset()` and `act(observations)`.

    Raises:
        InputError: If `run` is not a run, or has no such checkpoint or member, or if its policy contains
            code and `trust_code` is not given. None of that code has run then.
        RunError: If the checkpoint is damaged, and so is the one before it.
    """
    path = user_path(run)
    if path.suffix in (".pt", ".pth") and not path.is_dir():
        if member not in (None, 0):
            raise InputError(f"member: {member!r} is not in {path}, which holds one team; leave it out")
        return read_model(path)
    stored = read_policies(run, checkpoint)
    with policy_parts(run, stored, trusted=trust_code is True, flag="trust_code=True").in_use():
        return trained_policy(stored, member, path, trusted=trust_code is True)
