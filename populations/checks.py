"""Refuses a population whose members, method and learner do not go together. Does not import torch."""

from ..marl.settings import LearnerSettings, Mark, ReplaySettings
from ..marl.settings.learner import OffPolicySettings
from .members import N_STEP, Variety, has_own_windows
from .settings import PopulationSettings, TeacherSettings, TransferSettings


def check_population(
    settings: PopulationSettings,
    learner: LearnerSettings,
    replay: ReplaySettings,
    teachers: TeacherSettings,
    seed: int,
) -> None:
    """Raises ValueError."""
    members = settings.learners(learner, seed)
    variety = settings.variety(learner, replay.n_step, seed)
    plan = settings.transfer
    if len(members) > 1:
        learner.check_population(plan.parts, plan.loss)
    if plan.method == "extra_updates":
        _check_extra_updates(learner)
    _check_perturbed(settings, members)
    _check_shapes(settings, members)
    if N_STEP in variety.varied and not has_own_windows(learner):
        raise ValueError(
            "population: rollouts and sequences are cut alike for all members, so these cannot differ in "
            "n_step; leave it out"
        )
    pull = _pull(plan, teachers, len(members))
    if pull and learner.lstm:
        raise ValueError(f"{pull} is not available with learner.lstm; leave one of the two out")
    if variety.fastest:
        _check_pace(variety, learner, replay, pull)


def _pull(plan: TransferSettings, teachers: TeacherSettings, size: int) -> str | None:
    """The setting by which others have a part in a member's updates."""
    if teachers.runs:
        return "teachers.runs: a finished run as teacher"
    if size > 1 and plan.method == "mutual":
        return "population.transfer.method: mutual"
    return "population.transfer.pull: a lasting pull" if size > 1 and plan.pull else None


def _check_extra_updates(learner: LearnerSettings) -> None:
    key = "population.transfer.method: extra_updates"
    if not isinstance(learner, OffPolicySettings):
        raise ValueError(
            f"{key} learns from the replay, which an on-policy learner cannot; give more learner.epochs"
        )
    instead = "give a larger learner.updates_per_step in its place"
    if learner.bonus:
        raise ValueError(
            f"{key} learns from the stored rewards alone, and would undo learner.bonus; {instead}"
        )
    if learner.takes_sequences:
        need = "learner.lstm" if learner.lstm else "learner.td_lambda"
        raise ValueError(f"{key} learns from single steps, and {need} needs sequences; {instead}")


def _check_perturbed(settings: PopulationSettings, members: list[LearnerSettings]) -> None:
    first = members[0]
    for key in settings.transfer.perturb:
        if key == N_STEP:
            continue
        if key not in type(first).model_fields:
            raise ValueError(f"population.transfer.perturb: this algo has no {key}; leave it out")
        if key in first.marked(Mark.SHAPE):
            raise ValueError(f"population.transfer.perturb: each member keeps its {key}; leave it out")
        plain = all(type(getattr(member, key)) in (int, float) for member in members)
        if key not in settings.search and (key in first.marked(Mark.PACE) or not plain):
            raise ValueError(
                f"population.transfer.perturb: {key} needs a range; give population.search.{key}"
            )


def _check_shapes(settings: PopulationSettings, members: list[LearnerSettings]) -> None:
    plan = settings.transfer
    first = members[0]
    for index, member in enumerate(members[1:], 1):
        unlike = [key for key, value in first.structure.items() if member.structure[key] != value]
        if plan.method == "copy" and unlike:
            key = unlike[0]
            raise ValueError(
                f"population.transfer.method: copy needs members of equal shape, but {key} is "
                f"{first.structure[key]} in member 0 and {member.structure[key]} in member {index}; "
                "use distill"
            )
        distils = plan.method == "distill" or (plan.method == "copy_or_distill" and unlike)
        if distils and (reason := first.why_not_distilled()):
            raise ValueError(f"population.transfer.method: {reason}; give copy, and members of one shape")
        if plan.parts == "critics" and member.objective != first.objective:
            raise ValueError(
                f"population.transfer.parts: the Q values of members 0 and {index} mean different "
                "things, as their gamma or entropy target differs; give both or policy"
            )


def _check_pace(variety: Variety, learner: LearnerSettings, replay: ReplaySettings, pull: str | None) -> None:
    keys = " or ".join(sorted(variety.varied.intersection(learner.marked(Mark.PACE))))
    if "batch_size" in variety.varied and not has_own_windows(learner):
        raise ValueError(
            "population: rollouts and sequences are cut alike for all members, so these cannot differ in "
            "batch_size; leave it out"
        )
    if pull or replay.prioritized:
        need = pull or "replay.prioritized: prioritised replay"
        raise ValueError(f"{need} needs all members in every update, so they cannot differ in {keys}")
