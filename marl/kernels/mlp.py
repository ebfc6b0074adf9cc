"""Forward and backward passes of a stack of MLPs, each in one call.

The batch goes through the whole network in panels of 64 columns, so a layer's input is still in the cache
when it is needed. `nn/mlp.py` has the weights' layout and the plain version.
"""

from .lanes import (
    HAS_BF16,
    LANES,
    as_float,
    if_positive,
    kernel,
    load,
    load_first,
    splat,
    sqrt,
    store,
    subroutine,
    word,
    words,
    write,
)
from .products import ADD, IF_NEGATIVE, NEVER, ZERO, dots, pair_up, product, product_bf16, transpose_block

PANEL = 64
NORM_EPSILON = 1e-5
# Narrower layers stay in fp32: they gain nothing, and they are where observations enter and values leave.
BF16_FROM = 32
# Up to this many rows or columns of a gradient are each a product of a matrix and a vector.
THIN = 6


def saved_rows(sizes: list[int]) -> int:
    """What the backward pass needs of a panel: each hidden layer, and its 1 / std.

    A normalised layer is saved before its activation, and any other after it.
    """
    return sum(size + 1 for size in sizes[1:-1])


def scratch_floats(sizes: list[int], weights: int) -> int:
    return 5 * _padded(max(sizes)) * PANEL + weights + LANES


def _padded(rows: int) -> int:
    return (rows + 2 * LANES) // LANES * LANES


padded_rows = subroutine(_padded)


@subroutine
def _in_bf16(bf16: bool, inputs: int, outputs: int) -> bool:
    return HAS_BF16 and bf16 and min(inputs, outputs) >= BF16_FROM and inputs % 2 == 0 and outputs % 2 == 0


@subroutine
def fetch(panel: int, x: int, rows: int, batch: int, columns: int) -> None:
    """Columns past the end of the batch become zeros, as far as a vector that holds any reaches."""
    for row in range(rows):
        if columns == PANEL:
            for j in range(0, PANEL, LANES):
                store(panel + row * PANEL + j, load(x + row * batch + j))
        else:
            for j in range(0, columns, LANES):
                store(panel + row * PANEL + j, load_first(x + row * batch + j, columns - j))


@subroutine
def leak(out: int, x: int, test: int, rows: int, width: int, slope: float) -> None:
    """x, times `slope` where `test` is not positive: a leaky ReLU of `test`, or its gradient."""
    for row in range(0, rows * PANEL, PANEL):
        for j in range(row, row + width, LANES):
            value = load(x + j)
            store(out + j, if_positive(load(test + j), value, value * splat(slope)))


@subroutine
def _normalise(z: int, rows: int, width: int) -> None:
    """In place, with 1 / std in a further row. Even and odd rows are summed apart, which halves the wait."""
    share = splat(1 / rows)
    for j in range(z, z + width, LANES):
        mean = other = splat(0)
        for at in range(j, j + rows * PANEL, PANEL):
            mean, other = other, mean + load(at)
        mean = (mean + other) * share
        spread = other = splat(0)
        for at in range(j, j + rows * PANEL, PANEL):
            value = load(at) - mean
            spread, other = other, spread + value * value
        scale = splat(1) / sqrt((spread + other) * share + splat(NORM_EPSILON))
        store(j + rows * PANEL, scale)
        for at in range(j, j + rows * PANEL, PANEL):
            store(at, (load(at) - mean) * scale)


@subroutine
def _normalise_backward(g: int, z: int, rows: int, width: int) -> None:
    share = splat(1 / rows)
    for j in range(0, width, LANES):
        mean = along = splat(0)
        for at in range(j, rows * PANEL, PANEL):
            mean += load(g + at)
            along += load(g + at) * load(z + at)
        mean = mean * share
        along = along * share
        scale = load(z + rows * PANEL + j)
        for at in range(j, rows * PANEL, PANEL):
            store(g + at, (load(g + at) - mean - load(z + at) * along) * scale)


