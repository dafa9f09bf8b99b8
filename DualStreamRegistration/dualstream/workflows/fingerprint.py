"""Salted fingerprints by which a result recognises its scans, without storing an identifier.

The functions take a result's report, of which they read ``fingerprints`` and ``grids``. Either may be absent.
"""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.grid import Grid
from ..core.grid_operations import contains_points, deserialize_grid
from ..core.guidance import OPPOSITE_SIDE, SIDES, Side
from ..core.points import Points
from ..core.provenance import DicomIdentity
from ..core.segmentation import Segmentation, SpatialData
from ..core.volume import Volume
from ..errors import InputError
from ..resampling.volumes import find_lattice_offset

SAME_GRID_TOLERANCE_MM = 0.1
CONTENT_SAMPLES_PER_AXIS = 64
OVERLAP_SAMPLE_SHAPE = (32, 32, 32)
DIGEST_LENGTHS = {"content": 32, "series": 16, "frame_of_reference": 16, "patient": 5}
"""Hexadecimal digits, strongest evidence first. Patient IDs are few enough to enumerate, so their digest is truncated
until it matches one ID in a million rather than only the true one."""
_EVIDENCE = {
    "content": "voxel values",
    "series": "DICOM series",
    "frame_of_reference": "DICOM frame of reference",
    "patient": "patient ID",
}

type Report = Mapping[str, Any]


def compute_fingerprint(
    volume: Volume | None = None, identity: DicomIdentity | None = None, salt: str | None = None
) -> dict[str, str]:
    """Return ``salt`` and a digest of each known property. ``identity`` defaults to that of ``volume``."""
    salt = salt or secrets.token_hex(16)
    identity = identity or (volume and volume.identity) or DicomIdentity()
    values = {
        "content": _sample_content(volume) if volume else b"",
        "series": identity.series_uid.encode(),
        "frame_of_reference": identity.frame_of_reference_uid.encode(),
        "patient": identity.patient_id.strip().encode(errors="replace"),
    }
    digests = {key: hashlib.sha256(salt.encode() + value).hexdigest() for key, value in values.items() if value}
    return {"salt": salt} | {key: digest[: DIGEST_LENGTHS[key]] for key, digest in digests.items()}


def compare_fingerprint(report: Report, side: Side, data: SpatialData) -> dict[str, bool]:
    """Return whether each property matches the ``side`` scan's, for the properties that are known of both."""
    stored = report.get("fingerprints", {}).get(side, {})
    actual = compute_fingerprint(data if isinstance(data, Volume) else None, data.identity, stored.get("salt"))
    return {key: stored[key] == actual[key] for key in DIGEST_LENGTHS if key in stored and key in actual}


def get_scan_grid(report: Report, side: Side) -> Grid:
    return deserialize_grid(report["grids"][side])


def find_side(report: Report, data: SpatialData, use_grid: bool = False) -> tuple[Side, str] | None:
    """Return the scan that ``data`` belongs to and the property that shows it, or ``None`` if none does.

    With ``use_grid``, the weakest evidence counts too: that it is on the voxel lattice of exactly one scan.
    """
    matches = {side: compare_fingerprint(report, side, data) for side in SIDES}
    for key, evidence in _EVIDENCE.items():
        sides = [side for side in SIDES if matches[side].get(key)]
        # A scan without a patient ID is presumably of the same patient as the other.
        if len(sides) == 1 and (key != "patient" or key in matches[OPPOSITE_SIDE[sides[0]]]):
            return sides[0], evidence
    if not use_grid or isinstance(data, Points) or "grids" not in report:
        return None
    sides = [side for side in SIDES if find_lattice_offset(get_scan_grid(report, side), data.grid) is not None]
    return (sides[0], "voxel grid") if len(sides) == 1 else None


def validate_side(
    report: Report, side: Side, data: SpatialData, allow_different_patients: bool, remedy: str, use_grid: bool = False
) -> None:
    """Raise `InputError` if ``data`` lies outside the ``side`` scan, or shows that it belongs to another one.

    ``allow_different_patients`` accepts an unknown patient or frame of reference, but never the opposite scan.
    """
    own, opposite = (compare_fingerprint(report, scan, data) for scan in (side, OPPOSITE_SIDE[side]))
    patient_matches = [matches["patient"] for matches in (own, opposite) if "patient" in matches]
    if patient_matches and not any(patient_matches) and not allow_different_patients:
        raise _make_patient_error("its patient ID differs from that of the registered scans", data.name)
    if (found := find_side(report, data, use_grid)) and found[0] != side:
        if found[1] == "voxel grid":
            remedy += f", or give the {side} scan as `drawn_on`"
        message = f"it has the {found[1]} of the {found[0]} scan, but must belong to the {side} scan; {remedy}"
        raise InputError(message, path=data.name)
    if own.get("frame_of_reference") is False and not allow_different_patients:
        raise InputError(
            f"its DICOM frame of reference differs from that of the {side} scan; register the scan that it belongs "
            "to, or set `allow_different_patients` if the coordinates are the same",
            path=data.name,
        )
    if "grids" in report and not _overlaps_grid(data, get_scan_grid(report, side)):
        remedy += ", or else check that LPS is not taken for RAS" * isinstance(data, Points)
        raise InputError(f"it lies outside the {side} scan; if it belongs to the other scan, {remedy}", path=data.name)


def validate_same_pair(report: Report, fixed: Volume, moving: Volume, remedy: str) -> None:
    """Raise `InputError` unless the result is of these two scans, in this order."""
    for side, scan in zip(SIDES, (fixed, moving), strict=True):
        is_same_grid = "grids" not in report or get_scan_grid(report, side).matches(scan.grid, SAME_GRID_TOLERANCE_MM)
        if not (is_same_grid and compare_fingerprint(report, side, scan).get("content", True)):
            is_swapped = compare_fingerprint(report, OPPOSITE_SIDE[side], scan).get("content")
            cause = "the fixed and the moving scan exchanged" if is_swapped else f"another {side} scan"
            raise InputError(f"this result has {cause}; {remedy}")


def validate_same_patient(first: DicomIdentity | None, second: DicomIdentity | None, name: str | None = None) -> None:
    if first and second and first.patient_id.strip() != second.patient_id.strip():
        raise _make_patient_error("the two DICOM inputs have different patient IDs", name)


def _make_patient_error(cause: str, name: str | None) -> InputError:
    message = f"{cause}; set `allow_different_patients` if that is intended"
    return InputError(message, path=name, parameter="allow_different_patients")


def _overlaps_grid(data: SpatialData, grid: Grid) -> bool:
    if isinstance(data, Points):
        positions = data.positions
    elif isinstance(data, Segmentation):
        positions = data.get_occupied_cell_centers()[0]
        positions = np.vstack([positions, data.points.positions]) if data.points else positions
    else:
        positions = data.grid.with_shape(OVERLAP_SAMPLE_SHAPE).points()
    return bool(contains_points(grid, positions).any())


def _sample_content(volume: Volume) -> bytes:
    """Sample the voxels in a way that does not depend on the file's data type or axis order."""
    direction = volume.grid.direction[:, ::-1]
    world_axes = np.abs(direction).argmax(0)
    flipped_axes = np.flatnonzero(direction[world_axes, range(3)] < 0)
    voxels = np.flip(volume.voxels, tuple(flipped_axes)).transpose(np.argsort(world_axes))
    samples = voxels[*(slice(None, None, -(-size // CONTENT_SAMPLES_PER_AXIS)) for size in voxels.shape)]
    # Adding zero turns -0.0 into 0.0.
    return (np.nan_to_num(samples.astype("<f4")) + 0).tobytes()
