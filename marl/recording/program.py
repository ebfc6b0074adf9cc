"""What a tape repeats: runs of kernels, each run in one call, and between them any steps that need Python."""

from array import array
from collections.abc import Callable

from ..kernels.calling import Launch, scratch_address, start_of
from ..kernels.sequence import entry_point, play


class _Kernels:
    def __init__(self) -> None:
        self.code = array("q")
        self.scratch = 0

    def add(self, launch: Launch) -> None:
        self.code.extend((entry_point(launch.kernel), launch.tasks, len(launch.arguments)))
        self.code.extend(launch.arguments)
        self.scratch = max(self.scratch, launch.scratch)

    def __call__(self) -> None:
        play(start_of(self.code), len(self.code), scratch_address(self.scratch))


class Program:
    def __init__(self) -> None:
        self.steps: list[Callable[[], object]] = []

    def add(self, step: Callable[[], object]) -> None:
        if not (isinstance(step, Launch) and step.parts < 2):
            self.steps.append(step)
            return
        kernels = self.steps[-1] if self.steps else None
        if not isinstance(kernels, _Kernels):
            self.steps.append(kernels := _Kernels())
        kernels.add(step)

    def run(self) -> None:
        for step in self.steps:
            step()
