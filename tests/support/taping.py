"""The check of anything that goes on a tape."""

from unittest import mock

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from covey.marl.kernels.calling import computing
from covey.marl.recording import tape


def assert_replay_is_faithful(work):
    """Replaying gives the bits of recording anew, as a resumed run does, and plain torch's numbers."""
    with computing():
        replayed = work()
        with mock.patch.object(tape._Tape, "is_valid", return_value=False):
            assert_close(replayed, work(), rtol=0, atol=0)
    with computing(taped=False):
        plain = work()
    for found, wanted in zip(tree_leaves(replayed), tree_leaves(plain), strict=True):
        found, wanted = (torch.as_tensor(x).double() for x in (found, wanted))
        assert (found - wanted).norm() <= 2e-3 * wanted.norm() + 1e-6
