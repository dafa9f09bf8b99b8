import pytest

from dualstream import read_volume
from support.dicom_factories import save_series
from support.factories import make_oblique_grid, make_scan


@pytest.fixture(scope="session")
def dicom_ct(tmp_path_factory):
    """A CT of 16 slices of 4 mm, read from DICOM. A slice has 37 x 41 pixels, which is no multiple of 8."""
    grid = make_oblique_grid((16, 37, 41), (2.5, 2.0, 4.0))
    return read_volume(
        save_series(
            make_scan(grid), tmp_path_factory.mktemp("ct"), PatientName="Müller", SpecificCharacterSet="ISO_IR 100"
        )
    )


@pytest.fixture(scope="session")
def dicom_mr(tmp_path_factory):
    """An MR of the same patient in another study and frame of reference."""
    grid = make_oblique_grid(degrees=(-5, 10, -15), center=(230, -80, -190))
    return read_volume(save_series(make_scan(grid), tmp_path_factory.mktemp("mr"), "MR"))
