"""Settings as people type them: YAML files and `key=value` words, to plain dicts and back."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import yaml
from charset_normalizer import from_bytes
from yaml import Node

from ...envs.errors import InputError, did_you_mean
from .document import MAX_DEPTH, TEXT, Document
from .formats import FORMAT_VERSION, run_format
from .words import in_arguments

Settings = dict[str, Any]  # nested, as in a file, and not yet checked

MAX_BYTES = 256 * 1024  # of one file
# Settings are too short, and too full of punctuation, to be judged as prose or among all encodings.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "latin_1", "gb18030", "cp932"]
_OF_NAMES = {"grid", "roles", "opponents"}


def read_settings(path: str | Path, version: int = FORMAT_VERSION) -> Settings:
    """The settings in a YAML file. Dotted keys are left as they are: see `expand`.

    They are read by the rules of format `version`, and a run's `config.yaml` by those of its own.
    """
    settings = _open(Path(path), run_format(Path(path)) or version).read(())
    if settings is None:
        raise InputError(f"{path}: holds no settings; write one `key: value` on each line")
    if not isinstance(settings, dict):
        found = "a list" if isinstance(settings, list) else repr(str(settings)[:60])
        raise InputError(
            f"{path}: holds {found}, not settings; write one `key: value` on each line, "
            "with a space after the colon"
        )
    try:
        expand(settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return settings


def parse_overrides(words: list[str], version: int = FORMAT_VERSION) -> Settings:
    """Nested settings from words such as `learner.lr=3e-4` and `population.members=[{hidden: 64}]`."""
    settings: Settings = {}
    for word in words:
        key, equals, text = (part.strip() for part in word.partition("="))
        if not equals or not key or key.startswith("-"):
            raise InputError(
                f"{word}: not a setting; write key=value, such as learner.lr=3e-4, "
                "and put the whole in quotes if it has spaces"
            )
        if not text:
            raise InputError(f"{key}: has no value; write {key}=VALUE, with no space after the =")
        if key in settings:
            raise InputError(f"{key}: given twice, as {settings[key]} and as {text}; keep one")
        document = Document(text, None, version)
        keys = tuple(key.split("."))
        # Anything else is one word, even with YAML's punctuation in it: `out=C:\runs #2`.
        settings[key] = document.read(keys) if text[0] in "[{'\"" else document.word(text, keys, None)
    return expand(settings)


def expand(settings: Settings) -> Settings:
    """Dotted keys as nested ones. Keys inside `env_args` and `_OF_NAMES` are names and stay whole."""
    return _expand(settings, ())


def merge(base: Settings, over: Settings) -> Settings:
    """`over` laid on `base`: mappings key by key, anything else replaced. Shares no dict or list."""
    merged = _copy(base)
    for key, value in over.items():
        both_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_nested else _copy(value)
    return merged


def flatten(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def write_settings(settings: Settings) -> str:
    """YAML that `read_settings` reads back equal, with paths as text and most tuples as lists."""
    return yaml.dump(_plain(settings, ()), Dumper=_Dumper, sort_keys=False, width=MAX_BYTES)


def _open(path: Path, version: int) -> Document:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a YAML file, such as {path / 'config.yaml'}")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = did_you_mean(str(path), map(str, path.parent.glob("*.y*ml")))
        raise InputError(f"{path}: no such file{hint or '; check the path'}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 1024} KiB; name a settings file")
    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False).best()
    if match is None or re.search(r"[\x00-\x08\x0e-\x1f]", str(match)):
        raise InputError(f"{path}: is a binary file; name a YAML text file")
    text = re.sub(r"\r\n?", "\n", str(match)).replace("\N{NO-BREAK SPACE}", " ")
    return Document(text, str(path), version, match.encoding)


def _expand(value: Any, keys: tuple[str, ...]) -> Any:
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{keys[0]}: nested deeper than the limit of {MAX_DEPTH} levels; flatten it")
    if in_arguments(keys) or _OF_NAMES & set(keys):
        return _copy(value)
    if isinstance(value, list):
        return [_expand(item, keys) for item in value]
    if not isinstance(value, dict):
        return value
    nested: Settings = {}
    for key, item in value.items():
        parts = [str(key)] if keys[-1:] == ("variants",) else str(key).split(".")
        if "" in parts:
            raise InputError(f"{'.'.join((*keys, *parts))!r}: a key has an empty part; check its dots")
        for index, part in enumerate(parts[:-1]):
            if part in _OF_NAMES:
                parts = [*parts[: index + 1], ".".join(parts[index + 1 :])]
                break
        item = _expand(item, (*keys, *parts))
        for part in reversed(parts):
            item = {part: item}
        _add(nested, item, keys)
    return nested


def _add(settings: Settings, more: Settings, keys: tuple[str, ...]) -> None:
    for key, value in more.items():
        if key not in settings or (settings[key] is None and isinstance(value, dict)):
            settings[key] = value
        elif isinstance(settings[key], dict) and (value is None or isinstance(value, dict)):
            _add(settings[key], value or {}, (*keys, str(key)))
        else:
            name = ".".join((*keys, str(key)))
            raise InputError(f"{name}: given twice, as {settings[key]} and as {value}; keep one")


def _copy(value: Any) -> Any:
    """Not `deepcopy`: from Python, a value may be a live object such as an environment factory."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _plain(value: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {_plain(key, keys): _plain(item, (*keys, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item, keys) for item in value]
        return tuple(items) if isinstance(value, tuple) and in_arguments(keys) else items
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), keys)
    raise InputError(
        f"{'.'.join(keys)}: a {type(value).__name__} cannot be stored with the run; "
        "give numbers, text, lists and mappings, or build it inside an environment factory"
    )


class _Dumper(yaml.SafeDumper):
    """Writes a bare word only where it is read back as the same value."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Node:
        bare = all(_reads_as(text, text, key) for key in ("env", "env_args"))
        return self.represent_scalar(TEXT, text, style=None if bare else "'")

    def items(self, items: tuple[Any, ...]) -> Node:
        word = repr(items)
        if re.fullmatch(r"[\w()\[\],.'+/ -]*", word, re.ASCII) and _reads_as(word, items, "env_args"):
            return self.represent_scalar(TEXT, word)
        return self.represent_list(list(items))


def _reads_as(word: str, value: object, key: str) -> bool:
    try:
        return repr(Document(word, None).word(word, (key,), None)) == repr(value)
    except InputError:
        return False


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(tuple, _Dumper.items)
