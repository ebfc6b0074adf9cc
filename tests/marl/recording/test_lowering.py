"""The kernels that a tape puts in place of torch's operations, against those operations."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from teams import seeded
from torch.nn import functional
from torch.testing import assert_close

from covey.marl.kernels.calling import computing
from covey.marl.kernels.formulas import FORMULAS
from covey.marl.recording import lowering, walks
from covey.marl.recording.tape import Tapes

UNARY = {
    **{name: getattr(torch, name) for name in ["neg", "abs", "sign", "reciprocal", "sqrt", "rsqrt", "exp"]},
    **{name: getattr(torch, name) for name in ["log", "relu", "tanh", "sigmoid", "square", "nan_to_num"]},
    "softplus": partial(functional.softplus, beta=2, threshold=10),
    "leaky_relu": partial(functional.leaky_relu, negative_slope=0.1),
    "clamp": lambda x: x.clamp(-1, 2) + x.clamp(max=0.5),
    "numbers": lambda x: (3 - x) * 0.1 / 7 + 2,
    "truth": lambda x: x.bool().float(),
}
BINARY = {
    **{name: getattr(torch, name) for name in ["mul", "div", "maximum", "minimum", "copysign"]},
    **{name: getattr(torch, name) for name in ["eq", "ne", "lt", "le", "gt", "ge", "logical_and"]},
    "add": partial(torch.add, alpha=2),
    "sub": partial(torch.sub, alpha=0.5),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=-0.5),
    "lerp": lambda x, y: x.lerp(y, 0.2) + x.lerp(y, 0.9),
    "where": lambda x, y: torch.where(x > 0, x, y) * (y < 1),
    "masked_fill": lambda x, y: (x + y).masked_fill_(y > 0, -3),
    "huber": lambda x, y: functional.huber_loss(*torch.broadcast_tensors(x, y), reduction="none", delta=0.5),
}
ALONG_AN_AXIS = {
    **{name: getattr(torch, name) for name in ["sum", "mean", "amax", "amin", "softmax", "log_softmax"]},
    "all": lambda x, _: x.sum() + x.mean((0, -1), keepdim=True),
    "count": lambda x, dim: (x > 0).sum(dim),
    "max": lambda x, dim: x.detach().narrow(dim, 0, min(x.shape[dim], 9)).clamp(max=0.5).max(dim),
    "cumsum": lambda x, dim: x.detach().narrow(dim, 0, min(x.shape[dim], 9)).cumsum(dim),
    "cat": lambda x, dim: torch.cat([x, 2 * x.narrow(dim, 0, 1)], dim),
    "stack": lambda x, dim: torch.stack([x, x.exp()], dim),
    "select": lambda x, dim: x.select(dim, -1) * 2,
}
SIZES = st.sampled_from([1, 2, 3, 8, 17])


@st.composite
def layouts(draw, shape):
    """A maker of tensors that broadcast to `shape`: permuted, with gaps, repeated or dense."""
    shape = [size if draw(st.integers(0, 3)) else 1 for size in shape]
    order, gap = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, 2]))

    def make(seed):
        x = torch.randn([shape[axis] for axis in order] + [gap], generator=seeded(seed))[..., 0]
        return x.permute([order.index(axis) for axis in range(len(shape))])

    return make


@st.composite
def operands(draw, count):
    shape = [*draw(st.lists(SIZES, max_size=3)), draw(st.sampled_from([1, 5, 16, 35, 530]))]
    return [draw(layouts(shape)) for _ in range(count)]


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = function(*inputs)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    if results[0].requires_grad:
        results += torch.autograd.grad(
            (results[0] * results[0].detach()).sum(), inputs, materialize_grads=True
        )
    return [x.detach() for x in results]


def replayed(function, first, second):
    """Recorded on the `first` inputs and replayed on the `second`, in their layouts; and the tape's steps."""
    tapes = Tapes()
    with computing():
        tapes.call(lambda _: function(*first), [torch.zeros(1)])
        for place, x in zip(first, second, strict=True):
            place.copy_(x)
        results = tapes.call(None, [torch.zeros(1)])
    return results, next(iter(tapes.tapes.values())).program.steps


def check(function, makers, tolerance=2e-5):
    first, second = ([make(seed + index) for index, make in enumerate(makers)] for seed in (0, 10))
    function = partial(with_gradients, function)
    found, steps = replayed(function, first, second)
    for one, other in zip(found, function(*second), strict=True):
        size = other.double().nan_to_num(0, 0, 0).abs().max().item()
        assert_close(one, other, rtol=tolerance, atol=tolerance * (size + 1), equal_nan=True)
    return steps


