"""What a bare word means: a number, a switch, null or text.

PyYAML is not asked, because its YAML 1.1 rules read `3e-4` as text, `off` as false, `010` as 8 and `1:30`
as 90.
"""

import math
import re

Scalar = bool | int | float | str | None

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOT_FINITE = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_PYTHON_WORDS = {"None": None, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}
# These keys name something, so `out=1e-3` and `out=none` are folders, as a shell loop makes them.
_NAMING_KEYS = ("out", "init_from", "fork_from", "role")
# A return may have decimals, and may as well be in the thousands.
_RETURN_KEYS = {"stop_at_return", "target"}

_DIGITS = r"[0-9]+(_[0-9]+)*"
_NUMBER = re.compile(rf"[-+]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})(e[-+]?[0-9]+)?")
# `007` and `2026_01_05` may well be names, so they stay text until a number is known to be wanted.
_NAME_LIKE = re.compile(r"0[0-9_]+|(?![0-9]{1,3}(_[0-9]{3})+$)[0-9]+_[0-9_]+")
COMMA_NUMBER = re.compile(r"[-+]?[0-9][0-9._]*(,[0-9][0-9._]*)+([eE][-+]?[0-9]+)?")
# `100.000` is a hundred in Britain, and a hundred thousand in Germany.
DOTTED_THOUSANDS = re.compile(r"[-+−]?[1-9][0-9]{0,2}\.000")
# `100 000`, `100'000` and `1.000.000` are the same number everywhere.
_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}(([ '’\u2009\u202f][0-9]{3}){1,5}|(\.[0-9]{3}){2,5})")
_SPACED_NUMBERS = re.compile(r"[-+]?[0-9][0-9.]*(, *[-+]?[0-9][0-9.]*)+")
# As word processors and chat programs set them.
CURLY_QUOTED = re.compile(r"[“”„«]([^“”„«»\n]*)[“”»]|[‘’‚]((?:[^‘’\n]|’(?=\w))*)[‘’]")
_DASHED = re.compile(r"[–—‐‑][0-9.].*")


def in_arguments(keys: tuple[str, ...]) -> bool:
    """Whether `keys` lead into values that go to the environment as they are."""
    return "env_args" in keys or "reset_options" in keys


def meaning(text: str, keys: tuple[str, ...]) -> Scalar:
    """The value of a bare word under `keys`. Raises ValueError, with the ways out, if it has two.

    The key's type later settles what is left as text. In `env_args` there is none, so all is settled here.
    """
    if quoted := CURLY_QUOTED.fullmatch(text):
        return quoted[1] or quoted[2] or ""
    if text.startswith(tuple("“„‘")):
        raise ValueError(f"{text:.60} opens a curly quote and does not end with one; use straight quotes")
    if in_arguments(keys):
        return _argument(text)
    if keys and keys[-1] in _NAMING_KEYS and "roles" not in keys:
        return None if text == "None" or text.lower() in ("null", "~", "") else text
    if DOTTED_THOUSANDS.fullmatch(text):
        if _RETURN_KEYS.intersection(keys):
            raise ValueError(two_readings(text))
        return text
    return plain_meaning(_with_minus(text), in_env_args=False)


def plain_meaning(text: str, in_env_args: bool) -> Scalar:
    """The rules of format 1, by which its runs and studies are still read."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if in_env_args and as_switch(text) is not None:
        return as_switch(text)
    number = as_number(text)
    return text if number is None or (not in_env_args and _NAME_LIKE.fullmatch(text)) else number


def _argument(text: str) -> Scalar:
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    if DOTTED_THOUSANDS.fullmatch(text):
        raise ValueError(two_readings(text))
    if text.endswith("000") and (number := as_grouped(text)):
        raise ValueError(f"{text} may be a number or text; write {number:_}, or put it in quotes")
    if _SPACED_NUMBERS.fullmatch(text):
        raise ValueError(f"{text:.60} may be a list or text; put it in square brackets, or in quotes")
    return plain_meaning(_with_minus(text), in_env_args=True)


def _with_minus(text: str) -> str:
    """A dash before a number is its sign."""
    return f"-{text[1:]}" if _DASHED.fullmatch(text) and as_number(text[1:]) is not None else text


def two_readings(text: str) -> str:
    """The refusal of a match of `DOTTED_THOUSANDS`."""
    return f"{text} may have a decimal point or a thousands separator; write {text[:-4]} or {text[:-4]}_000"


def as_number(text: str) -> int | float | None:
    """The number that `text` spells, or None. A whole number with an exponent, like `1e6`, is an int."""
    text = text.lower().replace("−", "-")
    if text in _NOT_FINITE:
        return float(_NOT_FINITE[text])
    if len(text) > 400 or not _NUMBER.fullmatch(text):
        return None
    if "." not in text and "e" not in text:
        return int(text)
    number = float(text)
    return int(number) if "e" in text and number.is_integer() and abs(number) < 2**53 else number


def as_grouped(text: str) -> int | None:
    """The whole number that `text` spells in groups of three digits, or None."""
    return int(re.sub(r"[^-0-9]", "", text.replace("−", "-"))) if _GROUPED.fullmatch(text) else None


def as_switch(text: str) -> bool | None:
    """What true, yes, on, false, no or off means, in any letter case; None for any other text."""
    return _SWITCHES.get(text.lower())


def bracketed(text: str, start: int = 0) -> str:
    """From a `(` at `start` to the `)` that closes it on the same line. Empty if there is no such pair."""
    depth = 0
    if text.startswith("(", start):
        for mark in re.compile(r"[()\n]").finditer(text, start):
            depth += 1 if mark[0] == "(" else -1
            if mark[0] == "\n":
                break
            if depth == 0:
                return text[start : mark.end()]
    return ""


def is_tuple(text: str) -> bool:
    """Whether `text` is written like one of Python's, as `(3, 4)`, `(3,)` and `()` are."""
    return text == "()" or ("," in text and bracketed(text) == text)
