"""Windows are padded in front, alike on every back end."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from freshbatch import ops
from tests.ops.test_backends import KERNELS, device_for


@pytest.mark.parametrize("name", ["torch", *KERNELS])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32), width=st.integers(1, 9), shift=st.integers(0, 1))
def test_windows_end_in_the_last_column(name, seed, width, shift):
    random, device = np.random.default_rng(seed), device_for(name)
    values, stops = random.integers(1, 2**62, 30), random.integers(0, 31 - shift, 17)
    lengths = np.minimum(stops, random.integers(0, width + 1, 17))
    given = (torch.tensor(array, device=device) for array in (values, stops, lengths))
    own, later, mask = ops.get_backend(name, device).padding.pad_windows(*given, width, shift)
    for found, by in ((own, 0), (later, shift)):
        rows = zip(stops + by, lengths, strict=True)
        assert found.tolist() == [
            [0] * (width - n) + [*values[stop - n : stop]] for stop, n in rows
        ]
    assert torch.equal(mask, own > 0)