@settings(max_examples=60)
@given(name=st.sampled_from(list(UNARY)), makers=operands(1))
def test_a_function_of_one_tensor_and_its_gradient_equal_torchs_in_any_layout(name, makers):
    check(UNARY[name], makers)


@settings(max_examples=80)
@given(name=st.sampled_from(list(BINARY)), makers=operands(2))
def test_a_function_of_two_tensors_and_its_gradients_equal_torchs_in_any_layout(name, makers):
    check(BINARY[name], makers)


@settings(max_examples=100)
@given(name=st.sampled_from(list(ALONG_AN_AXIS)), makers=operands(1), axis=st.integers(0, 11))
def test_work_along_an_axis_and_its_gradient_equal_torchs_in_any_layout(name, makers, axis):
    steps = check(lambda x: ALONG_AN_AXIS[name](x, axis % x.ndim - x.ndim * (axis % 2)), makers)
    assert len(steps) == 1, "some of it was left to torch"


@given(count=SIZES, m=SIZES, n=st.sampled_from([1, 7, 16, 70]), depth=SIZES, swapped=st.booleans())
def test_a_stack_of_matrix_products_and_its_gradients_equal_torchs(count, m, n, depth, swapped):
    def right(seed):
        x = torch.randn(count, n, depth, generator=seeded(seed)).mT
        return x if swapped else x.contiguous()

    assert (
        len(check(torch.bmm, [lambda seed: torch.randn(count, m, depth, generator=seeded(seed)), right])) == 1
    )


def test_every_formula_is_reached_by_these_tests(monkeypatch):
    used, launch = set(), walks._launch
    monkeypatch.setattr(walks, "_launch", lambda name, *rest: used.add(name) or launch(name, *rest))
    make = lambda seed: torch.randn(3, 20, generator=seeded(seed))  # noqa: E731
    for function in UNARY.values():
        check(function, [make])
    for function in BINARY.values():
        check(function, [make, make])
    for function in ALONG_AN_AXIS.values():
        check(lambda x, function=function: function(x, 0), [make])
    assert used >= FORMULAS.keys()


EDGES = torch.tensor(
    [0.0, -0.0, 1, -1, 1e-30, -1e-30, 1e-42, 100, -100, 1e30, -1e30, math.inf, -math.inf, math.nan]
)


@pytest.mark.parametrize("name", UNARY)
def test_a_function_is_accurate_over_its_whole_range_and_at_its_edges(name):
    sizes = torch.logspace(-20, math.log10(86), 3000)
    x = torch.cat([sizes, -sizes, torch.logspace(3, 18, 100), EDGES])
    function = functional.softplus if name == "softplus" else UNARY[name]
    found, _ = replayed(function, [torch.zeros_like(x)], [x])
    assert_close(
        found, function(x), rtol=6e-7, atol=1e-6 if name in ("clamp", "numbers") else 1e-37, equal_nan=True
    )


def test_a_nan_or_an_infinity_spreads_as_it_does_in_torch():
    x, y = (part.clone() for part in torch.broadcast_tensors(EDGES[:, None], EDGES))
    pairs = torch.stack([x, y])
    functions = [
        BINARY[name] for name in ("maximum", "minimum", "eq", "ne", "lt", "ge", "where", "mul", "div")
    ]
    for layout in (pairs, pairs.permute(1, 2, 0).contiguous().permute(2, 0, 1)):

        def everything(both):
            folds = [both.amax(0), both.amin(0), both.sum(0), *both.max(0), both.softmax(0)]
            return [function(*both) for function in functions] + folds

        found, _ = replayed(everything, [torch.zeros_like(layout)], [layout])
        assert_close(found, everything(layout), equal_nan=True)


def test_what_has_no_kernel_is_left_to_torch_and_stays_exact():
    def function(x):
        large = (x * 100).long() + 2**40
        shifted = x.clone()
        shifted[:, 0].add_(shifted[:, 1])
        return [
            x.sin(),
            x.double().exp(),
            large,
            large > 2**40,
            x.div(0.3, rounding_mode="floor"),
            x**3,
            shifted,
        ]

    first, second = (torch.randn(4, 9, generator=seeded(seed)) for seed in range(2))
    assert_close(replayed(function, [first], [second])[0], function(second), rtol=0, atol=0)


def test_a_change_in_place_that_torch_refuses_is_refused():
    with computing(), pytest.raises(RuntimeError, match="broadcast shape"):
        Tapes().call(lambda x: x[:1].add_(x * 2), [torch.ones(3, 4)])


def test_every_rule_is_for_an_operation_that_torch_has():
    assert [name for name in lowering._RULES if not hasattr(torch.ops.aten, name)] == []
