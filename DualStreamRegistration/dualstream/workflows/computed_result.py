"""The result of a registration that has just run, and how it is saved."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.affine import decompose_rigid
from ..core.grid import Grid
from ..core.guidance import ORGAN_NAMES, SIDES, Guidance, Side
from ..core.points import Points
from ..core.provenance import DataLoss
from ..core.result import RegistrationResult
from ..core.segmentation import Segment, Segmentation
from ..core.volume import Volume
from ..io import result_directory
from ..io.images import get_series, write_volume
from ..io.points import write_points
from ..io.segmentations import write_segmentation
from ..io.transforms import write_transform
from ..quality.assessment import Assessment, assess_registration
from ..quality.html import render_report
from ..resampling.transform_pair import TransformPair
from ..resampling.volumes import resample_volume
from .dicom_export import DicomContent, SourcedVolume, assign_modality, write_dicom_objects
from .gate import is_export_allowed
from .guidance import serialize_guidance
from .inputs import AttachedVolume, RegistrationInputs
from .result import Result
from .sources import PathSource

WRITER_THREAD_COUNT = 2
"""ITK releases the GIL, so files are compressed while the next output is computed."""

type FileWriter = Callable[[Path], object]


@dataclass(frozen=True)
class SaveOptions:
    export_failed: bool = False
    """Write doses, contours, points and DICOM objects even if the verdict is ``failed``."""
    nrrd_fields: bool = False
    dicom: bool = True
    """Export DICOM objects onto each scan that is a DICOM series."""
    save_organs: bool = False


class ComputedResult(Result):
    """Its verdict is the pipeline's, capped by the user's own contours and points and by every loss so far."""

    def __init__(self, inputs: RegistrationInputs, registration: RegistrationResult) -> None:
        transforms = TransformPair(registration.fixed_to_moving, registration.moving_to_fixed)
        if inputs.settings.preset == "rigid":
            transforms = TransformPair(registration.rigid_matrix, np.linalg.inv(registration.rigid_matrix))
        record = {"verdict": registration.verdict.level, "tolerances": asdict(inputs.tolerances)}
        super().__init__(transforms, inputs.scan_records | record)
        self.inputs, self.registration = inputs, registration
        self.transform, self.inverse = registration.fixed_to_moving, registration.moving_to_fixed
        self.rigid_matrix = registration.rigid_matrix
        self.confidence, self.estimated_error = registration.confidence, registration.estimated_error
        self.translated = registration.translated and replace(registration.translated, synthetic=True)
        self.report_additions: dict[str, Any] = {}
        # Fixed segmentations that the caller warped onto the moving scan, as drawn and as warped, to be measured too.
        self.inverse_warped_labels: list[tuple[Segmentation, Segmentation]] = []
        self._added_losses: list[DataLoss] = []
        for item in inputs.attached_volumes:
            item_transforms, grid = self._get_route(item.side)
            self._added_losses += item_transforms.find_dose_truncation(item.volume, grid) if item.is_dose else ()

    @property
    def guidance(self) -> Guidance:
        return self.inputs.guidance

    @cached_property
    def warped(self) -> Volume:
        """The moving scan on the fixed scan's grid."""
        return self.transforms.warp_image(self.inputs.moving, self.inputs.fixed.grid)

    @cached_property
    def labels(self) -> Segmentation | None:
        """The moving labels on the fixed scan's grid, which is enlarged where they reach beyond it."""
        labels = self.inputs.moving_labels
        return labels and self.transforms.warp_segmentation(labels, self.inputs.fixed.grid)

    @cached_property
    def points(self) -> Points | None:
        """The moving points on the fixed scan, or else the points of the moving structure set."""
        if self.inputs.moving_points:
            return self.transforms.warp_points(self.inputs.moving_points)
        return self.labels.points if self.labels else None

    @cached_property
    def organs(self) -> dict[Side, Segmentation]:
        """The automatic organ segmentation of each scan, in that scan's coordinates."""
        segments = [Segment(name, value) for value, name in enumerate(ORGAN_NAMES, 1)]
        return {
            side: Segmentation(
                (labels,), tuple(segment for segment in segments if segment.value in labels.voxels), is_automatic=True
            )
            for side, labels in zip(SIDES, self.registration.organ_labels, strict=True)
        }

    @property
    def losses(self) -> tuple[DataLoss, ...]:
        """Everything that was dropped, truncated or interpolated in reading, warping and export."""
        return tuple(
            dict.fromkeys((*self.inputs.losses, *(self.labels.losses if self.labels else ()), *self._added_losses))
        )

    def add_losses(self, losses: Iterable[DataLoss]) -> None:
        """Take ``losses`` into the verdict and the report."""
        self._added_losses += losses

    @cached_property
    def _measurements(self) -> Assessment:
        inputs = self.inputs
        return assess_registration(
            self.registration,
            inputs.fixed,
            inputs.moving,
            fixed_labels=inputs.fixed_labels,
            moving_labels=inputs.moving_labels,
            warped_labels=self.labels,
            inverse_warped_labels=self.inverse_warped_labels,
            landmarks=inputs.landmark_pairs,
            guidance=inputs.guidance,
            guided_before=inputs.guided_before,
            tumor=inputs.ablation_zone and inputs.tumor,
            ablation_zone=inputs.ablation_zone,
            tolerances=inputs.tolerances,
        )

    @property
    def quality(self) -> Assessment:
        return self._measurements.add_losses(self.losses)

    @property
    def report(self) -> dict[str, Any]:
        center = self.inputs.fixed.grid.centre
        translation_mm, rotation_degrees = decompose_rigid(self.rigid_matrix, center)
        rigid = {
            "matrix": self.rigid_matrix.tolist(),
            "center": center.round(3).tolist(),
            "translation_mm": np.round(translation_mm, 3).tolist(),
            "rotation_degrees": np.round(rotation_degrees, 3).tolist(),
        }
        additions = {"rigid": rigid, "guided_before": list(self.inputs.guided_before), **self.report_additions}
        return self.registration.report | self.inputs.scan_records | additions | self.quality.to_report()

    def render_page(self) -> str:
        """Return the content of ``report.html``."""
        return render_report(self.quality, self.inputs.review)

    def save(
        self,
        out: PathSource,
        overwrite: bool = False,
        export_failed: bool = False,
        nrrd_fields: bool = False,
        *,
        dicom: bool = True,
        save_organs: bool = False,
    ) -> None:
        """Write the result directory ``out``, completely or not at all. See `SaveOptions` for the options."""
        with result_directory.stage_result(Path(out), overwrite, self.inputs.paths) as staging_directory:
            self.write_files(staging_directory, SaveOptions(export_failed, nrrd_fields, dicom, save_organs))

    def write_files(self, directory: Path, options: SaveOptions) -> None:
        """Write every file into an empty staging ``directory``."""
        with ThreadPoolExecutor(WRITER_THREAD_COUNT) as pool:
            writes = [pool.submit(write, directory / name) for name, write in self._iter_files(directory, options)]
            # The report comes after the export, since it lists the export's losses.
            (directory / result_directory.REPORT_PAGE).write_text(self.render_page(), "utf-8", "replace")
            for write in writes:
                write.result()
        (directory / result_directory.REPORT).write_text(json.dumps(self.report, indent=2) + "\n")

    def _iter_files(self, directory: Path, options: SaveOptions) -> Iterator[tuple[str, FileWriter]]:
        transforms = {
            result_directory.TRANSFORM: self.transforms.fixed_to_moving,
            result_directory.INVERSE: self.transforms.moving_to_fixed,
            result_directory.RIGID: self.rigid_matrix,
            result_directory.NRRD_TRANSFORM: self.transform if options.nrrd_fields else None,
            result_directory.NRRD_INVERSE: self.inverse if options.nrrd_fields else None,
        }
        yield from ((name, partial(write_transform, value)) for name, value in transforms.items() if value is not None)
        volumes = {
            result_directory.WARPED: self.warped,
            result_directory.TRANSLATED: self.translated,
            result_directory.CONFIDENCE: self.confidence,
            result_directory.ESTIMATED_ERROR: self.estimated_error,
        }
        yield from ((name, partial(write_volume, volume)) for name, volume in volumes.items() if volume)
        if guidance := serialize_guidance(self.guidance):
            yield result_directory.GUIDANCE, lambda path: path.write_bytes(guidance)
        for side, organs in self.organs.items() if options.save_organs else ():
            if organs.segments:
                yield f"{side}_organs.seg.nrrd", partial(write_segmentation, organs)
        is_exported = is_export_allowed(self.registration.verdict.level, options.export_failed)
        attachments = [(item, self._warp_attachment(item)) for item in self.inputs.attached_volumes]
        counts: Counter[str] = Counter()
        for item, warped in attachments:
            stem = f"{'inverse_' * (item.side == 'fixed')}warped_{'dose' if item.is_dose else 'image'}"
            counts[stem] += 1
            if is_exported or not item.is_dose:
                yield f"{stem}_{counts[stem]}.nii.gz", partial(write_volume, warped)
        if is_exported:
            yield from self._iter_label_files()
        if is_exported and options.dicom:
            self._export_dicom(directory / result_directory.DICOM_DIRECTORY, attachments)

    def _iter_label_files(self) -> Iterator[tuple[str, FileWriter]]:
        if self.labels and self.labels.named:
            yield result_directory.SEGMENTATION, partial(write_segmentation, self.labels)
        elif self.labels:
            yield result_directory.LABEL_MAP, partial(write_segmentation, self.labels)
            cropped = resample_volume(self.labels.layers[0], self.warped.grid, nearest=True)
            yield result_directory.CROPPED_LABEL_MAP, partial(write_volume, cropped)
        if self.points:
            names = result_directory.POINT_FILES
            yield names.get(Path(self.points.name).suffix.lower(), names[".json"]), partial(write_points, self.points)

    def _get_route(self, side: Side) -> tuple[TransformPair, Grid]:
        """Return the transforms that warp data of the ``side`` scan, and the other scan's grid."""
        if side == "fixed":
            return self.transforms.reverse(), self.inputs.moving.grid
        return self.transforms, self.inputs.fixed.grid

    def _warp_attachment(self, item: AttachedVolume) -> Volume:
        transforms, grid = self._get_route(item.side)
        return (transforms.warp_dose if item.is_dose else transforms.warp_image)(item.volume, grid)

    def _export_dicom(self, directory: Path, attachments: list[tuple[AttachedVolume, Volume]]) -> None:
        def select_volumes(side: Side, is_dose: bool) -> tuple[SourcedVolume, ...]:
            selected = (pair for pair in attachments if (pair[0].side, pair[0].is_dose) == (side, is_dose))
            return tuple(SourcedVolume(warped, get_series(item.volume)) for item, warped in selected)

        label_identity = self.inputs.moving_labels.identity if self.inputs.moving_labels else None
        content = DicomContent(
            fixed_to_moving=self.transforms.fixed_to_moving,
            rigid_matrix=self.rigid_matrix,
            warped=assign_modality(self.warped, self.inputs.moving, self.registration.report["modalities"]["moving"]),
            segmentation=self.labels,
            write_seg=label_identity is not None and label_identity.modality == "SEG",
            doses=select_volumes("moving", is_dose=True),
            images=select_volumes("moving", is_dose=False),
            on_moving=DicomContent(
                doses=select_volumes("fixed", is_dose=True), images=select_volumes("fixed", is_dose=False)
            ),
        )
        fixed_series, moving_series = get_series(self.inputs.fixed), get_series(self.inputs.moving)
        self.add_losses(write_dicom_objects(directory, fixed_series, moving_series, content))
