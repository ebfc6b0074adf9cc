"""The keys of a run's config, and how a preset, a file and overrides make one. Does not import torch."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from ...envs.errors import InputError, did_you_mean
from ...envs.paths import user_path
from ...marl.settings import ALGORITHMS, LearnerSettings, Mark, ReplaySettings, Section, with_own_keys
from ...marl.settings.learner import Algorithm, OffPolicySettings
from ...marl.settings.soft import SoftSettings
from ...marl.user_parts import is_own
from ...populations.league_settings import LeagueSettings
from ...populations.settings import PopulationSettings, TeacherSettings
from .formats import FORMAT_VERSION, run_format
from .game_settings import Opponents, Sides
from .monitoring_settings import CheckpointSettings, EvalSettings, LogSettings, Names
from .reading import Settings, expand, merge, read_settings
from .validation import validate
from .wrapper_settings import WrapperSettings

PRESETS = Path(__file__).with_name("presets")

# Of processes or threads.
_Count = Annotated[int, Field(ge=0, le=1024)]
_PositiveCount = Annotated[int, Field(ge=1, le=1024)]


class RaySettings(Section):
    """`docs/scaling.md` explains each key."""

    address: Annotated[str | None, Mark.FREE] = None
    timeout: Annotated[float, Mark.FREE] = Field(default=30, gt=0, le=1e6)
    cpus: Annotated[float | None, Mark.FREE] = Field(default=None, ge=0)
    gpus: Annotated[float | None, Mark.FREE] = Field(default=None, ge=0)
    chunk: int | None = Field(default=None, ge=1, le=10_000)
    sync: Annotated[int, Field(ge=1)] | Literal["episode"] = 100
    evaluators: int = Field(default=1, ge=1, le=64)

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        return None if address is None else checked_address("ray.address", address)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("cpus", "gpus"):
            if (value := getattr(self, key)) and (value < 0.01 or (value > 1 and value % 1)):
                raise ValueError(f"ray.{key}: Ray cannot grant {value}; give a whole number, or 0.01 to 1")
        return self


def checked_address(key: str, address: str) -> str:
    if (word := address.strip().lower()) in ("auto", "local"):
        return word
    if not (match := re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):([0-9]+)", word)) or not 0 < int(match[2]) < 65536:
        raise InputError(
            f"{key}: {address!r} is not an address; on a node of the cluster give the head's HOST:PORT, "
            "such as 10.0.0.1:6379, or auto; or give local for a private Ray"
        )
    return word


class Config(Section):
    """`docs/configuration.md` explains each key. A new run's defaults are in `defaults.yaml`."""

    env: Annotated[str, Mark.RESUMABLE]
    env_args: dict[str, Any] = {}
    wrappers: Annotated[WrapperSettings, Mark.INHERITED] = WrapperSettings()
    roles: dict[str, list[Any]] | None = None
    sides: Sides = {}
    opponents: Opponents = {}
    league: Annotated[LeagueSettings | bool | None, Mark.INHERITED] = False
    algo: str = "sac"
    steps: Annotated[int, Mark.RESUMABLE] = Field(default=100_000, ge=1)
    stop_at_return: Annotated[float | None, Mark.RESUMABLE] = None
    seed: int = Field(default=0, ge=0, lt=2**63)
    init_from: Annotated[str | None, Mark.PATH] = None
    fork_from: Annotated[str | None, Mark.PATH] = None
    num_envs: Annotated[int, Mark.INHERITED] = Field(default=1, ge=1)
    workers: Annotated[_Count | Literal["auto"], Mark.RESUMABLE, Mark.FREE] = "auto"
    actors: Annotated[_Count, Mark.RESUMABLE] = 0
    ray: Annotated[RaySettings, Mark.RESUMABLE] = RaySettings()
    env_timeout: Annotated[float, Mark.RESUMABLE, Mark.FREE] = Field(default=60, gt=0)
    threads: Annotated[_PositiveCount | Literal["auto"], Mark.RESUMABLE, Mark.FREE] = "auto"
    device: Annotated[str, Mark.RESUMABLE] = "auto"
    precision: Annotated[Literal["auto", "fp32", "bf16"], Mark.RESUMABLE] = "auto"
    eager: Annotated[bool, Mark.RESUMABLE, Mark.FREE] = False
    out: Annotated[str | None, Mark.PATH] = None
    report: Annotated[bool, Mark.FREE] = True
    learner: Annotated[LearnerSettings, Mark.INHERITED] = SoftSettings()
    replay: Annotated[ReplaySettings, Mark.INHERITED] = ReplaySettings()
    population: Annotated[PopulationSettings, Mark.INHERITED] = PopulationSettings()
    teachers: TeacherSettings = TeacherSettings()
    eval: Annotated[EvalSettings, Mark.INHERITED] = EvalSettings()
    log: LogSettings = LogSettings()
    callbacks: Annotated[Names, Mark.RESUMABLE] = []
    # Stays last: by its absence a report knows that a stored config was cut short.
    checkpoint: Annotated[CheckpointSettings, Mark.RESUMABLE] = CheckpointSettings()

    @classmethod
    def fitted(cls, given: Mapping[str, Any]) -> type["Config"]:
        """For `validate`: the model whose `learner` has the keys of the given algorithm."""
        name = str(given.get("algo", "sac")).strip().lower()
        learner = given.get("learner")
        if is_own(name):  # `resolve` imports the class, and checks its keys
            base = ALGORITHMS.get(str(learner.get("base"))) if isinstance(learner, Mapping) else None
            return _config_with(with_own_keys(base.settings if base else LearnerSettings))
        if name not in ALGORITHMS:
            hint = did_you_mean(name, ALGORITHMS) or f"; give one of {', '.join(ALGORITHMS)}"
            problem = "has no value" if given["algo"] is None else f"{name!r} is not an algorithm"
            raise InputError(f"algo: {problem}{hint}")
        for key in learner if isinstance(learner, Mapping) else ():
            owners = [other for other, algo in ALGORITHMS.items() if key in algo.settings.model_fields]
            if owners and name not in owners:
                raise InputError(
                    f"learner.{key}: algo={name} has no such setting; leave it out, "
                    f"or give an algo that has: {', '.join(owners)}"
                )
        return _config_with(ALGORITHMS[name].settings)

    @field_validator("init_from", "fork_from")
    @classmethod
    def _none_unless_a_run(cls, run: str | None) -> str | None:
        return None if run and run.lower() == "none" and not Path(run).is_dir() else run

    @field_validator("league")
    @classmethod
    def _section_or_false(cls, league: LeagueSettings | bool | None) -> LeagueSettings | bool:
        return LeagueSettings() if league is True else league or False

    @field_validator("algo", "device")
    @classmethod
    def _in_lower_case(cls, name: str) -> str:
        return name.strip() if is_own(name) else name.strip().lower()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device: {self.device!r} is not a device; give auto, cpu, cuda or cuda:N")
        role = self.population.score.role
        if role is not None and self.eval.objective not in ("return", f"role/{role}"):
            raise ValueError(
                f"eval.objective: {self.eval.objective} contradicts population.score.role={role}; keep one"
            )
        if self.base_algo not in ALGORITHMS:
            return self
        if self.actors and not isinstance(self.learner, OffPolicySettings):
            raise ValueError(
                f"actors: algo={self.algo} is on-policy, and cannot learn from actors, whose weights lag "
                "behind its own; give workers=N to step its environments in parallel, or an off-policy algo"
            )
        for key, allowed in self.algorithm.choices.items():
            own = [getattr(member, key, None) for member in self.population.members or ()]
            own += self.population.search[key].ends if key in self.population.search else []
            if refused := [value for value in own if value is not None and value not in allowed]:
                raise ValueError(
                    f"population: algo={self.base_algo} has {key}={' or '.join(map(str, allowed))}, "
                    f"so no member can have {refused[0]}; leave it out"
                )
            value = getattr(self.learner, key)
            if key in self.learner.model_fields_set and value not in allowed and not is_own(value):
                takers = [
                    name
                    for name, algo in ALGORITHMS.items()
                    if isinstance(self.learner, algo.settings) and value in algo.choices.get(key, [value])
                ]
                name = "learner.base" if is_own(self.algo) else "algo"
                hint = f"; for that, give {name}={' or '.join(takers)}" if takers else ""
                raise ValueError(
                    f"learner.{key}: algo={self.base_algo} has {' or '.join(map(str, allowed))}, "
                    f"not {value}{hint}"
                )
        return self

    @property
    def base_algo(self) -> str:
        """`algo`, or what a user's own class builds on, once that is known."""
        return getattr(self.learner, "base", None) or self.algo

    @property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS[self.base_algo]

    @property
    def league_settings(self) -> LeagueSettings | None:
        return self.league if isinstance(self.league, LeagueSettings) else None

    @property
    def sides_apart(self) -> list[str]:
        """Those that have a learner of their own."""
        return [name for name, side in (self.sides or {}).items() if side.learns_apart]

    @property
    def ranks_by_return(self) -> bool:
        """Whether the user has left the objective at the mean return of all agents."""
        return (
            self.eval.objective == "return" and self.population.score.role is None and not self.eval.minimize
        )

    @property
    def cores(self) -> int:
        """How many the run keeps busy on its own machine."""
        threads = 1 if self.threads == "auto" else self.threads
        workers = 1 if self.workers == "auto" else self.workers
        if not self.actors:
            return max(threads, workers)
        if self.ray.address in (None, "local"):
            return threads + self.actors * max(1, workers)
        return threads

    def for_evaluation(self) -> Self:
        """With `eval.env_args` moved into `env_args`."""
        if not self.eval.env_args:
            return self
        env_args = merge(self.env_args, self.eval.env_args)
        return self.model_copy(
            update={"env_args": env_args, "eval": self.eval.model_copy(update={"env_args": {}})}
        )

    def without_game(self) -> Self:
        """For playing policies that know their own seats."""
        return self.model_copy(update={"sides": {}, "opponents": {}, "league": False})

    def given(self) -> Settings:
        """The keys that were set, without defaults."""
        return self.model_dump(exclude_unset=True)

    def changed(self, changes: Settings) -> "Config":
        """A checked copy with `changes` laid on top. Their keys may be dotted."""
        return validate(Config, merge(self.given(), expand(changes)))


