import pytest

from dualstream.phantom import make_phantom
from support.fake_pipeline import make_registration_result


@pytest.fixture(scope="session")
def quality_phantom():
    return make_phantom(6.0)


@pytest.fixture(scope="session")
def phantom_registration(quality_phantom):
    """The ground-truth transform of the phantom, with the MR fixed."""
    return make_registration_result(quality_phantom.mr, quality_phantom.ct, quality_phantom.mr_to_ct, spacing_mm=10.0)
