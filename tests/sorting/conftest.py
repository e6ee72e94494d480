import zlib

import numpy as np
import pytest


@pytest.fixture
def rng(request):
    """Each test draws cases of its own on each device, so together they cover more."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
