"""The entry point of the quality checks: measures a registration and gives its final verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from ..core.field import Field
from ..core.grid_operations import make_slices
from ..core.guidance import Guidance, Landmarks, Region
from ..core.provenance import DataLoss
from ..core.result import RegistrationResult, Verdict
from ..core.segmentation import Segmentation
from ..core.volume import Volume
from .margin import AblationMargin, compute_margin, create_margin_rows, format_direction
from .metrics import compute_jacobian_determinant
from .structures import Structure, collect_structures, crop_mask
from .table import Measure, Row, create_row, select_rows
from .tg132 import RegisteredPair, measure_field, measure_landmarks, measure_structure
from .tolerances import Tolerances
from .verdict import cap_verdict

_MEASURES_BY_GUIDANCE = {
    "contours": (Measure.DICE, Measure.MEAN_SURFACE_DISTANCE, Measure.HD95, Measure.VOLUME_CHANGE),
    "rigid": (Measure.VOLUME_CHANGE,),
    "landmarks": (Measure.MEAN_TRE, Measure.MAX_TRE),
}
"""The measures that each kind of guidance improves by construction."""


@dataclass(frozen=True, eq=False)
class Assessment:
    """The measurements of one registration."""

    pair: RegisteredPair
    tolerances: Tolerances
    jacobian: Volume
    """The determinant of the transform from fixed to moving, on the bounding box of the overlap."""
    structure_rows: list[tuple[Structure, list[Row]]]
    """Each structure with its measured rows."""
    other_rows: list[Row]
    """The rows of the field, the landmarks, the margin and the losses."""
    margin: AblationMargin | None
    losses: tuple[DataLoss, ...] = ()

    def add_losses(self, losses: Iterable[DataLoss]) -> Self:
        """Return a copy that also reports what reading, warping or export lost."""
        new_losses = [loss for loss in dict.fromkeys(losses) if loss not in self.losses]
        # A plain label map calls the structure "label 3" by its value alone.
        names = {f"{prefix}{loss.structure}" for loss in new_losses if loss.caps_verdict for prefix in ("", "label ")}
        return replace(
            self,
            structure_rows=[_mark_lost(*entry) if entry[0].name in names else entry for entry in self.structure_rows],
            other_rows=[*self.other_rows, *map(_create_loss_row, new_losses)],
            losses=(*self.losses, *new_losses),
        )

    @property
    def rows(self) -> list[Row]:
        """The whole quality table."""
        return self.other_rows + [row for _, rows in self.structure_rows for row in rows]

    @property
    def verdict(self) -> Verdict:
        """The final verdict: that of the registration, capped by `rows` and `losses`."""
        return cap_verdict(self.pair.registration.verdict, self.rows, self.losses)

    def to_report(self) -> dict[str, Any]:
        """Return the entries that ``report.json`` gains or replaces, as JSON values."""
        verdict = self.verdict
        return {
            "verdict": verdict.level,
            "reasons": list(verdict.reasons),
            "quality": self.rows,
            "tolerances": asdict(self.tolerances),
            "ablation_margin": self.margin and _serialize_margin(self.margin),
        }


def assess_registration(
    registration: RegistrationResult,
    fixed: Volume,
    moving: Volume,
    *,
    fixed_labels: Segmentation | None = None,
    moving_labels: Segmentation | None = None,
    warped_labels: Segmentation | None = None,
    inverse_warped_labels: Sequence[tuple[Segmentation, Segmentation]] = (),
    landmarks: Landmarks | None = None,
    guidance: Guidance | None = None,
    guided_before: Sequence[str] = (),
    tumor: Region | None = None,
    ablation_zone: Region | None = None,
    tolerances: Tolerances | None = None,
) -> Assessment:
    """Measure ``registration`` of the scans ``fixed`` and ``moving``.

    Args:
        fixed_labels, moving_labels: Segments as drawn. Those of one name are compared.
        warped_labels: ``moving_labels`` as they are written, with the same segments in the same order.
        inverse_warped_labels: Fixed segmentations that go onto the moving scan, each as drawn and as written.
        guidance: What guided the run. Rows that depend on it are marked as not independent.
        guided_before: The kinds of guidance of the result that this run corrects.
        tumor, ablation_zone: If both are given, the margin between them is measured.
        tolerances: ``None`` selects the defaults.
    """
    pair, guidance = RegisteredPair(registration, fixed, moving), guidance or Guidance()
    tolerances = (tolerances or Tolerances()).resolve_distances(float(max(*fixed.grid.spacing, *moving.grid.spacing)))
    jacobian = compute_jacobian_determinant(_crop_field(registration.fixed_to_moving, pair.get_overlap_mask()))
    margin = compute_margin(pair, tumor, ablation_zone, tolerances.min_margin_mm) if tumor and ablation_zone else None
    other_rows = [
        *measure_field(pair, jacobian, tolerances),
        *measure_landmarks(pair, landmarks, guidance.landmarks, tolerances),
        *(create_margin_rows(margin, tolerances) if margin else ()),
    ]
    structure_rows = []
    structures = collect_structures(fixed_labels, moving_labels, warped_labels, inverse_warped_labels, guidance, tumor)
    for structure in structures:
        rows = list(measure_structure(pair, structure, tolerances))
        is_lost = any(not row["within"] for row in select_rows(rows, Measure.WARPED_VOLUME))
        structure_rows.append(_mark_lost(structure, rows) if is_lost else (structure, rows))
    guided_measures = {measure for kind in guided_before for measure in _MEASURES_BY_GUIDANCE.get(kind, ())}
    for row in other_rows + [row for _, rows in structure_rows for row in rows]:
        row["independent"] &= row["measure"] not in guided_measures
    assessment = Assessment(pair, tolerances, jacobian, structure_rows, other_rows, margin)
    return assessment.add_losses(margin.losses if margin else ())


def _mark_lost(structure: Structure, rows: list[Row]) -> tuple[Structure, list[Row]]:
    """Return copies in which no row is within tolerance, because the rows describe the structure as it was drawn."""
    return replace(structure, is_lost=True), [{**row, "within": None} if row["within"] else row for row in rows]


def _create_loss_row(loss: DataLoss) -> Row:
    row = create_row(Measure.DATA_LOSS, None, within=False if loss.caps_verdict else None, note=loss.message)
    return {**row, "structure": loss.structure}


def _crop_field(field: Field, mask: Volume) -> Field:
    mask = crop_mask(mask)
    if not mask.voxels.any():
        return field
    bounds = field.grid.get_index_box(mask.grid.get_corners(), float(field.grid.spacing.max()))
    return Field(field.vectors[make_slices(*bounds)], field.grid.get_subgrid(*bounds))


def _serialize_margin(margin: AblationMargin) -> dict[str, Any]:
    return {
        "minimal_mm": round(margin.minimal_mm, 2),
        "direction": format_direction(margin.direction),
        "direction_lps": margin.direction.round(3).tolist(),
        "fixed_position_lps": margin.fixed_position.round(1).tolist(),
        "surface_below_percent": round(margin.surface_below_percent, 1),
        "uncovered_ml": round(margin.uncovered_ml, 3),
        "estimated_error_mm": margin.estimated_error_mm and round(margin.estimated_error_mm, 2),
    }
