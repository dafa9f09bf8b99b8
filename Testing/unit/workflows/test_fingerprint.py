from dataclasses import replace

import pytest

from dualstream.core.points import Points
from dualstream.core.provenance import DicomIdentity
from dualstream.errors import InputError
from dualstream.workflows.fingerprint import compute_fingerprint, find_side, validate_side
from support.factories import make_scan
from support.known_pair import FIXED_GRID, FIXED_POINTS, MOVING_GRID

FIXED_IDENTITY = DicomIdentity("A", "1.2.1", "CT", "1.3.1")


def make_points(identity):
    return Points(FIXED_POINTS, identity=identity)


def make_report(moving_identity):
    fixed = replace(make_scan(FIXED_GRID), identity=FIXED_IDENTITY)
    moving = replace(make_scan(MOVING_GRID), identity=moving_identity)
    return {"fingerprints": {"fixed": compute_fingerprint(fixed), "moving": compute_fingerprint(moving)}}


def test_compute_fingerprint_shares_no_digest_between_results():
    first, second = (compute_fingerprint(make_scan(FIXED_GRID), FIXED_IDENTITY) for _ in range(2))
    assert not set(first.values()) & set(second.values())


@pytest.mark.parametrize(
    ("moving_identity", "data_identity", "expected"),
    [
        (DicomIdentity("A", "1.2.2"), DicomIdentity("A", "1.2.2"), ("moving", "DICOM frame of reference")),
        (DicomIdentity("A", "1.2.1"), DicomIdentity("A", "1.2.1"), None),
        (DicomIdentity("A", "1.2.1"), DicomIdentity("A", "1.2.1", "RTSTRUCT", "1.3.1"), ("fixed", "DICOM series")),
        (DicomIdentity("B"), DicomIdentity("B"), ("moving", "patient ID")),
        (None, DicomIdentity("A", "1.2.9"), None),
    ],
    ids=["own frame", "shared frame", "referenced series", "two patients", "moving scan is not DICOM"],
)
def test_find_side_uses_only_distinguishing_evidence(moving_identity, data_identity, expected):
    assert find_side(make_report(moving_identity), make_points(data_identity)) == expected


def test_validate_side_refuses_opposite_scan_despite_allow_different_patients():
    with pytest.raises(InputError, match="of the fixed scan"):
        validate_side(
            make_report(None), "moving", make_points(FIXED_IDENTITY), allow_different_patients=True, remedy=""
        )
