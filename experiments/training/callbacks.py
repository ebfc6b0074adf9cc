"""A user's `callbacks`: objects that hear what happens in a run, and can stop it."""

import inspect
import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, TypedDict

from ...envs.errors import InputError, RunError, did_you_mean
from ...envs.user_code import import_object
from ...populations.controller import Controller
from ..config.schema import Config
from ..policies.game_policy import trained_policy
from ..policies.stored import StoredPolicies
from ..policies.trained import TrainedPolicy
from ..storage.encoding import join_state, pack_arrays, split_state

# Each method that a callback may have, with its parameters.
HOOKS = {
    "on_start": ("run",),
    "on_episode": ("run", "episode"),
    "on_log": ("run", "row"),
    "on_evaluation": ("run", "row"),
    "on_transfer": ("run", "event"),
    "on_end": ("run", "result"),
}


class Run:
    """What a callback is handed of the run in progress.

    Attributes:
        dir: The run's folder, in which a callback may keep files of its own.
        config: A copy of every setting, nested as in `config.yaml`.
    """

    def __init__(
        self,
        folder: Path,
        config: Config,
        controller: Controller,
        stop: Callable[[], None],
        stored: Callable[[int, int], StoredPolicies],
    ) -> None:
        self.dir = folder
        self.config = config.model_dump()
        self._controller = controller
        self._stop = stop
        self._stored = stored

    @property
    def step(self) -> int:
        """Environment steps of training so far."""
        return self._controller.step

    def stop(self) -> None:
        """Ends the run before its next step, with a last evaluation and a result."""
        self._stop()

    def policy(self, member: int = 0) -> TrainedPolicy:
        """A copy of a member's policy as it is now, like one from `load`.

        Args:
            member: Which member of a population. A row of an evaluation names the leader in `eval/member`.
        """
        return trained_policy(self._stored(0, self.step), member, self.dir, trusted=True)


class SavedCallback(TypedDict):
    kind: str
    state: Any


class Callbacks:
    """Calls them in their order. Whatever goes wrong in one is reported under its name."""

    def __init__(self, callbacks: Sequence[object] = ()) -> None:
        self.callbacks = callbacks
        self.stopped_by: str | None = None
        self._calling = ""

    def hears(self, hook: str) -> bool:
        return any(hasattr(callback, hook) for callback in self.callbacks)

    def call(self, hook: str, run: Run, *arguments: Any) -> None:
        for callback in self.callbacks:
            if hasattr(callback, hook):
                self._call(callback, hook, run, *deepcopy(arguments))

    def stop(self) -> None:
        self.stopped_by = self.stopped_by or self._calling

    def state_dict(self) -> dict[str, Any]:
        saved: list[SavedCallback] = [
            {"kind": _kind(callback), "state": self._saved_state(callback)}
            for callback in self.callbacks
            if hasattr(callback, "state_dict")
        ]
        return {"stopped_by": self.stopped_by, "callbacks": saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Each takes the next saved state of its class. One that has been added since starts afresh."""
        self.stopped_by = state["stopped_by"]
        left: list[SavedCallback] = list(state["callbacks"])
        for callback in self.callbacks:
            kinds = [saved["kind"] for saved in left]
            if hasattr(callback, "state_dict") and _kind(callback) in kinds:
                self._call(callback, "load_state_dict", left.pop(kinds.index(_kind(callback)))["state"])

    def _call(self, callback: object, method: str, *arguments: Any) -> Any:
        self._calling = _kind(callback)
        try:
            return getattr(callback, method)(*arguments)
        except Exception as error:
            raise RunError(
                f"callbacks: {self._calling}.{method} raised {type(error).__name__}: {error}\n\n"
                + traceback.format_exc().rstrip()
            ) from None

    def _saved_state(self, callback: object) -> Any:
        state = self._call(callback, "state_dict")
        try:
            tree, arrays = split_state(state)
            pack_arrays(arrays)
        except Exception as error:  # safetensors has an exception of its own
            raise RunError(
                f"callbacks: {_kind(callback)}.state_dict: {error}; return dicts with text keys, lists, "
                "numbers, text and numeric numpy arrays"
            ) from None
        return join_state(tree, deepcopy(arrays))


def make_callbacks(names: Sequence[str], given: Sequence[object] = ()) -> Callbacks:
    """`names` are the config's. `given` is the list that they were made from, if that came from Python."""
    pairs = zip(names, given or names, strict=True)
    callbacks = Callbacks([_checked(name, _made(name, item)) for name, item in pairs])
    try:
        callbacks.state_dict()
    except RunError as error:
        raise InputError(str(error)) from None
    return callbacks


def _made(name: str, item: object) -> object:
    if isinstance(item, str) and item.startswith("<"):
        raise InputError(
            f"callbacks: the run had {name}, which cannot be imported by name; give it again, as "
            "resume(run, callbacks=[...]) or callbacks=[file.py:Class], or go on without by callbacks=[]"
        )
    if isinstance(item, str) and ":" not in item:
        raise InputError(f"callbacks: {name!r} names no code; give file.py:Class or package.module:Class")
    try:
        if isinstance(item, str):  # a copy, or an instance would carry one run's state into the next
            item = deepcopy(import_object(name))
        return item() if isinstance(item, type) else item
    except InputError as error:
        raise InputError(f"callbacks: {error}") from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"callbacks: {name} could not be made: {type(error).__name__}: {error} "
            f"({frame.filename}, line {frame.lineno}); name a class that needs no arguments, or an instance"
        ) from None


def _checked(name: str, callback: object) -> object:
    hooks = [method for method in dir(callback) if method.startswith("on_")]
    if not hooks:
        raise InputError(
            f"callbacks: {name} would hear nothing; give an object with any of {', '.join(HOOKS)}"
        )
    for hook in hooks:
        if hook not in HOOKS:
            hint = did_you_mean(hook, HOOKS) or f"; there are {', '.join(HOOKS)}"
            raise InputError(f"callbacks: {name} has {hook}, which is never called{hint}")
        try:
            inspect.signature(getattr(callback, hook)).bind(*HOOKS[hook])
        except TypeError as error:
            raise InputError(
                f"callbacks: {hook} of {name} does not fit ({error}); "
                f"give a method {hook}(self, {', '.join(HOOKS[hook])})"
            ) from None
    if hasattr(callback, "state_dict") and not hasattr(callback, "load_state_dict"):
        raise InputError(f"callbacks: {name} has state_dict, so give it load_state_dict(self, state) too")
    return callback


def _kind(callback: object) -> str:
    return type(callback).__name__
