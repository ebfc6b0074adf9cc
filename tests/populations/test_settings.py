"""What the `population` section accepts, and that the manual lists it truly."""

import re
from pathlib import Path

import pytest
import yaml
from teams import stated

from covey.experiments.config.resolving import resolve
from covey.experiments.config.schema import make_config
from covey.marl.settings import FAMILIES, ReplaySettings
from covey.populations.checks import check_population
from covey.populations.members import Member
from covey.populations.settings import PopulationSettings, TeacherSettings

MANUAL = (Path(__file__).parents[2] / "docs" / "populations.md").read_text("utf-8")


def test_the_manual_lists_every_key_with_its_default():
    defaults = {}
    new = resolve(make_config(None, {"env": "Pendulum-v1"})).population.model_dump() | {"size": None}
    for key, value in new.items():
        defaults |= (
            {f"{key}.{k}": v for k, v in value.items()} if value and isinstance(value, dict) else {key: value}
        )
    listed = re.findall(r"^\| `population\.([\w.]+)` \| `(.*?)` \|", MANUAL, re.MULTILINE)
    assert {key: yaml.safe_load(value) for key, value in listed} == defaults
    common = {key for family in FAMILIES.values() for key in family.model_fields} - set(Member.model_fields)
    assert set(re.findall(r"`(\w+)`", MANUAL.partition("| Common to all |")[2].partition("\n")[0])) == common


def test_a_members_width_and_learning_rate_reach_its_critics_in_proportion():
    member = Member(hidden=16, lr=0.1).over(stated(hidden=8, critic_hidden=12, lr=0.01, critic_lr=0.03))
    assert (member.critic_width, member.critic_lr) == (24, pytest.approx(0.3))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"members": [{}, {"hidden": 4}], "transfer": {"method": "copy"}}, "equal shape, but hidden is 8"),
        ({"members": [{}, {"gamma": 0.5}], "transfer": {"parts": "critics"}}, "mean different things"),
        ({"size": 3, "members": [{}, {}]}, "population.size: 3"),
        ({"members": []}, "at least one member"),
        ({"selection": {"rule": "softmx"}}, "did you mean softmax"),
        ({"selection": {"temperature": "linear:10,1,0"}}, "temperature: .* above 0"),
        ({"selection": {"temperature": "linear:10,1"}}, "not a schedule"),
        ({"selection": {"temperature": "nan"}}, "not a schedule"),
        ({"selection": {"epsilon": 1.5}}, "epsilon: .* from 0 to 1"),
        ({"transfer": {"method": "distil"}}, "did you mean distill"),
        ({"transfer": {"batches": 0}}, "greater than or equal to 1"),
        ({"transfer": {"method": "mutual", "perturb": ["lr"]}}, "does not perturb"),
        ({"transfer": {"parts": "critics", "loss": "rlbc"}}, "trains the policy"),
        ({"transfer": {"teacher": "ensemble", "method": "copy"}}, "can only be distilled"),
        ({"transfer": {"pull": 1, "method": "none"}}, "no teacher to pull towards"),
        ({"transfer": {"parts": "policy", "method": "copy"}}, "always covers both"),
    ],
)
def test_settings_that_make_no_sense_are_refused_with_the_reason(section, message):
    with pytest.raises(ValueError, match=message):
        check_population(PopulationSettings(**section), stated(), ReplaySettings(), TeacherSettings(), 0)
