"""Away from the padding, a tile moves the last tile's pointers instead of making its own."""

import numpy as np
import pytest

import qkern
from qkern._backends.native import runs_natively
from qkern._verify.case import between, first_difference, pick
from qkern._verify.layers import conv_case, random_geometry, random_image, random_weight


@pytest.mark.parametrize("name", [*filter(runs_natively, qkern.targets())])
@pytest.mark.parametrize("seed", range(4))
def test_any_geometry_with_many_tiles_in_a_row(name, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        kernel, groups = (between(rng, 1, 4), between(rng, 1, 4)), pick(rng, [1, 1, 2])
        options, (height, width) = random_geometry(rng, kernel)
        inputs, outputs = pick(rng, [2, 3, 16, 33]), pick(rng, [5, 16, 64])
        shape = (between(rng, 1, 2), groups * inputs, height, width + between(rng, 10, 130))
        weight = random_weight(rng, (groups * outputs, inputs, *kernel))
        case = conv_case(rng, random_image(rng, shape), weight, groups=groups, **options)
        with qkern.target(name):
            assert not first_difference(case.run(), case.expected), case.description
