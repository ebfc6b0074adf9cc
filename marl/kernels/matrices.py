"""A stack of small matrix products, for a tape: those of users' networks, and of mixers."""

from .lanes import kernel, words
from .products import NEVER, ZERO, product


@kernel
def multiply(first: int, last: int, scratch: int, arguments: int) -> None:
    """c = a @ b, where each task is one matrix of c, which is dense. x_n, x_i and x_k are strides."""
    c, a, a_n, a_i, a_k, b, b_n, b_k, m, n, depth = words(arguments, 0, 11)
    for task in range(first, last):
        product(
            c + task * m * n, n, a + task * a_n, a_i, a_k, b + task * b_n, b_k, m, n, depth, ZERO, NEVER, 0
        )
