"""Films a policy without a screen, in an environment of its own, so that filming changes no run."""

import logging
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...envs.errors import InputError, RunError
from ...envs.vector.vec_env import VecEnv
from ...marl.acting.players import Competitor, Contestant, Reseated, Trained
from ...marl.acting.seating import Seating
from ...marl.nn.policy import Policy
from ...marl.rng import derive_seed
from ..config.functions import Factory
from ..config.resolving import open_envs
from ..config.schema import Config
from ..storage.files import PARTIAL
from .resizing import seats_for

log = logging.getLogger("covey")

ENOUGH_FRAMES = 100  # a shorter film goes on with another episode
MAX_FRAMES = 1000  # a longer one is cut off
# Frames a second. A step of a built-in task is a tenth of a second.
BUILT_IN_RATE = 10
TURNS_RATE = 2
OTHER_RATE = 25
_INSTALL = "pip install 'covey[video]'"


def record(
    config: Config,
    factory: Factory | None,
    policy: Policy | Contestant,
    file: Path,
    seed: int,
    seats: Sequence[int] | None = None,
) -> None:
    """A GIF or an MP4, by the name of `file`. It begins with the first episode that `evaluate` would play."""
    if file.suffix.lower() == ".mp4" and not _ffmpeg():
        raise InputError(f"{file}: an MP4 needs imageio-ffmpeg; run {_INSTALL}, or name a .gif")
    unfinished = file.with_name(file.name + PARTIAL)
    with _filmable(config, factory) as envs:
        if isinstance(policy, Policy):
            if config.eval.env_args:
                seats = seats_for(policy.team, envs.spec, config.env)
            seating = Seating(seats or range(policy.team.size), policy.team.size)
            player = Reseated(partial(Trained, policy), seating, 1, derive_seed(seed, "actions"))
        else:
            player = policy(1, derive_seed(seed, "actions", 0))
        write = _write_gif if file.suffix.lower() == ".gif" else _write_mp4
        rate = TURNS_RATE if envs.spec.turns else BUILT_IN_RATE if envs.compiled else OTHER_RATE
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            unfinished.touch()
            write(_frames(envs, player, seed, config.eval.deterministic), unfinished, rate)
            unfinished.replace(file)
        except OSError as error:
            raise InputError(f"{file}: cannot be written ({error.strerror}); name another file") from None
        finally:
            if unfinished.exists():
                unfinished.unlink()


def check_filming(config: Config, factory: Factory | None) -> None:
    """Refuses `eval.video` before a run starts, if its environment gives no pictures."""
    if config.eval.video:
        with _filmable(config, factory):
            pass


def film_leader(
    config: Config, factory: Factory | None, folder: Path, policy_of: Callable[[int], Policy | Contestant]
) -> Callable[[dict[str, Any]], None]:
    """A listener to a run's metrics that films each evaluated leader: as an MP4, or without ffmpeg a GIF."""

    def film(row: dict[str, Any]) -> None:
        if not config.eval.video or "eval/return" not in row:
            return
        policy = policy_of(row.get("eval/member", 0))
        step = row["step"]
        file = folder / "videos" / f"step-{step:09d}.{'mp4' if _ffmpeg() else 'gif'}"
        try:
            record(config, factory, policy, file, derive_seed(config.seed, "video"))
        except (InputError, RunError) as error:  # a film is not worth a run
            log.warning(f"no video at step {step:,}: {error}")

    return film


@contextmanager
def _filmable(config: Config, factory: Factory | None) -> Iterator[VecEnv]:
    """One copy that has given a picture."""
    # In a process of its own: a renderer may abort, must choose its OpenGL before it is imported, and may
    # draw on the global random generators that this process's copies use.
    config = config.for_evaluation()
    with _no_screen(), open_envs(config, factory, 1, 0, render=True, workers=int(os.name == "posix")) as envs:
        try:
            envs.render()
        except (InputError, RunError) as error:
            raise InputError(f"{config.env} cannot be filmed: {_advice(str(error))}") from None
        yield envs


@contextmanager
def _no_screen() -> Iterator[None]:
    """Keeps pygame from asking for a window or a sound card."""
    added = {name: "dummy" for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _advice(problem: str) -> str:
    if any(word in problem.lower() for word in ("mujoco", "opengl", "glfw", "osmesa")):
        return (
            "MuJoCo found no OpenGL that works without a screen; install EGL, as with "
            "`apt install libegl1 libgl1-mesa-dri`, or install OSMesa and set MUJOCO_GL=osmesa"
        )
    if "pygame" in problem and ("not installed" in problem or "No module" in problem):
        return f"it draws with pygame; run {_INSTALL}"
    return problem


def _frames(envs: VecEnv, player: Competitor, seed: int, deterministic: bool) -> Iterator[np.ndarray]:
    step = envs.reset(seed=seed)
    for count in range(1, MAX_FRAMES + 1):
        yield envs.render()
        step = envs.step(player.act(step.obs, step.mask, step.alive, deterministic))
        player.forget(step.done)
        if step.done[0] and count >= ENOUGH_FRAMES:
            return


def _pictures(frames: Iterable[np.ndarray]) -> Iterator[Image.Image]:
    """All of the first one's size, made even, as H.264 needs."""
    size = None
    for frame in frames:
        picture = Image.fromarray(np.ascontiguousarray(frame))
        size = size or (picture.width + picture.width % 2, picture.height + picture.height % 2)
        yield picture if picture.size == size else picture.resize(size)


def _write_gif(frames: Iterable[np.ndarray], file: Path, rate: int) -> None:
    pictures = (picture.quantize(method=Image.Quantize.FASTOCTREE) for picture in _pictures(frames))
    next(pictures).save(file, "GIF", save_all=True, append_images=pictures, duration=1000 // rate, loop=0)


def _write_mp4(frames: Iterable[np.ndarray], file: Path, rate: int) -> None:
    pictures = _pictures(frames)
    first = next(pictures)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {rate} -i -"
    target = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -threads 1 -movflags +faststart -f mp4"
    command = [str(_ffmpeg()), *f"-y -loglevel error {source} {target}".split(), str(file.absolute())]
    # In a session of its own, or Ctrl-C would reach it first and look like a failure.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as encoder:
        assert encoder.stdin
        with closing(encoder.stdin) as pipe:
            for picture in chain([first], pictures):
                pipe.write(picture.tobytes())
    if encoder.returncode:
        raise RunError(f"ffmpeg exited with status {encoder.returncode}; a .gif does not need it")


def _ffmpeg() -> str | None:
    try:
        import imageio_ffmpeg

        return imageio_ffmpeg.get_ffmpeg_exe()
    except (ImportError, RuntimeError):
        return None
