"""The pairs on which the streams train, and random batches of them."""

import hashlib
import json
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..atomic_write import write_atomically
from ..networks.model_store import ModelStore
from ..networks.organ_unet import ORGAN_COUNT, VOXEL_SPACING_MM
from ..registration.alignment import register_affine
from ..registration.image_translation import score_styles, translate_styles
from ..registration.organ_segmentation import segment_organs
from ..registration.organ_weights import compute_organ_weights
from ..registration.preprocessing.scan import PreprocessedScan
from ..registration.scan_pair import ScanPair
from ..registration.stream_passes import StreamBatch, compute_slice_sigma
from ..tensor_ops.batched import resize_batch
from . import augmentation
from .augmentation import LABEL_COUNT, broadcast, draw_smooth_noise, draw_uniform
from .dataset import Example, TrainingSet
from .sampling import (
    DeviceVolume,
    apply_matrices,
    compute_inside_masks,
    draw_linear_map,
    get_crop_offsets,
    sample_volumes,
)
from .simulation import simulate_motion, simulate_mr
from .tissue_labels import label_tissues

CROP_SHAPES = {"cpu": (40, 64, 64), "cuda": (64, 96, 128)}
KIND_PROBABILITIES = {
    "simulated": 0.46,
    "augmented": 0.06,
    "aligned": 0.14,
    "same patient": 0.12,
    "inter-subject": 0.22,
}
"""A CT and an MR simulated from it; a scan and a copy with another contrast; and three kinds of real pair."""
KNOWN_MOTION_KINDS = ("simulated", "augmented", "aligned")
OTHER_BODY_PART_WEIGHT = 0.35
"""How often a scan without an abdomen is drawn, relative to one with."""
INTER_SUBJECT_PAIRS_PER_SCAN = 2


class _Subject:
    """An example on the device, after the stages that precede the streams."""

    def __init__(self, example: Example, scan: PreprocessedScan, models: ModelStore, use_labels: bool) -> None:
        device = models.device
        assert scan.organs is not None
        self.modality, self.grid, self.slice_thickness_mm = scan.modality, scan.grid, scan.source.grid.spacing[2]
        self.weight = 1.0 if example.is_abdomen else OTHER_BODY_PART_WEIGHT
        self.image = DeviceVolume(scan.source.data.clamp(min=0), scan.source.grid, device)
        cavity = torch.zeros_like(scan.body) if scan.cavity is None else scan.cavity
        self.maps = DeviceVolume(torch.cat([scan.organs, cavity, scan.fov_mask]), scan.grid, device)
        self.masks = DeviceVolume(torch.cat([cavity, scan.body]), scan.grid, device)
        mass = scan.organs.sum((0, 2, 3)).cpu().numpy() + 1e-3
        index = (np.array(scan.grid.shape[::-1]) - 1) / 2
        self.centre = scan.grid.to_world(
            (*index[:2], mass @ np.arange(len(mass)) / mass.sum() if example.is_abdomen else index[2])
        )
        self.styles = self.image
        if example.modality == "ct":
            self.styles = DeviceVolume(*translate_styles(scan, models.translation), device)
            bone, air = label_tissues(scan, None, example.is_abdomen)[1].split(1)
            self.tissues = DeviceVolume(torch.cat([cavity, bone * (1 - cavity), air]), scan.grid, device)
            labels, grid = torch.cat([torch.full_like(cavity, 0.5), scan.organs]).argmax(0, keepdim=True), scan.grid
            if use_labels and example.labels is not None:
                labels, grid = example.labels
            self.labels = DeviceVolume(labels * (labels < LABEL_COUNT), grid, device)


class _Pair(NamedTuple):
    reference: _Subject
    floating: _Subject
    matrix: np.ndarray
    """From reference points to floating points."""


class TrainingBatch(NamedTuple):
    """The streams' input, and what only the losses see, at 6 mm."""

    inputs: StreamBatch
    kinds: list[str]
    true_displacement_mm: Tensor
    """Valid for the `KNOWN_MOTION_KINDS`."""
    body: Tensor
    reference_organs: Tensor
    """Without the errors that are added to the input maps."""
    floating_organs: Tensor


def _align_scans(pairs: list[tuple[PreprocessedScan, PreprocessedScan]], cache_directory: Path) -> np.ndarray:
    """Return each pair's affine matrix, as ``(n, 4, 4)``. They are cached, since this takes minutes on a CPU."""
    key = b"".join(scan.grid.index_to_world.tobytes() for pair in pairs for scan in pair)
    path = cache_directory / f"alignments-{hashlib.sha256(key).hexdigest()[:12]}.json"
    if not path.exists():
        matrices = [
            register_affine(ScanPair(a, b, compute_organ_weights(a, b))).tolist() for a, b in tqdm(pairs, "aligning")
        ]
        cache_directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as partial_path:
            partial_path.write_text(json.dumps(matrices))
    return np.array(json.loads(path.read_text()))


