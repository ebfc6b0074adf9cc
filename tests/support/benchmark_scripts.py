"""The scripts under `benchmarks/`, which is no package."""

import importlib.util
from pathlib import Path


def load_benchmark(name):
    """A new module each time, so a test may change its globals."""
    spec = importlib.util.spec_from_file_location(
        name, Path(__file__).parents[2] / "benchmarks" / f"{name}.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
