"""How fast learners update: beside peers, beside the CPU's matrix rate, and as they grow."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from time import perf_counter
from typing import Any

import torch
from timing import Row, Work, peer, seconds
from torch import nn

from covey.envs import make_vec
from covey.envs.spaces.spec import Spec
from covey.experiments.config.own_parts import parts_of
from covey.experiments.config.resolving import open_envs, resolve
from covey.experiments.config.schema import make_config
from covey.experiments.training.run_state import RunState
from covey.marl.acting.collection import Chunk
from covey.marl.kernels.calling import computing, keep_freed_memory
from covey.marl.kernels.lanes import HAS_BF16
from covey.marl.nn.mlp import MLP
from covey.marl.replay.buffer import ReplayBuffer
from covey.marl.rng import Rng
from covey.marl.settings.soft import SoftSettings
from covey.populations.population import Population

PRECISIONS = ["fp32", "bf16"] if HAS_BF16 else ["fp32"]
# Stable-Baselines3's SAC, which has no LayerNorm and one-step returns.
HOPPER = {"env": "Hopper-v5", "population": {"size": 3}, "replay": {"start": 300, "n_step": 1}}
SAC = {"batch_size": 256, "updates_per_step": 1, "layer_norm": False, "twin_critics": True}


def measure() -> list[Row]:
    keep_freed_memory()
    with computing():
        return [
            *_against_sb3(),
            *_own_network(),
            *_matrix_shares(),
            _against_benchmarl(),
            *_growth(),
            _second_thread(),
            _gpu(),
        ]


@contextmanager
def training(preset: str | None = None, **settings: Any) -> Iterator[RunState]:
    """A run that is past its warm-up."""
    config = resolve(make_config(preset, settings))
    with parts_of(config).in_use(), open_envs(config, None, config.num_envs, 0) as envs:
        run = RunState(config, envs, envs)
        while not run.loop.updates:
            run.controller.observe(run.loop.advance())
        yield run


def updates(run: RunState, count: int, **mode: Any) -> Work:
    """`count` updates, sampling included."""
    return _updates(run.population, run.replay, run.config.learner.batch_size, count, **mode)


def _updates(population: Population, replay: ReplayBuffer, batch: int, count: int, **mode: Any) -> Work:
    rng = Rng(0, population.rng.device)

    def work() -> None:
        with computing(**mode):
            for _ in range(count):
                population.update(replay.sample(population.gamma, batch, rng))
        population.read_metrics()  # waits for a device

    return work


def _against_sb3() -> Iterator[Row]:
    cases = [(64, "fp32"), (256, "fp32"), (256, "bf16")]
    for width, precision in cases:
        work = (
            f"Three SAC members on Hopper-v5 against three Stable-Baselines3 runs, width {width}, {precision}"
        )
        if precision not in PRECISIONS:
            yield work, "skipped: this CPU has no AVX-512 BF16"
            continue
        with (
            training(**HOPPER, learner=SAC | {"hidden": width}) as run,
            peer("torch", "sb3", width) as one_run,
        ):

            def steps(run: RunState = run, bf16: bool = precision == "bf16") -> None:
                with computing(bf16=bf16):
                    for _ in range(50):
                        run.controller.observe(run.loop.advance())
                        run.controller.bench_diverged()

            ours, theirs = (time / 50 for time in seconds(steps, one_run))
        yield work, f"{3 * theirs / ours:.1f} times ({in_ms(ours)} against 3 × {in_ms(theirs)} a step)"


def plain_mlp(inputs: int, outputs: int) -> nn.Module:
    """What a user would write in place of covey's network of width 64."""
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def _own_network() -> Iterator[Row]:
    learner = SAC | {"hidden": 64}
    with (
        training(**HOPPER, learner=learner) as fused,
        training(**HOPPER, learner=learner | {"network": f"{__file__}:plain_mlp"}) as own,
        peer("torch", "sb3-updates", 64) as one_run,
    ):
        ours, users, theirs = (time / 50 for time in seconds(updates(fused, 50), updates(own, 50), one_run))
    work = "An update of three SAC members with a user's MLP of width 64"
    yield work, f"{users / ours:.2f} times as long as with covey's ({in_ms(users)} against {in_ms(ours)})"
    yield (
        "The same against three Stable-Baselines3 updates",
        f"{3 * theirs / users:.1f} times (3 × {in_ms(theirs)})",
    )


