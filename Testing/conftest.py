"""Fixtures shared by all tests. They import torch on first use, so tests that do not need it start quickly."""

from pathlib import Path

import numpy as np
import pytest

from dualstream.core.grid import Grid
from dualstream.phantom import make_phantom
from support.factories import make_rotation_matrix

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the real scans in ../shared/data are not part of the repository and are absent here")
    return DATA


@pytest.fixture(params=range(3))
def oblique_grid(request):
    """A seeded oblique, anisotropic, off-origin grid."""
    rng = np.random.default_rng(request.param)
    shape, direction = tuple(rng.integers(12, 20, 3)), make_rotation_matrix(rng.uniform(-40, 40, 3))
    return Grid.from_parts(shape, rng.uniform(2, 6, 3), rng.normal(0, 200, 3), direction)


@pytest.fixture(scope="session")
def coarse_phantom():
    return make_phantom(6.0)


@pytest.fixture(scope="session")
def registration_context():
    from dualstream.registration.context import RegistrationContext

    return RegistrationContext()


@pytest.fixture(scope="session")
def coarse_registration(coarse_phantom, registration_context):
    """The default registration of `coarse_phantom`, with the MR fixed."""
    from dualstream.registration.pipeline import register_volumes

    return register_volumes(coarse_phantom.mr, coarse_phantom.ct, context=registration_context)


@pytest.fixture(scope="session")
def organ_network(registration_context):
    import torch

    return registration_context.get_models(None, torch.device("cpu")).anatomy


@pytest.fixture(scope="session")
def coarse_pair(coarse_phantom, organ_network):
    """`coarse_phantom`, preprocessed and segmented, with the MR as the reference."""
    from support.tensor_factories import make_pair, segment_volume

    return make_pair(*(segment_volume(volume, organ_network) for volume in (coarse_phantom.mr, coarse_phantom.ct)))


@pytest.fixture
def fake_cuda(monkeypatch):
    from support.fake_cuda import install_fake_cuda

    with install_fake_cuda(monkeypatch):
        yield
