"""Reads and validates every input of a request, so that a mistake is reported before any time is spent."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.guidance import ABLATION_KINDS, SIDES, Guidance, Landmarks, Region, Side
from ..core.points import Points
from ..core.provenance import DataLoss
from ..core.segmentation import Segmentation
from ..core.volume import Volume
from ..errors import InputError, attribute_errors
from ..quality.review import Review
from ..quality.tolerances import Tolerances, load_tolerances
from ..settings import Settings
from .guidance import continue_guidance
from .input_loader import AttachedVolume, InputLoader, require_matches
from .request import RegistrationRequest


@dataclass(frozen=True, eq=False, kw_only=True)
class RegistrationInputs:
    fixed: Volume
    moving: Volume
    settings: Settings
    guidance: Guidance
    scan_records: dict[str, Any]
    """The ``grids`` and ``fingerprints`` of the report."""
    fixed_labels: Segmentation | None
    moving_labels: Segmentation | None
    fixed_points: Points | None
    """In the order of their partners in `moving_points`."""
    moving_points: Points | None
    attached_volumes: tuple[AttachedVolume, ...]
    tumor: Region | None
    ablation_zone: Region | None
    guided_before: tuple[str, ...]
    """The kinds of guidance that shaped the previous result and that `guidance` does not contain in full."""
    tolerances: Tolerances
    review: Review
    losses: tuple[DataLoss, ...]
    paths: tuple[Path, ...]

    @property
    def landmark_pairs(self) -> Landmarks | None:
        """The fixed and the moving points that score the result."""
        fixed, moving = self.fixed_points, self.moving_points
        return (fixed.positions, moving.positions) if fixed and moving else None


def read_inputs(request: RegistrationRequest) -> RegistrationInputs:
    """Raise `InputError`, with the request's field as its ``parameter``, for any input that cannot be used."""
    with attribute_errors("tolerances"):
        tolerances = load_tolerances(request.tolerances)
    loader = InputLoader(request)
    fixed, moving = loader.scans.values()
    fixed_labels, moving_labels = (loader.load_optional_labels(side) for side in SIDES)
    if fixed_labels and moving_labels:
        with attribute_errors("fixed_labels"):
            require_matches(fixed_labels, moving_labels)
    fixed_points, moving_points = loader.load_scoring_points()
    tumor, ablation_zone = (loader.load_single_region(name) for name in ABLATION_KINDS)
    if ablation_zone and not tumor:
        raise InputError("an ablation margin also needs `tumor`", parameter="ablation_zone")
    guidance = loader.load_guidance(tumor, ablation_zone)
    guided_before: tuple[str, ...] = ()
    if request.previous is not None:
        guidance, guided_before, dropped_guidance = continue_guidance(guidance, loader.load_previous())
        loader.losses += dropped_guidance
    identification = _describe_scans(loader.scans) if request.identify else {}
    return RegistrationInputs(
        fixed=fixed,
        moving=moving,
        settings=request.settings,
        guidance=guidance,
        scan_records=loader.records,
        fixed_labels=fixed_labels,
        moving_labels=moving_labels,
        fixed_points=fixed_points,
        moving_points=moving_points,
        attached_volumes=tuple(loader.iter_attached_volumes()),
        tumor=tumor,
        ablation_zone=ablation_zone,
        guided_before=guided_before,
        tolerances=tolerances,
        review=Review(request.reviewer, request.comment, request.accuracy_level, identification),
        losses=tuple(dict.fromkeys(loader.losses)),
        paths=request.input_paths,
    )


def _describe_scans(scans: Mapping[Side, Volume]) -> dict[str, str]:
    """Return the patient and series of each scan, or its file name, for a report that is to be filed."""
    entries = {}
    for side, scan in scans.items():
        if identity := scan.identity:
            entries[f"{side.title()} patient"] = [identity.patient_name, identity.patient_id]
            entries[f"{side.title()} series"] = [identity.series_description, identity.series_date, identity.series_uid]
        else:
            entries[f"{side.title()} scan"] = [Path(scan.name).name]
    return {title: ", ".join(filter(None, parts)) for title, parts in entries.items()}
