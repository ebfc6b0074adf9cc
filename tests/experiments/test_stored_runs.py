"""The runs that earlier releases stored still open, act as they did, and go on learning as before."""

import json

import pytest
from stored_runs import DATA, RUNS, behaviour

from covey.experiments.storage.files import FORMAT_VERSION


def test_every_kind_of_run_is_kept_in_the_current_format():
    assert {folder.name for folder in (DATA / f"format-{FORMAT_VERSION}").iterdir()} == set(RUNS)


@pytest.mark.parametrize("name", sorted(str(path.relative_to(DATA)) for path in DATA.glob("format-*/*")))
def test_a_stored_run_loads_acts_and_resumes(name):
    found, recorded = behaviour(DATA / name), json.loads((DATA / name / "behaviour.json").read_text())
    assert found["actions"] == pytest.approx(recorded["actions"], rel=1e-4, abs=1e-4)
    losses = {key: found["losses"][key] for key in recorded["losses"]}
    assert losses == pytest.approx(recorded["losses"], rel=0.01, abs=1e-4)