@subroutine
def layer_gradient(
    out: int,
    g: int,
    h: int,
    spare: int,
    inputs: int,
    outputs: int,
    width: int,
    bias: bool,
    bf16: bool,
    add: int,
) -> None:
    """The gradient of one layer's weights, g @ h.T, and of its bias. `spare` holds two panels."""
    if bias:
        for j in range(0, width, LANES):
            store(spare + j, splat(1))
        dots(out + outputs * inputs, 1, g, PANEL, outputs, spare, width, add, 0)
    if 2 * outputs <= THIN:
        for row in range(outputs):
            dots(out + row * inputs, 1, h, PANEL, inputs, g + row * PANEL, width, add, 0)
        return
    columns = inputs if inputs % LANES > THIN or bf16 else inputs - inputs % LANES
    for column in range(columns, inputs):
        dots(out + column, inputs, g, PANEL, outputs, h + column * PANEL, width, add, spare)
    stride = padded_rows(inputs) - LANES
    for row in range(0, columns, LANES):
        for j in range(0, width, LANES):
            transpose_block(spare + j * stride + row, stride, h + row * PANEL + j, PANEL, inputs - row)
    start = ADD if add else ZERO
    if HAS_BF16 and bf16:
        half = width // 2
        pairs = spare + stride * PANEL
        pair_up(spare, stride, spare, stride, half * stride, half, inputs)
        pair_up(pairs, half, g, PANEL, half, outputs, half)
        product_bf16(out, inputs, pairs, half, 1, spare, stride, outputs, inputs, half, start, NEVER, 0)
    else:
        product(out, inputs, g, PANEL, 1, spare, stride, outputs, columns, width, start, NEVER, 0)


# Both kernels' arguments are: four gradients (0 in the forward pass), the call, the network, each layer's
# size, and each slot's weight set.
CALL, NETWORK, SIZES = 4, 15, 25


@subroutine
def _input(panel: int, arguments: int, block: int, slot: int, start: int) -> int:
    """Where a panel of x with `extra` below it lies: in `panel`, unless x is one already."""
    x, x_slots, x_rows, extra, extra_slots, _, batch = words(arguments, CALL + 2, 7)
    extra_rows = word(arguments, SIZES) - x_rows
    x += (block * x_slots + slot % x_slots) * x_rows * batch + start
    if batch == PANEL and not extra_rows:
        return x
    extra += (block * extra_slots + slot % extra_slots) * extra_rows * batch + start
    columns = min(PANEL, batch - start)
    fetch(panel, x, x_rows, batch, columns)
    fetch(panel + x_rows * PANEL, extra, extra_rows, batch, columns)
    return panel


