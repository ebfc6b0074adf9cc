"""How to build an external environment, and what to tell the user when that fails."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from ..errors import InputError, did_you_mean
from ..user_code import import_function
from ..vector.hosts import UNLIKE_COPIES
from ..vector.wrappers import Wrappers
from .adapters import Adapter, adapt
from .batched import Batch
from .batched_simulator import Simulator
from .copies import Copies
from .frames import shows_atari_screen, wrapped
from .group import ExternalGroup, close_all
from .names import FORMS, Named, find_factory
from .suites import draw_without_a_screen, missing_package, without_sound
from .turns import TurnAdapter, takes_turns

ONE_A_PROCESS = (
    "; the first copy was built, so if it allows only one a process, give as many workers as copies"
)


@dataclass(frozen=True)
class Recipe:
    name: str
    factory: Callable[..., Any]
    env_args: Mapping[str, Any]
    render: bool
    wrappers: Wrappers = field(default_factory=Wrappers)
    state: bool = False

    @classmethod
    def of(cls, env: Any, env_args: Mapping[str, Any], render: bool, other_names: list[str]) -> "Recipe":
        if render:
            draw_without_a_screen()
        if isinstance(env, str):
            with _refusing(env, {}):
                return cls(env, find_factory(env.strip(), other_names), env_args, render)
        if hasattr(env, "step") and not isinstance(env, type):
            raise InputError(
                f"env: {env!s:.80} is one environment, and each copy needs its own; "
                "pass the function that makes it, such as `lambda: MyEnv()`"
            )
        if not callable(env):
            raise InputError(f"env: {env!r:.80} must be a function that makes the environment, or {FORMS}")
        return cls(getattr(env, "__qualname__", f"{env!r:.80}"), env, env_args, render)

    def with_options(self, wrappers: Wrappers, state: bool) -> "Recipe":
        screen = shows_atari_screen(self.factory, self.env_args)
        wrappers = wrappers.completed(screen)
        # The preprocessing skips frames itself, since it needs the last two.
        env_args = {"frameskip": 1, **self.env_args} if screen and wrappers.atari else self.env_args
        return replace(self, env_args=env_args, wrappers=wrappers, state=state)

    @property
    def takes_num_envs(self) -> bool:
        """Whether it may make a batched simulator."""
        factory = import_function(self.factory.name) if isinstance(self.factory, Named) else self.factory
        try:
            return "num_envs" in inspect.signature(factory).parameters and "num_envs" not in self.env_args
        except (TypeError, ValueError):  # a compiled function may have no signature
            return False

    def build(self, copies: range) -> ExternalGroup:
        another = partial(self.build, range(1))
        with _refusing(self.name, self.env_args):
            simulator = self._simulator(len(copies)) if self.takes_num_envs else None
        return (
            Batch(simulator, another) if simulator else Copies(self._adapters(copies), copies.start, another)
        )

    def _simulator(self, copies: int) -> Simulator | None:
        env = _make(self.factory, {**self.env_args, "num_envs": copies}, self.render)
        try:
            if isinstance(env, VectorEnv):
                return Simulator(wrapped(env, self.wrappers), copies, self.wrappers)
        except BaseException:
            close_all([env])
            raise
        close_all([env])
        return None

    def _adapters(self, copies: range) -> list[Adapter]:
        adapters: list[Adapter] = []
        try:
            with _refusing(self.name, self.env_args):
                for _ in copies:
                    env = wrapped(_make(self.factory, self.env_args, self.render), self.wrappers)
                    adapters.append(
                        TurnAdapter(env, self.wrappers)
                        if takes_turns(env)
                        else adapt(env, self.wrappers, self.state)
                    )
                    if any(adapter.env is adapters[-1].env for adapter in adapters[:-1]):
                        raise InputError(
                            "it returned the same object twice; make a new environment in each call"
                        )
                    if adapters[-1].spec != adapters[0].spec:
                        raise InputError(UNLIKE_COPIES)
        except BaseException as error:
            close_all(adapter.env for adapter in adapters)
            if adapters and isinstance(error, InputError) and error.__cause__:
                raise InputError(f"{error}{ONE_A_PROCESS}") from error.__cause__
            raise
        return adapters


def _make(factory: Callable[..., Any], env_args: Mapping[str, Any], render: bool) -> Any:
    if render:
        try:
            return factory(**{**env_args, "render_mode": "rgb_array"})
        except TypeError as error:  # a factory without the argument may set the mode itself
            if "render_mode" not in str(error):
                raise
    return factory(**env_args)


@contextmanager
def _refusing(name: str, env_args: Mapping[str, Any]) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr), without_sound():
            yield
    except InputError as error:
        raise InputError(f"env {name}: {error}") from None
    except Exception as error:
        raise InputError(_explain(error, name, env_args)) from error


def _explain(error: Exception, name: str, env_args: Mapping[str, Any]) -> str:
    if missing := missing_package(error, name):
        return f"env {name}: {missing}"
    unexpected = re.search(r"(\S+)\(\) got an unexpected keyword argument '(\w+)'", str(error))
    if unexpected and unexpected[2] in env_args:
        known = _arguments_of(unexpected[1], error)
        hint = did_you_mean(unexpected[2], known) or (f"; it takes {', '.join(known)}" if known else "")
        return f"env_args.{unexpected[2]}: {name} takes no such argument{hint}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    given = f" with env_args {dict(env_args)}" if env_args else ""
    return (
        f"env {name}: could not be built{given}: {type(error).__name__}: {error} "
        f"({frame.filename}, line {frame.lineno})"
    )


def _arguments_of(function: str, error: BaseException | None) -> list[str]:
    """The arguments of the function that a TypeError names, found among what its callers could see."""
    owner = function.removesuffix(".__init__").rpartition(".")[2]
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            for value in (*frame.f_locals.values(), frame.f_globals.get(owner)):
                if callable(value) and getattr(value, "__name__", None) == owner:
                    parameters = inspect.signature(value).parameters.values()
                    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        error = error.__cause__ or error.__context__
    return []
