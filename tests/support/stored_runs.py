"""Tiny runs that hold every kind of stored state, and what is recorded of each.

All is observed through covey's public functions and the stored files, so that it means the same in every
release. As a script it writes the runs of the current format that are missing from tests/data, with no trace
of the machine. The runs of a released format are never written again.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file

from covey.experiments import load, resume, train

DATA = Path(__file__).parents[1] / "data"
STEPS, MORE = 60, 20
TINY = {
    **{"steps": STEPS, "num_envs": 2, "workers": 0, "report": False, "log": {"every": MORE}},
    **{"eval": {"every": 1000, "episodes": 1, "final_episodes": 1}, "replay": {"capacity": 100, "start": 20}},
}
ON_POLICY = {"hidden": 4, "batch_size": 8, "rollout": 4, "epochs": 2}
SMALL = {"hidden": 4, "batch_size": 8, "updates_per_step": 0.25}
PAIR = {"env": "rover_tower", "env_args": {"pairs": 1}}
RUNS = {
    "sac-population": {
        "env": "Pendulum-v1",
        "wrappers": {"time_limit": 13, "delay_reward": 3, "observation_noise": 0.01},
        "learner": SMALL,
        "population": {
            "members": [{}, {"hidden": 6}],
            "transfer": {"method": "distill", "every": 40, "epochs": 1, "batches": 2, "batch_size": 16},
        },
    },
    # It has evaluated, copied and changed a member's settings, and its replay has wrapped around.
    "td3-copies": {
        "env": "Pendulum-v1",
        "algo": "td3",
        "wrappers": {"time_limit": 7},
        "learner": SMALL,
        "replay": {"capacity": 50, "start": 20, "prioritized": True},
        "eval": {"every": 24, "episodes": 1, "final_episodes": 1},
        "population": {
            "size": 2,
            "score": {"source": "evaluation"},
            "transfer": {"method": "copy", "every": 34, "perturb": ["lr", "tau", "gamma"]},
        },
    },
    # Its members differ in pace and in n_step, and one has taken another's settings.
    "sac-search": {
        "env": "Pendulum-v1",
        "wrappers": {"time_limit": 7},
        "learner": SMALL,
        "population": {
            "size": 2,
            "search": {"n_step": {"uniform": [1, 3]}, "updates_per_step": {"log": [0.2, 0.5]}},
            "transfer": {"every": 34},
        },
    },
    "r2d2-copies": {
        "env": "CartPole-v1",
        "algo": "r2d2",
        "learner": SMALL | {"sequence": 4},
        "population": {"size": 2, "transfer": {"method": "copy", "every": 34}},
    },
    "maac": {**PAIR, "algo": "maac", "learner": SMALL | {"heads": 2}},
    "rainbow-bonus": {"env": "CartPole-v1", "algo": "rainbow", "learner": SMALL | {"atoms": 5, "bonus": 0.1}},
    "r2d2-iqn": {"env": "CartPole-v1", "algo": "r2d2", "learner": SMALL | {"head": "iqn", "sequence": 4}},
    "qmix-state": {"env": "pictures:Overseen", "algo": "qmix", "learner": SMALL},
    "dqn-frames": {"env": "pictures:dot", "algo": "dqn", "learner": SMALL, "wrappers": {"frame_stack": 2}},
    "ddpg": {"env": "Pendulum-v1", "algo": "ddpg", "learner": SMALL},
    "mappo": {"env": "probes:mixed", "algo": "mappo", "learner": ON_POLICY},
    "mappo-lstm": {
        "env": "covey/simple_speaker_listener-v4",
        "algo": "mappo",
        "learner": ON_POLICY | {"lstm": True, "sequence": 2},
    },
    "masac-lstm": {**PAIR, "algo": "masac", "learner": SMALL | {"lstm": True, "sequence": 4}},
    "vdn-lambda-frames": {
        "env": "covey/simple_speaker_listener-v4",
        "algo": "vdn",
        "learner": SMALL | {"td_lambda": 0.5, "sequence": 4},
        "wrappers": {"frame_stack": 2},
    },
    "sac-branches": {"env": "cases_spaces:many_dials", "learner": SMALL},
    "league-of-two-learners": {
        "env": "covey/simple_adversary-v3",
        "algo": "masac",
        "learner": SMALL,
        "sides": {"adversary": {"algo": "dqn", "learner": SMALL, "replay": {"capacity": 100, "start": 20}}},
        "league": {"size": 2, "every": 14, "mixture": True},
        "eval": {"every": 24, "episodes": 1, "final_episodes": 1},
    },
    "turns-opponent": {
        "env": "games:Turns",
        "algo": "ppo",
        "learner": ON_POLICY,
        "opponents": {"b": "random"},
    },
    "own-parts": {
        **PAIR,
        "algo": "own_parts:Scaled",
        "learner": SMALL
        | {
            "network": "own_modules:batch_norm",
            "encoder": "own_parts:encoder",
            "extra_loss": "own_parts:Predictor",
        },
    },
}
# What the environments show depends on their libraries, and the bytes of a generator have no size of change.
NOT_LEARNED = ("/source/envs/", "/generator")


def latest_folder(run):
    return max((Path(run) / "checkpoints/latest").iterdir())


def manifest(run):
    return json.loads((latest_folder(run) / "state.json").read_text())["manifest"]


def stored_values(run):
    """Every array and scalar of the latest checkpoint, by its path."""
    arrays = load_file(latest_folder(run) / "arrays.safetensors")

    def leaves(value, path):
        if isinstance(value, dict) and "$array" in value:
            yield path, arrays[value["$array"]]
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from leaves(item, f"{path}/{key}")
        else:
            yield path, value

    return dict(leaves(manifest(run)["state"], ""))


def metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def actions(run):
    """Each member's actions on fixed observations, as [member, step, episode, agent, slot]."""
    policies = manifest(run)["state"]["policies"]
    agents, members = policies["spec"]["agents"], len(policies["members"])
    size = max(np.prod(agent["observation_space"]["shape"]) for agent in agents)
    slots = max(np.prod(agent["action_space"].get("shape", 1)) for agent in agents)
    slots = max(slots, *(np.size(agent["action_space"].get("nvec", 0)) for agent in agents))
    seen = np.sin(np.arange(4 * 3 * len(agents) * size, dtype="f4")).reshape(4, 3, len(agents), size)
    taken = np.zeros((members, 4, 3, len(agents), slots))
    for member, episode in np.ndindex(members, 3):
        policy = load(run, "latest", member, trust_code=True)
        for step, rows in enumerate(seen[:, episode]):
            shown = {agent["id"]: _observation(agent, row) for agent, row in zip(agents, rows, strict=True)}
            alone = policies["spec"]["api"] == "single"
            chosen = dict.fromkeys(shown, policy.act(*shown.values())) if alone else policy.act(shown)
            for index, agent in enumerate(agents):
                action = _unscaled(agent["action_space"], chosen[agent["id"]])
                taken[member, step, episode, index, : action.size] = action
    return taken.ravel().tolist()


