from functools import partial

import pytest

from dualstream.quality.metrics import compute_tre
from dualstream.registration.pipeline import register_volumes


@pytest.fixture(scope="session")
def register(registration_context):
    return partial(register_volumes, context=registration_context)


@pytest.fixture(scope="session")
def compute_phantom_tre(coarse_phantom):
    return lambda field: compute_tre(field, coarse_phantom.mr_points, coarse_phantom.ct_points).mean()
