"""`source/`: copies of the user's own code that a run names, with their hashes.

source/index.json           each setting that names code, with its `Code` at the latest start or resume
source/<version>/task.py    the files; every version that the run has used stays
"""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, TypedDict

from ...envs.user_code import own_files
from .files import make_folder, write_atomically, writing

SOURCE = "source"
INDEX = "index.json"
_NAME = re.compile(r"(.+\.py|[\w.]+):([^\W\d][\w./-]*)")
NOT_CODE = ("env_args", "reset_options", "roles", "out", "init_from", "fork_from", "teachers", "search")


class Code(TypedDict):
    name: str  # without its file, which may move
    version: str  # a hash of all its files
    files: dict[str, str]  # the SHA-256 of each


def is_code_name(value: Any) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def named_code(settings: dict[str, Any]) -> dict[str, Code]:
    """By dotted key, each `file.py:name` or `package.module:name` in a config, and `env` in any case."""
    found: dict[str, Code] = {}
    for key, name in {"env": settings["env"], **dict(_names(settings, ""))}.items():
        hashes = {file: sha256(content).hexdigest() for file, content in _contents(name).items()}
        version = sha256("".join(sorted(hashes.values())).encode()).hexdigest()[:12]
        found[key] = {"name": name.rpartition(":")[2], "version": version, "files": hashes}
    return found


def keep_sources(run: Path, settings: dict[str, Any]) -> None:
    code = named_code(settings)
    index = {}
    with writing(run / SOURCE):
        for key, name in _names(settings, ""):
            for file, content in _contents(name).items():
                path = run / SOURCE / code[key]["version"] / file
                make_folder(path.parent)
                write_atomically(path, content)
                index[key] = {"given": name, **code[key]}
        if index:
            write_atomically(run / SOURCE / INDEX, (json.dumps(index, indent=2) + "\n").encode())


def _names(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if is_code_name(value):
        yield key, value
    elif isinstance(value, dict):
        for inner, item in value.items():
            if inner not in NOT_CODE:
                yield from _names(item, f"{key}.{inner}" if key else str(inner))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _names(item, f"{key}[{index}]")


def _contents(name: str) -> dict[str, bytes]:
    """By their paths from the folder that imports start from."""
    files = own_files(name.rpartition(":")[0]).values() if is_code_name(name) else ()
    return dict(sorted((file.path.relative_to(file.root).as_posix(), file.content) for file in files))
