"""Forward and backward passes of one convolution with its activation, for a stack of networks.

The result is a matrix [filters, positions x batch]. Its columns are taken in panels of 64, as an MLP's batch
is, and each panel's patches are gathered straight into the cache. So no patch matrix is ever stored, and
one image fills the vectors as well as a batch does. `nn/image_mlp.py` has the layouts and the plain version.
"""

from .lanes import (
    LANES,
    as_float,
    kernel,
    load,
    load_first,
    read,
    splat,
    store,
    store_first,
    subroutine,
    word,
    words,
    write,
)
from .mlp import PANEL, fetch, layer_gradient, leak, padded_rows
from .products import IF_NEGATIVE, NEVER, ZERO, product

# Both kernels' arguments are: three gradients (0 in the forward pass), the call, the layer's shape, the
# network, and each slot's weight set.
CALL, SHAPE, NETWORK, OWNER = 3, 10, 17, 23


@subroutine
def _move(panel: int, image: int, rows: int, batch: int, count: int, back: bool) -> None:
    """`count` columns of some rows of the image into the panel, or `back`, where they are added."""
    if count == 1 and not back:
        for row in range(rows):
            write(panel + row * PANEL, read(image + row * batch))
        return
    for j in range(0, count, LANES):
        left = count - j
        for row in range(rows):
            here, there = panel + row * PANEL + j, image + row * batch + j
            if back:
                store_first(there, load_first(there, left) + load_first(here, left), left)
            elif left >= LANES:
                store(here, load(there))
            else:
                store_first(here, load_first(there, left), left)


@subroutine
def _patches(
    panel: int, image: int, arguments: int, batch: int, start: int, columns: int, back: bool
) -> None:
    """Moves the patches of the result's columns from `start` on. Further columns become zeros."""
    planes, height, width, depth, size, stride = words(arguments, SHAPE, 6)
    across = (width - size) // stride + 1
    run = size * depth
    for at in range(0, planes * size * run * PANEL if columns < PANEL and not back else 0, LANES):
        store(panel + at, splat(0))
    j = 0
    while j < columns:
        position, b = divmod(start + j, batch)
        count = min(batch - b, columns - j)
        corner = (position // across * width + position % across) * stride
        for plane in range(planes):
            for y in range(size):
                row = ((plane * height + y) * width + corner) * depth
                _move(
                    panel + (plane * size + y) * run * PANEL + j,
                    image + row * batch + b,
                    run,
                    batch,
                    count,
                    back,
                )
        j += count


@kernel
def forward(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one view of one slot of one block of a member."""
    weights, x, x_slots, x_rows, blocks, batch, y = words(arguments, CALL, 7)
    planes, height, width, depth, size, _, filters = words(arguments, SHAPE, 7)
    positions, slots, sets, per_set, views, leaks = words(arguments, NETWORK, 6)
    slope = as_float(leaks)
    taps = planes * size * size * depth
    pixels = planes * height * width * depth
    total = positions * batch
    for task in range(first, last):
        block, slot, view = task // views // slots, task // views % slots, task % views
        w = weights + (block // blocks * sets + word(arguments, OWNER + slot)) * per_set
        image = x + ((block * x_slots + slot % x_slots) * x_rows + view * pixels) * batch
        for start in range(0, total, PANEL):
            columns = min(PANEL, total - start)
            _patches(scratch, image, arguments, batch, start, columns, False)
            z, bias = y + task * filters * total + start, w + filters * taps
            product(z, total, w, taps, 1, scratch, PANEL, filters, columns, taps, bias, IF_NEGATIVE, slope)


@kernel
def backward(first: int, last: int, scratch: int, arguments: int) -> None:
    """Each task is one weight set of one member. A gradient at address 0 is skipped."""
    d_y, d_weights, d_x = words(arguments, 0, 3)
    weights, x, x_slots, x_rows, blocks, batch, y = words(arguments, CALL, 7)
    planes, height, width, depth, size, _, filters = words(arguments, SHAPE, 7)
    positions, slots, sets, per_set, views, leaks = words(arguments, NETWORK, 6)
    taps = planes * size * size * depth
    pixels = planes * height * width * depth
    total = positions * batch
    area = padded_rows(max(taps, filters)) * PANEL
    g, h, spare = scratch, scratch + area, scratch + 2 * area
    for task in range(first, last):
        w = weights + task * per_set
        begun = 0
        for piece in range(
            task // sets * blocks * slots * views, (task // sets + 1) * blocks * slots * views
        ):
            block, slot, view = piece // views // slots, piece // views % slots, piece % views
            if word(arguments, OWNER + slot) != task % sets:
                continue
            image = x + ((block * x_slots + slot % x_slots) * x_rows + view * pixels) * batch
            d_image = d_x + (piece // views * x_rows + view * pixels) * batch
            for start in range(0, total, PANEL):
                columns = min(PANEL, total - start)
                at = piece * filters * total + start
                fetch(g, d_y + at, filters, total, columns)
                fetch(h, y + at, filters, total, columns)
                used = (columns + LANES - 1) // LANES * LANES
                leak(g, g, h, filters, used, as_float(leaks))
                if d_weights:
                    _patches(h, image, arguments, batch, start, columns, False)
                    layer_gradient(
                        d_weights + task * per_set, g, h, spare, taps, filters, used, True, False, begun
                    )
                    begun = 1
                if d_x:
                    product(h, PANEL, w, 1, taps, g, PANEL, taps, used, filters, ZERO, NEVER, 0)
                    _patches(h, d_image, arguments, batch, start, columns, True)
