"""`covey fork` and `covey distill`: new runs whose configs follow from those of stored ones."""

from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from ..envs.errors import InputError
from ..envs.spaces.spec import Spec
from ..marl.algorithms.learner import learner_type
from ..marl.settings import restored
from ..marl.user_parts import UserParts
from .config.own_parts import named_parts
from .config.reading import Settings
from .config.schema import Config, overridden
from .config.validation import validate
from .policies.stored import StoredPolicies, read_policies
from .policies.trusted_code import policy_parts, unpickled
from .runs import start
from .storage.run_folder import RunFolder
from .training.result import Result

# By default a student is as wide as it can be with at most this share of the weights of its teacher's policy.
STUDENT_SHARE = 0.1
# What a student takes over of its teacher's config: the task, and how it is scored.
_TASK = (
    "env",
    "env_args",
    "wrappers",
    "roles",
    "sides",
    "algo",
    "num_envs",
    "workers",
    "env_timeout",
    "eval",
)
# Keys of the teacher's learner that concern reinforcement learning alone, or that imitation has defaults for.
_NOT_TAKEN = {"lr", "critic_lr", "batch_size", "updates_per_step", "update_every", "epochs", "rollout"}
_NOT_TAKEN |= {"bonus", "bonus_lr", "td_lambda", "sequence", "overlap", "priority_mix", "extra_loss"}


def fork(run: str, settings: Settings) -> Result:
    parent, path = _stored_config(run)
    base = parent.model_dump() | {"out": None, "fork_from": str(path)}
    return _start(validate(Config, overridden(base, settings)), parent, path, "fork")


def distill(runs: Sequence[str], settings: Settings) -> Result:
    """The first of `runs` gives the task, and the kind of network."""
    teacher, path = _stored_config(runs[0])
    stored = read_policies(path, "best")
    learner = restored(stored["members"][stored["leader"]]["settings"])
    base = teacher.model_dump(include=set(_TASK))
    del base["eval"]["every"]
    base["log"] = {"info": teacher.log.info.model_dump()}
    base["learner"] = learner.model_dump(exclude=_NOT_TAKEN)
    base["teachers"] = {"runs": list(runs), "only": True}
    if teacher.algo == "a2c":  # the same policy, with more than one pass over what it has played
        base["algo"] = "ppo"
        del base["learner"]["ratio_clip"]
    if hasattr(learner, "critic_width"):  # which attention's heads divide
        base["learner"]["critic_hidden"] = getattr(learner, "critic_width", None)
    if "hidden" not in settings.get("learner", {}) and learner.has_stock_layers:
        base["learner"]["hidden"] = _student_width(path, stored)
    return _start(validate(Config, overridden(base, settings)), teacher, path, "student")


def _stored_config(run: str) -> tuple[Config, Path]:
    with RunFolder.open(run) as folder:
        return validate(Config, folder.config), folder.absolute


def _start(config: Config, source: Config, path: Path, suffix: str) -> Result:
    if config.out and Path(config.out).resolve() == path.resolve():
        raise InputError(f"out: {config.out} is the run to start from; give a new folder")
    with UserParts(unpickled(path, named_parts(source))).in_use():
        return start(config, f"{path.resolve().name}-{suffix}")


def _student_width(run: Path, stored: StoredPolicies) -> int:
    """Where even the narrowest is too large, as behind convolutions, a quarter of the teacher's."""
    spec = Spec.from_json(stored["spec"])
    settings = restored(stored["members"][stored["leader"]]["settings"])

    def weights(width: int) -> int:
        policy = learner_type(settings).make_policy(spec, settings.model_copy(update={"hidden": width}))
        return sum(x.numel() for x in policy.parameters())

    with policy_parts(run, stored, trusted=True).in_use():
        most = STUDENT_SHARE * weights(settings.hidden)
        fitting = bisect_right(range(1, settings.hidden), most, key=weights)
    return fitting or max(1, settings.hidden // 4)
