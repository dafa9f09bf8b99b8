"""The registration pipeline: from two volumes to a transform, its inverse and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..core.guidance import Guidance
from ..core.result import REPORT_FORMAT, ProgressCallback, RegistrationResult, Verdict
from ..core.validation import validate_scan
from ..core.volume import Volume
from ..errors import DualStreamError
from ..phantom import make_phantom
from ..settings import Settings
from ..tensor_ops.device import Device, select_cpu, select_device
from ..tensor_ops.image import TensorImage
from ..tensor_ops.transform import DeformableTransform
from ..version import __version__
from .alignment import Alignment, align_pair
from .constraints import Constraints
from .context import RegistrationContext
from .diagnostics import Diagnostics, compute_diagnostics
from .dual_stream import run_streams
from .image_translation import translate_floating_scan
from .instance_optimization import refine_transform
from .organ_segmentation import segment_organs
from .organ_weights import compute_organ_weights, shows_abdomen
from .output_fields import finalize_transform, invert_transform, make_output_grid, sample_field
from .output_maps import fit_rigid_part, make_organ_labels, warp_maps_to_floating
from .parameters.organ_weights import MAX_ANATOMY_MISMATCH
from .parameters.refinement import FAST_LEVELS, LEVELS, Level
from .preprocessing.scan import preprocess_scan
from .roles import ImageRoles
from .scan_pair import ScanPair
from .timer import StageTimer
from .verdict import RunSummary, compute_verdict

WARM_UP_SPACING_MM = 6.0


@dataclass(frozen=True)
class PipelineConfig:
    """The stages that run."""

    organs: bool = True
    """Whether the organ maps enter the objective."""
    rigid: bool = False
    translate: bool = True
    network: str | None = "streams"
    """The weights of the two streams, or ``None`` to omit them."""
    field: str = "phi_os"
    """The output of the streams that is used."""
    levels: Sequence[Level] = LEVELS
    """Of the instance optimisation, which is omitted if there are none."""


PRESET_CONFIGS = {
    "accurate": PipelineConfig(),
    "fast": PipelineConfig(levels=FAST_LEVELS),
    "paper": PipelineConfig(network="paper", levels=()),
    "rigid": PipelineConfig(rigid=True, translate=False, network=None, levels=()),
}


def register_volumes(
    fixed: Volume,
    moving: Volume,
    settings: Settings | None = None,
    guidance: Guidance | None = None,
    progress: ProgressCallback | None = None,
    context: RegistrationContext | None = None,
    config: PipelineConfig | None = None,
) -> RegistrationResult:
    """Register ``moving`` to ``fixed``.

    Args:
        context: Keeps the networks loaded between calls. Without one, they are loaded for this call alone.
        config: Replaces the stages of ``settings.preset``, for ablations.
    """
    settings, context = settings or Settings(), context or RegistrationContext(cache_scans=False)
    inputs = fixed, moving, settings, guidance or Guidance(), config or PRESET_CONFIGS[settings.preset], context
    try:
        return _Registration(*inputs, select_device(settings.device), progress).run()
    except torch.cuda.OutOfMemoryError:
        pass  # Leaving the handler frees the tensors that its traceback holds.
    context.release_memory()
    if settings.device != "auto":
        raise DualStreamError("the GPU ran out of memory; free some, or choose 'auto' or 'cpu'", parameter="device")
    return _Registration(*inputs, select_cpu("the GPU ran out of memory"), progress).run()


def warm_up(settings: Settings, context: RegistrationContext) -> None:
    """Load the networks of ``settings`` into ``context``. On a GPU, also load the kernels, by registering a phantom."""
    device = select_device(settings.device).torch
    models = context.get_models(settings.weights, device)
    for name in ("anatomy", "translation", PRESET_CONFIGS[settings.preset].network or "streams"):
        getattr(models, name)
    if device.type == "cuda":
        phantom = make_phantom(WARM_UP_SPACING_MM)
        register_volumes(phantom.mr, phantom.ct, settings, context=context)


class _Registration:
    """One run. Between the constructor and `_make_result`, everything is in terms of reference and floating."""

    def __init__(
        self,
        fixed: Volume,
        moving: Volume,
        settings: Settings,
        guidance: Guidance,
        config: PipelineConfig,
        context: RegistrationContext,
        device: Device,
        progress: ProgressCallback | None,
    ) -> None:
        self.settings, self.config, self.context, self.device = settings, config, context, device
        self.timer = StageTimer(progress, device.torch)
        self.timer.start_stage("prepare")
        validate_scan(fixed)
        validate_scan(moving)
        self.models = context.get_models(settings.weights, device.torch)
        self.used_networks = ["anatomy"]
        self.roles = ImageRoles.from_volumes(fixed, moving)
        self.volumes = self.roles.swap_if_reversed(fixed, moving)
        self.guidance = self.roles.convert_guidance(guidance, device.torch)

    @torch.no_grad()
    def run(self) -> RegistrationResult:
        pair = self._preprocess_scans()
        constraints = Constraints(self.guidance, pair)
        alignment = self._align_scans(pair, constraints)
        pair = self._translate_floating_scan(alignment)
        transform, streams = self._run_streams(pair, alignment)
        transform = self._refine_transform(pair, transform, streams, alignment, constraints)
        transform, inverse = self._finalize_transform(pair, transform, constraints)
        diagnostics, verdict = self._assess_transform(pair, transform, inverse, streams, alignment, constraints)
        return self._make_result(pair, transform, inverse, streams, diagnostics, verdict)

    def _preprocess_scans(self) -> ScanPair:
        if self.guidance.previous and (cached := self.context.get_cached_pair(self.volumes)):
            return ScanPair(*cached.scans, compute_organ_weights(*cached.scans), translated=cached.translated)
        scans = [preprocess_scan(volume, self.device.torch) for volume in self.volumes]
        self.timer.start_stage("anatomy")
        reference, floating = (segment_organs(scan, self.models.anatomy) for scan in scans)
        return ScanPair(reference, floating, compute_organ_weights(reference, floating))

    def _align_scans(self, pair: ScanPair, constraints: Constraints) -> Alignment:
        self.timer.start_stage("align")
        return align_pair(pair, constraints, self.models.anatomy, self.config.rigid, self.config.organs)

    def _translate_floating_scan(self, alignment: Alignment) -> ScanPair:
        pair, matrix = alignment.pair, alignment.transform.matrix
        is_cached = alignment.is_correction and pair.translated
        if self.config.translate and pair.floating.modality != pair.reference.modality and not is_cached:
            self.timer.start_stage("translate")
            pair = translate_floating_scan(pair, matrix, self.models.translation)
        self.used_networks += ["translation"] if pair.translated else []
        self.context.cache_pair(self.volumes, pair)
        return pair

    def _run_streams(
        self, pair: ScanPair, alignment: Alignment
    ) -> tuple[DeformableTransform, dict[str, DeformableTransform]]:
        # The streams were trained on abdomens, and are harmful elsewhere.
        if not self.config.network or alignment.is_correction or not shows_abdomen(pair):
            return alignment.transform, {}
        self.timer.start_stage("streams")
        self.used_networks.append(self.config.network)
        network = getattr(self.models, self.config.network)
        streams = run_streams(pair, alignment.transform, network, float(alignment.anatomy_mismatch))
        return streams[self.config.field], streams

    def _refine_transform(
        self,
        pair: ScanPair,
        transform: DeformableTransform,
        streams: dict[str, DeformableTransform],
        alignment: Alignment,
        constraints: Constraints,
    ) -> DeformableTransform:
        if not (self.config.levels or alignment.is_correction):
            return transform
        self.timer.start_stage("refine")
        start = constraints.project_transform(transform, pair)
        levels = LEVELS if alignment.is_correction else self.config.levels
        # Guidance that has changed the start is not in the streams' layers.
        layers = [streams[name].displacement for name in ("cavity", "wall") if name in streams and start is transform]
        return refine_transform(
            constraints.add_contours(pair), start, alignment.anatomy_mismatch, alignment.is_correction, levels, layers
        )

    def _finalize_transform(
        self, pair: ScanPair, transform: DeformableTransform, constraints: Constraints
    ) -> tuple[DeformableTransform, DeformableTransform]:
        self.timer.start_stage("compose")
        transform = finalize_transform(constraints.project_transform(transform, pair, self.config.rigid))
        return transform, invert_transform(transform)

    def _assess_transform(
        self,
        pair: ScanPair,
        transform: DeformableTransform,
        inverse: DeformableTransform,
        streams: dict[str, DeformableTransform],
        alignment: Alignment,
        constraints: Constraints,
    ) -> tuple[Diagnostics, Verdict]:
        self.timer.start_stage("verdict")
        is_refined, focus_name = bool(self.config.levels) or alignment.is_correction, constraints.get_focus_name(pair)
        diagnostics = compute_diagnostics(pair, transform, inverse, streams, focus_name, is_refined)
        warnings = constraints.list_violations(transform, pair, alignment.is_initial_discarded)
        if not is_refined:
            warnings.append("This preset does not refine its result, so errors of several millimetres are usual.")
            if self.config.network and not streams:
                warnings.append("Neither scan shows an abdomen, so the streams did not run and the result is affine.")
        if alignment.anatomy_mismatch > MAX_ANATOMY_MISMATCH:
            warnings.append("The anatomy differs more than within one patient, so mainly the organs were matched.")
        sides = self.roles.swap_if_reversed("fixed", "moving")
        reference, floating = (f"{side} {scan.modality.upper()}" for side, scan in zip(sides, pair.scans, strict=True))
        run = RunSummary(
            (reference, floating),
            alignment.mirrored_scans,
            warnings,
            is_refined,
            shows_abdomen(pair),
            alignment.better_position_mm,
            focus_name is not None,
        )
        return diagnostics, compute_verdict(diagnostics, run)

    def _make_result(
        self,
        pair: ScanPair,
        transform: DeformableTransform,
        inverse: DeformableTransform,
        streams: dict[str, DeformableTransform],
        diagnostics: Diagnostics,
        verdict: Verdict,
    ) -> RegistrationResult:
        swap, maps, points = self.roles.swap_if_reversed, diagnostics.maps, diagnostics.doubtful_points
        reference, floating = (volume.grid for volume in self.volumes)
        grids = swap(
            make_output_grid(transform, inverse, reference, floating),
            make_output_grid(inverse, transform, floating, reference),
        )
        fixed_to_moving, moving_to_fixed = map(sample_field, swap(transform, inverse), grids)
        rigid_matrix = fit_rigid_part(transform, TensorImage(maps.data[3:], maps.grid))
        kept = [name for name in ("phi_o", "phi_s") if name in streams and self.settings.keep_streams]
        streams = {name: finalize_transform(streams[name]) for name in kept}
        if self.roles.is_reversed:
            maps, points = warp_maps_to_floating(maps, transform, inverse), transform.transform_points(points)
            rigid_matrix = np.linalg.inv(rigid_matrix)
            streams = {name: invert_transform(stream) for name, stream in streams.items()}
        confidence, overlap, estimated_error = maps.data[:3].cpu().numpy()
        translated = None
        if synthetic := pair.translated:
            translated = Volume(synthetic.data[0].cpu().numpy(), synthetic.grid, "mr", "synthetic MR", synthetic=True)
        return RegistrationResult(
            fixed_to_moving=fixed_to_moving,
            moving_to_fixed=moving_to_fixed,
            translated=translated,
            streams={name: sample_field(stream, grids[0]) for name, stream in streams.items()},
            confidence=Volume(confidence, maps.grid, name="confidence"),
            overlap=Volume(overlap.astype(np.uint8), maps.grid, name="overlap"),
            estimated_error=Volume(estimated_error, maps.grid, name="estimated error"),
            doubtful_points=points.cpu().double().numpy(),
            rigid_matrix=rigid_matrix,
            organ_labels=swap(make_organ_labels(pair.reference), make_organ_labels(pair.floating)),
            verdict=verdict,
            report=self._make_report(pair, diagnostics, points, verdict),
        )

    def _make_report(
        self, pair: ScanPair, diagnostics: Diagnostics, doubtful_points: torch.Tensor, verdict: Verdict
    ) -> dict[str, Any]:
        fixed, moving = self.roles.swap_if_reversed(*pair.scans)
        return {
            "format_version": REPORT_FORMAT,
            "version": __version__,
            "verdict": verdict.level,
            "reasons": list(verdict.reasons),
            "preset": self.settings.preset,
            "modalities": {"fixed": fixed.modality, "moving": moving.modality},
            "device": {"name": self.device.torch.type, "reason": self.device.reason},
            "weights": self.models.get_checksums(self.used_networks),
            "shipped_weights": self.models.list_fallback_files(self.used_networks),
            "guidance": self.guidance.count_by_kind(),
            "evidence": {name: round(value, 4) for name, value in diagnostics.measures.items()},
            "doubtful_points": doubtful_points.cpu().double().numpy().round(1).tolist(),
            "seconds": self.timer.get_seconds(),
        }