def _observation(agent, row):
    space = agent["observation_space"]
    row = row[: np.prod(space["shape"])].reshape(space["shape"])
    return (255 * row.clip(0)).astype("uint8") if space["dtype"] == "uint8" else 3 * row


def _unscaled(space, action):
    if space["kind"] != "Box":
        return np.ravel(action)
    return 2 * (action - space["low"]) / np.subtract(space["high"], space["low"]) - 1


def _wave(size, number):
    """Numbers without a pattern, which owe nothing to a library's generator."""
    return np.sin((np.arange(size) + 1.0) ** 2 * (number + 1))


def trained_further(run, copy):
    """The losses of a few more updates in a copy of the run, and how they change each array."""
    result = resume(shutil.copytree(run, copy), steps=STEPS + MORE, quiet=True)
    losses = {key: value for key, value in metrics(copy)[-1].items() if key.startswith("learner/")}
    after = stored_values(copy)
    changes = {
        path: _change(before, after[path])
        for path, before in stored_values(run).items()
        if isinstance(before, np.ndarray)
        and path.startswith("/training/")
        and not any(part in path for part in NOT_LEARNED)
    }
    return losses | {"updates": result.updates}, changes


def _change(before, after):
    """The length of the change, and its projections on three fixed directions, which are about as large."""
    change = np.nan_to_num(after.astype(float).ravel())
    shared = min(before.size, after.size)  # priorities grow with the replay
    change[:shared] -= np.nan_to_num(before.astype(float).ravel())[:shared]
    return [np.linalg.norm(change), *(change @ _wave(change.size, number) for number in range(3))]


def record(run):
    """Writes whichever of the run's expectations are missing."""
    with TemporaryDirectory() as scratch:
        losses, changes = trained_further(run, Path(scratch) / "run")
    expectations = {
        "behaviour.json": {"actions": [round(x, 6) for x in actions(run)], "losses": losses},
        "changes.json": {path: [float(f"{x:.5g}") for x in row] for path, row in changes.items() if row[0]},
    }
    for name, values in expectations.items():
        if not (run / name).exists():
            (run / name).write_text(json.dumps(values) + "\n")


def write_missing():
    for name, settings in RUNS.items():
        with TemporaryDirectory() as scratch, chdir(scratch):
            made = train(**TINY | settings, out=name, quiet=True).dir
            version = manifest(made)["format_version"]
            if (run := DATA / f"format-{version}" / name).exists():
                continue
            shutil.copytree(made, run)
        for older in sorted((run / "checkpoints/latest").iterdir())[:-1]:
            shutil.rmtree(older)
        (run / "meta.json").write_text(json.dumps({"format_version": version, "details": {}}) + "\n")
        record(run)
        (run / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    write_missing()
