"""Applies the user's guidance: landmarks, contours, rigid regions and weight masks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..core.affine import fit_rigid
from ..core.grid import Grid
from ..core.guidance import ORGAN_NAMES, SIDES, Guidance, Region
from ..core.volume import Volume
from ..errors import InputError
from ..tensor_ops.filters import dilate, gaussian_blur
from ..tensor_ops.image import TensorImage, apply_affine, get_grid_points
from ..tensor_ops.transform import DeformableTransform, convert_to_grid_vectors
from .landmarks import compute_landmark_residuals, fit_rigid_to_landmarks, interpolate_landmarks
from .organ_weights import compute_detection_score, get_organ_maps
from .parameters import constraints as parameters
from .preprocessing.scan import PreprocessedScan, find_mask_corners
from .scan_pair import ScanPair


def _load_mask(volume: Volume, scan: PreprocessedScan) -> TensorImage:
    """Crop a mask to its bounding box. Raise `InputError` if it is empty or outside ``scan``."""
    mask = TensorImage(torch.from_numpy(volume.voxels != 0)[None], volume.grid)
    if not mask.data.any():
        raise InputError("this structure is empty, so it cannot guide the registration", path=volume.name)
    mask = mask.get_subgrid(*mask.grid.get_index_box(find_mask_corners(*mask), parameters.MASK_MARGIN_MM))
    mask = TensorImage(mask.data.to(scan.device).float(), mask.grid)
    if not mask.downsample(scan.grid, "zeros").any():
        raise InputError("this structure lies outside its scan, so it cannot guide the registration", path=volume.name)
    return mask


def _merge_regions(regions: tuple[Region, ...], side: str, scan: PreprocessedScan) -> Tensor | None:
    masks = [_load_mask(region.mask, scan).downsample(scan.grid, "zeros") for region in regions if region.side == side]
    return dilate(torch.stack(masks).amax(0) > parameters.MASK_THRESHOLD, 1) if masks else None


def _compute_weight_mask(
    focus: Tensor | None, ignore: Tensor | None, scan: PreprocessedScan, out_of_focus_weight: float
) -> TensorImage | None:
    if focus is None and ignore is None:
        return None
    weight = scan.fov_mask
    if focus is not None:
        weight = (2 * gaussian_blur(focus, parameters.FOCUS_SIGMA)).clamp(out_of_focus_weight, 1)
    return TensorImage(weight if ignore is None else weight * (1 - ignore), scan.grid)


def enforce_rigidity(transform: DeformableTransform, mask: TensorImage, is_on_reference: bool) -> DeformableTransform:
    """Replace ``transform`` by its best rigid fit at every node from which a voxel of ``mask`` is interpolated."""
    data, grid = transform.displacement
    points, targets = get_grid_points(grid, data.device), transform.transform_grid(grid)
    coverage = mask.antialias(grid).sample_points(points if is_on_reference else targets, "zeros")
    scale = parameters.NODE_SPACING_MM / grid.spacing
    region = dilate(coverage > parameters.RIGID_MASK_THRESHOLD * coverage.max(), np.rint(scale).astype(int))
    if region.sum() < parameters.MIN_RIGID_NODE_COUNT:
        return transform
    rigid = fit_rigid(*(x[region[0] > 0].cpu().double().numpy() for x in (points, targets)))
    rigid_data = convert_to_grid_vectors(apply_affine(np.linalg.inv(transform.matrix) @ rigid, points) - points, grid)
    blend = dilate(region, np.rint(parameters.RIGID_BLEND_RADIUS * scale).astype(int))
    blend = gaussian_blur(blend, parameters.RIGID_BLEND_SIGMA * scale)
    return DeformableTransform(transform.matrix, TensorImage(data.lerp(rigid_data, region.maximum(blend)), grid))


class Constraints:
    """The masks and landmarks of ``guidance``, whose fixed side is the reference, validated against ``pair``."""

    def __init__(self, guidance: Guidance, pair: ScanPair) -> None:
        self.guidance = guidance
        scans = dict(zip(SIDES, pair.scans, strict=True))
        self.rigid = [(_load_mask(r.mask, scans[r.side]), r.side == "fixed") for r in guidance.rigid]
        self.contours = [list(map(_load_mask, masks, pair.scans)) for masks in guidance.contours]
        self.landmarks: Tensor | None = None
        if guidance.landmarks is not None and len(guidance.landmarks[0]):
            self.landmarks = torch.from_numpy(np.array(guidance.landmarks, np.float32)).to(pair.reference.device)

    def find_target_mask(self, pair: ScanPair) -> tuple[int, Tensor] | None:
        """Return the index of the first scan that shows the target organ and its mask there, if there is one."""
        if self.guidance.target_organ is not None:
            organ = ORGAN_NAMES.index(self.guidance.target_organ)
            for index, scan in enumerate(pair.scans):
                if compute_detection_score(scan)[organ] > parameters.MIN_TARGET_DETECTION:
                    return index, (get_organ_maps(scan).data[organ, None] > 0.5).float()
        return None

    def apply_weight_masks(self, pair: ScanPair, out_of_focus_weight: float | None = None) -> ScanPair:
        """Return ``pair`` with the weight masks of the focus regions, the target organ and the ignored regions."""
        masks, target = [], self.find_target_mask(pair)
        for index, (side, scan) in enumerate(zip(SIDES, pair.scans, strict=True)):
            focus, ignore = (_merge_regions(x, side, scan) for x in (self.guidance.focus, self.guidance.ignore))
            default = parameters.OUTSIDE_TARGET_WEIGHT if focus is None else parameters.OUT_OF_FOCUS_WEIGHT
            if target is not None and target[0] == index:
                focus = target[1] if focus is None else focus.maximum(target[1])
            weight = default if out_of_focus_weight is None else out_of_focus_weight
            masks.append(_compute_weight_mask(focus, ignore, scan, weight))
        return replace(pair, weight_masks=(masks[0], masks[1]))

    def add_contours(self, pair: ScanPair) -> ScanPair:
        """Return ``pair`` with each guiding contour as a further organ channel."""
        if not self.contours:
            return pair
        scans = []
        for scan, *masks in zip(pair.scans, *self.contours, strict=True):
            channels = [scan.organs, *(mask.downsample(scan.grid, "zeros") for mask in masks)]
            scans.append(replace(scan, organs=torch.cat(channels)))
        weights = pair.organ_weights.new_full([len(self.contours)], parameters.CONTOUR_WEIGHT)
        return replace(
            pair, reference=scans[0], floating=scans[1], organ_weights=torch.cat([pair.organ_weights, weights])
        )

    def reinitialize_from_landmarks(self, transform: DeformableTransform) -> np.ndarray | None:
        """Return the landmarks' rigid fit if ``transform`` is far from them, or else ``None``."""
        if self.landmarks is None:
            return None
        is_far = compute_landmark_residuals(transform, self.landmarks).median() >= parameters.REINITIALIZATION_ERROR_MM
        return fit_rigid_to_landmarks(self.landmarks, np.eye(3)) if is_far else None

    def project_transform(
        self, transform: DeformableTransform, pair: ScanPair, rigid: bool = False
    ) -> DeformableTransform:
        """Return a transform near ``transform`` that meets the landmarks and is rigid in each rigid region."""
        if rigid and self.landmarks is not None:
            return replace(transform, matrix=fit_rigid_to_landmarks(self.landmarks, transform.matrix[:3, :3]))
        if rigid or (self.landmarks is None and not self.rigid):
            return transform
        box, spacing = pair.reference.grid, np.minimum(transform.displacement.grid.spacing, parameters.NODE_SPACING_MM)
        grid = Grid.from_bounding_points(box.get_corners(), spacing, parameters.NODE_MARGIN_MM, box.direction)
        transform = replace(transform, displacement=TensorImage(transform.displacement.resample(grid), grid))
        for _ in range(parameters.ALTERNATION_COUNT if self.rigid and self.landmarks is not None else 1):
            if self.landmarks is not None:
                transform = interpolate_landmarks(transform, self.landmarks)
            for mask, is_on_reference in self.rigid:
                transform = enforce_rigidity(transform, mask, is_on_reference)
        return transform

    def get_focus_name(self, pair: ScanPair) -> str | None:
        """Return the name of the region that decides the verdict, or ``None`` if the whole overlap does."""
        if self.guidance.focus:
            return "focus region"
        return self.guidance.target_organ if self.find_target_mask(pair) else None

    def _iter_ineffective_regions(self, transform: DeformableTransform, pair: ScanPair) -> Iterator[str]:
        coarse = pair.reference.coarse
        points = get_grid_points(coarse.grid, coarse.device), transform.transform_grid(coarse.grid)
        overlap = coarse.fov_mask * TensorImage(pair.floating.fov_mask, pair.floating.grid).sample_points(
            points[1], "zeros"
        )
        for kind in ("focus", "ignore"):
            for number, region in enumerate(getattr(self.guidance, kind), 1):
                index = SIDES.index(region.side)
                mask = _load_mask(region.mask, pair.scans[index]).antialias(coarse.grid)
                if not (mask.sample_points(points[index], "zeros") * overlap).any():
                    yield f"The {kind} region {number} lies outside the other scan, so it had no effect."

    def _iter_unmatched_contours(self, transform: DeformableTransform) -> Iterator[str]:
        for number, (reference, floating) in enumerate(self.contours, 1):
            # Each mask's box has a margin, so a displaced partner still lowers the Dice.
            warped = floating.sample_points(transform.transform_grid(reference.grid), "zeros")
            dice = float(2 * (warped * reference.data).sum() / (warped + reference.data).sum())
            if dice < parameters.MIN_CONTOUR_DICE:
                yield f"The guiding contour {number} is not matched: its Dice is {dice:.2f}."

    def list_violations(self, transform: DeformableTransform, pair: ScanPair, is_initial_discarded: bool) -> list[str]:
        """Return a sentence for each item of guidance that was discarded, had no effect or is not satisfied."""
        violations = list(self._iter_unmatched_contours(transform))
        if self.guidance.focus or self.guidance.ignore:
            violations += self._iter_ineffective_regions(transform, pair)
        if self.guidance.target_organ and not self.find_target_mask(pair):
            violations.append(
                f"The {self.guidance.target_organ} was found in neither scan, so the target had no effect."
            )
        if is_initial_discarded:
            violations.append("The initial transform contradicts the landmarks, and was not used.")
        if self.landmarks is not None:
            residual, index = compute_landmark_residuals(transform, self.landmarks).max(0)
            if residual > parameters.MAX_LANDMARK_RESIDUAL_MM:
                violations.append(
                    f"Landmark pair {int(index) + 1} is missed by {float(residual):.1f} mm: "
                    "the landmarks conflict with each other, with a rigid structure or with the rigid preset."
                )
        return violations