@cache
def _config_with(settings: type[LearnerSettings]) -> type[Config]:
    marked: Any = Annotated[settings, *Config.model_fields["learner"].metadata]
    return create_model("Config", __base__=Config, learner=(marked, settings()))


def named_files(folder: Path) -> dict[str, str]:
    """The presets or studies that ship with covey, each with the comment on its first line."""
    return {
        path.stem: path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(folder.glob("*.yaml"))
    }


def find_named(name: str | Path, folder: Path, kind: str) -> Path:
    """One of `folder`'s files, given by its name, or the user's own file."""
    path = user_path(name)
    shipped = folder / f"{str(name).lower().replace('_', '-')}.yaml"
    if shipped.parent == folder and shipped.is_file() and not path.is_file():
        path = shipped
    elif not path.exists() and path.suffix.lower() not in (".yaml", ".yml"):
        known = named_files(folder)
        hint = did_you_mean(str(name), known) or f"; give a YAML file or one of {', '.join(known)}"
        raise InputError(f"{name}: there is no such {kind}{hint}")
    return path


def read_preset(name: str | Path, version: int = FORMAT_VERSION) -> Settings:
    """A preset or a YAML file. A stored run's config gains the later keys as that run had them."""
    path = find_named(name, PRESETS, "preset")
    settings = expand(read_settings(path, version))
    return validate(Config, settings).model_dump() if run_format(path) else settings


def make_config(source: str | Path | None, overrides: Settings) -> Config:
    """A preset or a YAML file, if any, with nested `overrides` on top."""
    base = {} if source is None else read_preset(source)
    return validate(Config, overridden(base, overrides))


def run_name(source: str | Path | None, config: Config) -> str:
    """What a new run's folder is called, before its number."""
    if source is not None and Path(source).stem != "config":
        return Path(source).stem
    return f"{Path(config.env.rpartition(':')[2]).name}-{config.algo.rpartition(':')[2].strip('<>')}"


def overridden(base: Settings, overrides: Settings) -> Settings:
    """`merge`, except that a new `population.size` or `population.members` replaces the base's other one."""
    merged = merge(base, overrides)
    changes = overrides.get("population")
    if isinstance(changes, dict):
        for new, old in (("size", "members"), ("members", "size")):
            if changes.get(new) is not None and old not in changes:
                merged["population"].pop(old, None)
    return merged