def _matrix_shares() -> Iterator[Row]:
    with training("rover-tower-paper") as maac, training(**HOPPER, learner=SAC | {"hidden": 256}) as sac:
        # Passes through policy and critic. A backward pass counts two, or one if it skips the weights.
        cases = [
            ("A paper-setting MAAC update", maac, 4, 5, 2),
            ("A 256-wide population update", sac, 4, 6, 20),
        ]
        for precision in PRECISIONS:
            for name, run, policy_passes, critic_passes, count in cases:
                cohort = run.population.cohorts[0]
                per_row = policy_passes * _flops(cohort.policy) + critic_passes * _flops(cohort.critic)
                flops, products = per_row * run.config.learner.batch_size, _products(precision == "bf16")
                own, *others = seconds(updates(run, count, bf16=precision == "bf16"), *products.values())
                best, winner = max(zip((_PRODUCT_FLOPS / time for time in others), products, strict=True))
                rate = flops * count / own
                figures = f"{rate / 1e9:.0f} GFLOP/s, {in_ms(own / count)}; best: {winner}, {best / 1e9:.0f}"
                yield (
                    f"{name} ({flops / 1e9:.1f} GFLOP), {precision}",
                    (f"{rate / best:.0%} ({figures})"),
                )


def _flops(module: torch.nn.Module) -> int:
    networks = [part for part in module.modules() if isinstance(part, MLP)]
    return sum(2 * len(n.weights) * n.slots * a * b for n in networks for a, b in pairwise(n.sizes))


_PRODUCT_FLOPS = 8 * 2 * 1024 * 512 * 512


def _products(bf16: bool) -> dict[str, Work]:
    """The same large product in each library at hand, covey's own kernel included."""
    dtype = torch.bfloat16 if bf16 else torch.float32
    x, w = torch.rand(8, 1024, 512, dtype=dtype), torch.rand(8, 512, 512, dtype=dtype)
    products: dict[str, Work] = {"torch": lambda: torch.bmm(x, w)}
    if torch.backends.mkldnn.is_available():
        rows, matrix = x[0].to_mkldnn(), w[0].to_mkldnn()
        products["oneDNN"] = lambda: [torch._C._nn.mkldnn_linear(rows, matrix) for _ in range(8)]
    deep, inputs = MLP(1, [0], torch.ones(1, 128), [128] * 16, bias=False), torch.rand(128, 1, 128, 64)
    deep.initialise(0, torch.Generator().manual_seed(0))

    def own() -> None:
        with computing(bf16=bf16):
            deep(inputs, frozen=True)

    return products | {"covey": own}


def _against_benchmarl() -> Row:
    spec = Spec.plain([18] * 4, [0] * 4, [2] * 4)
    population = Population(
        spec, [SoftSettings(critic="concat", hidden=64, critic_gradient_clip=5, policy_gradient_clip=5)], 0
    )
    with peer("torch", "benchmarl", 64) as theirs:
        ours, others = (time / 50 for time in seconds(_updates(population, _filled(spec), 256, 50), theirs))
    measured = f"{others / ours:.1f} times ({in_ms(ours)} against {in_ms(others)})"
    return "MASAC updates against BenchMARL's: 4 agents, width 64, batch 256", measured


def _filled(spec: Spec) -> ReplayBuffer:
    """Random rows, in the shapes of the peer's task."""
    with make_vec("rover_tower", 2000, env_args={"pairs": spec.num_agents // 2}) as envs:
        step = envs.reset()
    obs = torch.randn(2000, spec.num_agents, spec.obs_size).numpy()
    step, replay = step._replace(obs=obs, mask=step.mask[..., :1]), ReplayBuffer(spec, 8000)
    replay.add(Chunk((obs, step.mask), step.alive, obs[..., :2].clip(-1, 1), step.done * 0, step, None))
    return replay


def _growth() -> Iterator[Row]:
    small = {"replay": {"start": 1000, "capacity": 4000}}
    agents = [{"env_args": {"pairs": count // 2}} for count in (8, 64)]
    members = [{"population": {"size": count}} for count in (2, 16)]
    for what, sizes in [("8 to 64 agents", agents), ("2 to 16 members", members)]:
        with ExitStack() as stack:
            runs = [stack.enter_context(training("rover-tower", **small, **size)) for size in sizes]
            few, many = (time / 4 for time in seconds(*(updates(run, 4) for run in runs)))
        measured = f"{many / few:.1f} times ({in_ms(few)} to {in_ms(many)})"
        yield f"Growth of a `rover-tower` update from {what}", measured


def _second_thread() -> Row:
    with training("rover-tower-paper") as run:
        one, two = seconds(updates(run, 2), updates(run, 2, threads=2), clock=perf_counter)
    return "A paper-setting MAAC update with `threads=2`", f"{one / two:.2f} times one thread's speed"


def _gpu() -> Row:
    work = "A paper-setting MAAC update with `device=cuda`"
    if not torch.cuda.is_available():
        return work, "skipped: no CUDA device"
    with training("rover-tower-paper", device="cuda") as run:
        return work, in_ms(seconds(updates(run, 20, fused=False), clock=perf_counter)[0] / 20)


def in_ms(time: float) -> str:
    return f"{time * 1e3:.3g} ms"
