"""`winner.yaml`: the settings of a population's best member, as a config for one learner."""

from pathlib import Path

from ...marl.settings import restored
from ...marl.settings.on_policy import OnPolicySettings
from ..config.reading import write_settings
from ..storage.files import write_atomically, writing
from ..storage.run_folder import WINNER
from .run_state import RunState


def store_winner(state: RunState, folder: Path) -> None:
    """Of the member that the run's result is of, as they were at the best checkpoint."""
    population = state.population
    best = state.evaluator.best
    assert best is not None
    if population.size == 1 or not population.variety.varied:
        return
    member = best["members"][best["leader"]]
    learner = restored(member["settings"])
    config = state.config.model_dump(exclude={"population", "out", "fork_from"})
    config["learner"] = learner.model_dump()
    config["replay"]["n_step"] = member.get("n_step") or state.config.replay.n_step
    if isinstance(learner, OnPolicySettings):  # so that its rollouts stay as large as they were
        config["num_envs"] //= population.size
    if role := state.config.population.score.role:
        config["eval"]["objective"] = f"role/{role}"
    heading = f"# The settings of member {best['leader']} at step {best['step']:,}\n"
    with writing(folder / WINNER):
        write_atomically(folder / WINNER, (heading + write_settings(config)).encode())