class PairSampler:
    """Draws batches of every kind of pair that `training_set` allows."""

    @torch.no_grad()
    def __init__(self, training_set: TrainingSet, models: ModelStore, cache_directory: Path, use_labels: bool) -> None:
        examples, self.device = training_set.examples, models.device
        scans = [segment_organs(e.preprocess(self.device), models.anatomy) for e in tqdm(examples, "preparing")]
        subjects = [_Subject(example, scan, models, use_labels) for example, scan in zip(examples, scans, strict=True)]

        def align_pairs(indices: list[tuple[int, int]]) -> list[_Pair]:
            matrices = _align_scans([(scans[a], scans[b]) for a, b in indices], cache_directory)
            return [_Pair(subjects[a], subjects[b], m) for (a, b), m in zip(indices, matrices, strict=True)]

        ct, mr = ([n for n, e in enumerate(examples) if e.modality == m and e.is_abdomen] for m in ("ct", "mr"))
        # As at inference, a CT is never the reference of an MR.
        listed = [
            (a, b, is_aligned)
            for first, second, is_aligned in training_set.pairs
            for a, b in ((first, second), (second, first))
            if (examples[a].modality, examples[b].modality) != ("ct", "mr")
        ]
        unrelated = sorted(set(product(mr, ct)) - {(a, b) for a, b, _ in listed})
        chosen = np.random.default_rng(0).permutation(len(unrelated))[
            : INTER_SUBJECT_PAIRS_PER_SCAN * max(len(ct), len(mr))
        ]
        identical = [_Pair(subject, subject, np.eye(4)) for subject in subjects]
        pairs = {
            "simulated": [pair for pair in identical if pair.floating.modality == "ct"],
            "augmented": identical,
            "aligned": [_Pair(subjects[a], subjects[b], np.eye(4)) for a, b, is_aligned in listed if is_aligned],
            "same patient": align_pairs([(a, b) for a, b, is_aligned in listed if not is_aligned]),
            "inter-subject": align_pairs([unrelated[index] for index in chosen]),
        }
        self.pairs = {kind: candidates for kind, candidates in pairs.items() if candidates}

    def _draw_pairs(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[_Pair]]:
        """Stratified by kind, in the order of `KIND_PROBABILITIES`."""
        bounds = np.cumsum([KIND_PROBABILITIES[kind] for kind in self.pairs])
        indices = np.searchsorted(bounds, (np.arange(count) + rng.random(count)) / count * bounds[-1])
        kinds, pairs = [list(self.pairs)[index] for index in indices], []
        for kind in kinds:
            weights = np.array([pair.reference.weight for pair in self.pairs[kind]])
            pairs.append(self.pairs[kind][rng.choice(len(weights), p=weights / weights.sum())])
        return kinds, pairs

    @torch.no_grad()
    def draw_batch(self, rng: np.random.Generator, count: int) -> TrainingBatch:
        kinds, pairs = self._draw_pairs(rng, count)
        references, floatings = [pair.reference for pair in pairs], [pair.floating for pair in pairs]
        shape = CROP_SHAPES[self.device.type]
        half_shape = tuple(size // 2 for size in shape)
        offsets = get_crop_offsets(shape, self.device).expand(count, 3, *shape)
        half_offsets = get_crop_offsets(half_shape, self.device, 2 * VOXEL_SPACING_MM).expand(count, 3, *half_shape)
        poses = np.tile(np.eye(4), (count, 1, 1))
        for pose, subject in zip(poses, references, strict=True):
            centre = rng.normal(subject.centre, (12, 10, 20 if rng.random() < 0.85 else 55))
            # A crop that is smaller than the scan may lie anywhere in it.
            centre[:2] += rng.uniform(-0.4, 0.4, 2) * (
                subject.grid.extent[:2] - np.multiply(shape[:0:-1], VOXEL_SPACING_MM)
            ).clip(0)
            pose[:3] = np.column_stack([draw_linear_map(rng, (3, 3, 6), 0.06), centre])
        floating_poses = [pair.matrix @ pose for pair, pose in zip(pairs, poses, strict=True)]

        masks = [subject.masks for subject in references]
        half_masks = sample_volumes(masks, apply_matrices(poses, half_offsets))
        layers = torch.cat(simulate_motion(half_offsets, 2 * VOXEL_SPACING_MM, half_masks, rng), 1)
        layers *= broadcast([1 if kind in KNOWN_MOTION_KINDS else rng.uniform(0, 0.6) for kind in kinds], layers)
        wall, slip = resize_batch(layers, shape).split(3, 1)
        cavity, body = sample_volumes(masks, apply_matrices(poses, offsets + wall)).split(1, 1)
        displacement = wall + slip * ((cavity - 0.5) * draw_uniform(rng, cavity, 1, 4) + 0.5).clamp_(0, 1)
        half_displacement = resize_batch(displacement, half_shape)
        reference, thicknesses_mm = _render_reference(
            references, kinds, apply_matrices(poses, offsets + displacement), offsets, rng
        )

        clean_maps, input_maps = [], []
        reliability = (rng.random((count, ORGAN_COUNT)) < 0.45) | (rng.random((count, 1)) < 0.8)
        reliability = np.column_stack([reliability, rng.random(count) < 0.93, np.ones(count)])
        sides = (
            (references, poses, half_offsets + half_displacement, 0.5),
            (floatings, floating_poses, half_offsets, 0.15),
        )
        for subjects, matrices, positions, slab_probability in sides:
            volumes, points = [subject.maps for subject in subjects], apply_matrices(matrices, positions)
            clean = sample_volumes(volumes, points)
            clean[:, -1:] *= compute_inside_masks(volumes, points)
            clean[:, -1:] *= augmentation.draw_field_of_view(half_offsets, rng, slab_probability, 70)
            # The organ network is less accurate on new scans than on its training set.
            error = draw_smooth_noise(points.shape, 4.0, self.device) * draw_uniform(rng, points, 0.2, 1)
            error *= broadcast([2.2 if kind in KNOWN_MOTION_KINDS else 0.8 for kind in kinds], points)
            noisy = augmentation.add_map_errors(sample_volumes(volumes, points + error)[:, :-1], rng)
            clean_maps.append(clean)
            input_maps.append(torch.cat([noisy, clean[:, -1:]], 1) * broadcast(reliability, clean))

        body = resize_batch(body, half_shape) * clean_maps[0][:, -1:]
        points = apply_matrices(floating_poses, offsets)
        weight = body * clean_maps[1][:, -1:]
        floating = _render_floating(floatings, points, resize_batch(reference, half_shape), weight, thicknesses_mm, rng)
        inputs = StreamBatch(reference, floating, *input_maps)
        return TrainingBatch(inputs, kinds, half_displacement, body, *(m[:, :ORGAN_COUNT] for m in clean_maps))


def _render_reference(
    subjects: list[_Subject], kinds: list[str], points: Tensor, offsets: Tensor, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """Return the reference images at `points`, and their slice thicknesses in mm. Simulated kinds come first."""
    images = sample_volumes([subject.image for subject in subjects], points)
    thicknesses_mm = np.array([subject.slice_thickness_mm for subject in subjects])
    if count := kinds.count("simulated"):
        labels = sample_volumes([subject.labels for subject in subjects[:count]], points[:count], "nearest").long()
        tissues = sample_volumes([subject.tissues for subject in subjects[:count]], points[:count])
        simulated = simulate_mr(images[:count], labels, tissues, rng)
        for mask in (labels == 1, tissues[:, :1] * (labels == 0)):
            simulated = augmentation.add_lesions(simulated, mask, rng, 0.4)
        simulated = augmentation.rescale_mr(augmentation.add_coil_shading(simulated, offsets[:count], rng), rng)
        added_mm = rng.uniform(2, 9, count)
        images[:count] = augmentation.simulate_thick_slices(simulated, added_mm, rng)
        thicknesses_mm[:count] = np.maximum(added_mm, thicknesses_mm[:count])
    if count < len(images):
        no_organs = images.new_zeros(len(images) - count, ORGAN_COUNT, 1, 1, 1)
        images[count:] = augmentation.randomize_mr_contrast(images[count:], no_organs, rng)
    return augmentation.randomize_sharpness(augmentation.add_noise(images, rng, 0.04), rng), thicknesses_mm


def _render_floating(
    subjects: list[_Subject],
    points: Tensor,
    half_reference: Tensor,
    weight: Tensor,
    reference_thicknesses_mm: np.ndarray,
    rng: np.random.Generator,
) -> Tensor:
    """Return the floating images and their synthetic MR at `points`, prepared as at inference."""
    original = sample_volumes([subject.image for subject in subjects], points)
    translated = original.clone()
    for index, subject in enumerate(subjects):
        if subject.styles is not subject.image:
            part = slice(index, index + 1)
            styles = sample_volumes([subject.styles], points[part])
            scores = score_styles(resize_batch(styles, weight.shape[2:]), half_reference[part], weight[part])
            translated[part] = styles.index_select(1, scores.argmax(1))
    thicknesses_mm = np.array([subject.slice_thickness_mm for subject in subjects])
    distances = np.arange(points.shape[2])[:, None] - np.arange(points.shape[2])
    sigmas = compute_slice_sigma(reference_thicknesses_mm, thicknesses_mm)[:, None, None] + 1e-3
    kernels = np.exp(-((distances / sigmas) ** 2).clip(max=60) / 2)
    images = torch.cat([augmentation.add_noise(original, rng, 0.04), translated], 1)
    return augmentation.filter_axis(images, kernels / kernels.sum(2, keepdims=True)).contiguous()
