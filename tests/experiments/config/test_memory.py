import pytest

from covey.envs.errors import InputError
from covey.envs.spaces.spec import Spec
from covey.experiments.config import memory
from covey.experiments.config.defaults import completed
from covey.experiments.config.schema import make_config
from covey.marl.footprint import footprint
from covey.marl.settings import ALGORITHMS
from covey.populations.population import Population


def team(agents, box=False):
    return Spec.plain([30] * agents, [0 if box else 5] * agents, [2 * box] * agents)


def settled(algo, spec, **settings):
    return completed(make_config(None, {"env": "any", "algo": algo, **settings}), spec, compiled=False)


@pytest.mark.parametrize(("agents", "shared"), [(12, False), (12, True), (40, True)])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_weights_counted_are_those_of_the_real_networks(algo, agents, shared):
    spec = team(agents, box=algo in ("ddpg", "td3"))
    settings = settled(algo, spec, learner={"share_weights": shared}).learner
    learner, _ = Population(spec, [settings], 0).place(0)
    real = sum(weight.numel() for weight in learner.parameters() if weight.requires_grad)
    assert footprint(settings, spec).weights == pytest.approx(real, rel=0.15)


def test_a_concat_critic_of_500_agents_is_refused_where_an_attention_critic_fits(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 4 << 30)
    spec = team(500)
    fits, too_large = (
        settled(
            "maac",
            spec,
            replay={"capacity": 1000},
            learner={"critic": critic, "batch_size": 256, "neighbours": None},
        )
        for critic in ("attention", "concat")
    )
    memory.check_memory(fits, spec, [fits.learner])
    with pytest.raises(InputError, match=r"give a smaller learner\.batch_size, or learner\.critic=uniform"):
        memory.check_memory(too_large, spec, [too_large.learner])
