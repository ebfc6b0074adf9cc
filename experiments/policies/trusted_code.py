"""The user's code in a stored policy: kept with the run, and run only by a caller who trusts it."""

import inspect
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from ...envs.errors import InputError
from ...envs.paths import user_path
from ...marl.user_parts import UserParts, is_own
from ..config.own_parts import PARAMETERS, imported
from ..storage.files import make_folder, write_atomically, writing
from ..storage.sources import INDEX, SOURCE, named_code
from .stored import StoredPolicies

# A policy needs no other part of the user's.
POLICY_KEYS = ("network", "encoder")


def pickled(objects: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, bytes]:
    """The files that keep parts which have no importable name: each one's pickle, and its text if any."""
    files = {}
    for key in (key for key, name in names.items() if name.startswith("<")):
        code = objects[key]
        try:
            files[f"{key}.pickle"] = cloudpickle.dumps(code)
        except Exception as error:
            raise InputError(
                f"{key}: cannot be stored with the run ({error}); put it in a file, and give file.py:name"
            ) from None
        with suppress(OSError, TypeError):  # such as one typed at a prompt
            files[f"{key}.txt"] = inspect.getsource(
                code if hasattr(code, "__name__") else type(code)
            ).encode()
    return files


def keep_pickles(run: Path, files: Mapping[str, bytes]) -> None:
    with writing(run / SOURCE):
        for name, content in files.items():
            make_folder(run / SOURCE)
            write_atomically(run / SOURCE / name, content)


def unpickled(run: Path, names: Mapping[str, str]) -> dict[str, Any]:
    """Those of the parts `names`, by key, that were given as Python objects. This runs their code."""
    objects = {}
    for key in PARAMETERS:
        if names.get(key, "").startswith("<"):
            path = run / SOURCE / f"{key}.pickle"
            try:
                objects[key] = cloudpickle.loads(path.read_bytes())
            except Exception as error:
                raise InputError(
                    f"{key}: {names[key]} cannot be read from {path} ({error}); it needs the version of "
                    "Python and the packages that the run was trained with"
                ) from None
    return objects


def policy_parts(run: str | Path, stored: StoredPolicies, *, trusted: bool, flag: str = "") -> UserParts:
    """What these policies need. `flag` is how the caller would say that it trusts them."""
    folder = user_path(run)
    settings = stored["members"][0]["settings"]
    names = {f"learner.{key}": settings[key] for key in POLICY_KEYS if is_own(settings.get(key))}
    if names and not trusted:
        listed = " and ".join(f"{key}={name}" for key, name in names.items())
        raise InputError(
            f"{run}: its policy contains Python code, {listed}, and none of it has been run. Read it in "
            f"{folder / SOURCE}; if you trust it, give {flag}"
        )
    objects = unpickled(folder, names)
    return UserParts(
        {key: imported(key, as_trained(folder, key, name), objects) for key, name in names.items()}
    )


def as_trained(run: Path, key: str, name: str) -> str:
    """The name of the run's own copy of the code, if the original has changed or is not here."""
    index = run / SOURCE / INDEX
    kept = json.loads(index.read_bytes()).get(key) if index.is_file() else None
    if not kept:
        return name
    name = kept["given"]
    if named_code({"env": name})["env"]["version"] == kept["version"]:
        return name
    source, _, attribute = name.rpartition(":")
    copy = run / SOURCE / kept["version"] / (Path(source).name if source.endswith(".py") else f"{source}.py")
    if copy.is_file():
        return f"{copy}:{attribute}"
    logging.getLogger("covey").warning(
        f"{key}: {name} is not as it was when the run was trained; that version is in {copy.parent}"
    )
    return name