@kernel
def forward(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one slot of one member. With `saved` 0, nothing is kept."""
    bf16, weights, _, _, _, _, _, blocks, batch, y, saved = words(arguments, CALL, 11)
    layers, slots, widest, bias, norm, leaks, last_leaks, sets, per_set, per_panel = words(
        arguments, NETWORK, 10
    )
    slope, last_slope = as_float(leaks), as_float(last_leaks)
    area = padded_rows(widest) * PANEL
    spare, packed = scratch + 2 * area, scratch + 5 * area
    per_block = (batch + PANEL - 1) // PANEL
    for task in range(first, last):
        member, slot = task // slots, task % slots
        for panel in range(blocks * per_block):
            block, start = member * blocks + panel // per_block, panel % per_block * PANEL
            columns = min(PANEL, batch - start)
            width = (columns + LANES - 1) // LANES * LANES
            h = _input(scratch + area, arguments, block, slot, start)
            w = weights + (member * sets + word(arguments, SIZES + layers + 1 + slot)) * per_set
            pairs = packed
            kept = saved + (task * blocks * per_block + panel) * per_panel
            for layer in range(layers):
                inputs, outputs = words(arguments, SIZES + layer, 2)
                free = scratch + layer % 2 * area
                shift = w + outputs * inputs if bias else ZERO
                hidden = layer < layers - 1
                if hidden:
                    z, stride, count = kept if saved else free, PANEL, width
                    gate, factor = NEVER if norm else IF_NEGATIVE, slope
                else:
                    z, stride, count = y + (block * slots + slot) * outputs * batch + start, batch, columns
                    gate, factor = NEVER if last_slope == 1 else IF_NEGATIVE, last_slope
                if HAS_BF16 and _in_bf16(bf16, inputs, outputs):
                    half = inputs // 2
                    if panel == 0:
                        pair_up(pairs, half, w, inputs, half, outputs, half)
                    pair_up(spare, PANEL, h, PANEL, half * PANEL, half, width)
                    product_bf16(
                        z, stride, pairs, half, 1, spare, PANEL, outputs, count, half, shift, gate, factor
                    )
                    pairs += outputs * half
                else:
                    product(z, stride, w, inputs, 1, h, PANEL, outputs, count, inputs, shift, gate, factor)
                h = z
                if hidden and norm:
                    _normalise(z, outputs, width)
                    leak(free, z, z, outputs, width, slope)
                    h = free
                w += outputs * (inputs + bias)
                kept += (outputs + 1) * PANEL


@subroutine
def _back(
    out: int,
    out_i: int,
    w: int,
    inputs: int,
    g: int,
    rows: int,
    columns: int,
    depth: int,
    gate: int,
    slope: float,
    bf16: bool,
) -> None:
    """Some `rows` of w.T @ g."""
    if HAS_BF16 and bf16:
        product_bf16(out, out_i, w, 1, inputs, g, PANEL, rows, columns, depth // 2, ZERO, gate, slope)
    else:
        product(out, out_i, w, 1, inputs, g, PANEL, rows, columns, depth, ZERO, gate, slope)


@kernel
def backward(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one weight set of one member. A gradient at address 0 is skipped."""
    d_y, d_weights, d_x, d_extra = words(arguments, 0, 4)
    bf16, weights, _, _, x_rows, _, _, blocks, batch, y, saved = words(arguments, CALL, 11)
    layers, slots, widest, bias, norm, leaks, last_leaks, sets, per_set, per_panel = words(
        arguments, NETWORK, 10
    )
    slope, last_slope = as_float(leaks), as_float(last_leaks)
    area = padded_rows(widest) * PANEL
    own, spare, packed = scratch + 2 * area, scratch + 3 * area, scratch + 5 * area
    per_block = (batch + PANEL - 1) // PANEL
    panels = blocks * per_block
    length = 0
    for layer in range(layers):
        inputs, outputs = words(arguments, SIZES + layer, 2)
        length += outputs * (inputs + bias)
    for task in range(first, last):
        member = task // sets
        begun = 0
        for padding in range(length, per_set if d_weights else 0):
            write(d_weights + task * per_set + padding, 0)
        for piece in range(slots * panels):
            slot, panel = piece // panels, piece % panels
            if word(arguments, SIZES + layers + 1 + slot) != task % sets:
                continue
            block, start = member * blocks + panel // per_block, panel % per_block * PANEL
            columns = min(PANEL, batch - start)
            width = (columns + LANES - 1) // LANES * LANES
            here = block * slots + slot
            outputs = word(arguments, SIZES + layers)
            g = d_y + here * outputs * batch + start
            results = y + here * outputs * batch + start
            free = scratch + layers % 2 * area
            if batch != PANEL:
                fetch(free, g, outputs, batch, columns)
                fetch(own, results, outputs if last_slope != 1 else 0, batch, columns)
                g, results = free, own
            if last_slope != 1:
                leak(free, g, results, outputs, width, last_slope)
                g = free
            offset = task * per_set + length
            pairs = packed
            z = saved + (member * slots * panels + piece + 1) * per_panel
            for layer in range(layers - 1, -1, -1):
                inputs, outputs = words(arguments, SIZES + layer, 2)
                halved = _in_bf16(bf16, inputs, outputs)
                offset -= outputs * (inputs + bias)
                z -= (inputs + 1) * PANEL
                if d_weights:
                    h = z if layer else _input(own, arguments, block, slot, start)
                    if layer and norm:
                        leak(own, z, z, inputs, width, slope)
                        h = own
                    layer_gradient(
                        d_weights + offset, g, h, spare, inputs, outputs, width, bias, halved, begun
                    )
                w = weights + offset
                if HAS_BF16 and halved and (layer or d_x or d_extra):
                    half = outputs // 2
                    if not begun:
                        pair_up(pairs, inputs, w, inputs, half * inputs, half, inputs)
                    pair_up(spare, PANEL, g, PANEL, half * PANEL, half, width)
                    w, g = pairs, spare
                    pairs += half * inputs
                if layer:
                    free = scratch + layer % 2 * area
                    _back(free, PANEL, w, inputs, g, inputs, width, outputs, z, slope, halved)
                    g = free
                    if norm:
                        _normalise_backward(g, z, inputs, width)
                    continue
                if d_x:
                    at = d_x + here * x_rows * batch + start
                    _back(at, batch, w, inputs, g, x_rows, columns, outputs, NEVER, 0, halved)
                if d_extra:
                    rows = inputs - x_rows
                    at = d_extra + here * rows * batch + start
                    _back(at, batch, w + x_rows, inputs, g, rows, columns, outputs, NEVER, 0, halved)
            begun = 1
