"""Trains the organ network on labelled CT and MR, on MR simulated from the CT, and on scans without an abdomen."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..networks.layers import to_channels_last
from ..networks.organ_unet import ORGAN_COUNT, OrganUNet
from ..similarity.losses import compute_soft_dice
from ..tensor_ops.image import TensorImage, get_grid_points
from . import augmentation
from .augmentation import LABEL_COUNT, broadcast, draw_smooth_noise, draw_uniform
from .dataset import UNLABELLED, Example
from .loop import Options, Trainer, step_optimizers, use_bfloat16
from .muon import make_optimizers
from .sampling import (
    DeviceVolume,
    Shape,
    apply_matrices,
    compute_inside_masks,
    draw_linear_map,
    get_crop_offsets,
    sample_volumes,
)
from .simulation import simulate_mr
from .tissue_labels import label_tissues

DEFAULT_OPTIONS = {"widths": [24, 48, 96, 128], "has_tissues": True}
CROP_SHAPES = {"cpu": ((48, 64, 80), (32, 80, 96)), "cuda": ((64, 96, 112), (32, 96, 112))}
CROP_PROBABILITIES = (0.85, 0.15)
"""The thin crop has the zero padding that a slab has at inference."""
DOMAIN_PROBABILITIES = {"ct": 0.29, "simulated": 0.26, "mr": 0.45}
OTHER_BODY_PART_PROBABILITY = 0.08
LEARNING_RATES = {False: (0.02, 4e-3), True: (0.008, 3e-3)}
"""Of Muon and Adam, without and with initial weights."""
BATCH_NORM_FREEZE_FRACTION = 0.9
"""From this fraction of the budget on, batch normalisation uses its running statistics, as at inference."""


class _LabelledScan:
    """An example on the device, with its targets and the points around which crops are drawn."""

    def __init__(self, example: Example, device: torch.device) -> None:
        grid, scan = example.image.grid, example.preprocess(device)
        labels = torch.zeros_like(example.image.data, device=device)
        if example.is_abdomen and example.labels is not None:
            labels = example.labels.data.to(device).float()
        organs = torch.cat([labels == value for value in range(1, ORGAN_COUNT + 1)])
        channels = torch.cat([example.image.data.to(device).clamp(min=0), organs, labels != UNLABELLED])
        self.image = DeviceVolume(channels, grid, device)
        self.labels = DeviceVolume(labels * (labels < LABEL_COUNT), grid, device)
        self.has_auxiliary_labels = bool(self.labels.data.max() > ORGAN_COUNT) or not example.is_abdomen

        points = get_grid_points(scan.grid, device)
        working_labels = TensorImage(labels, grid).sample_points(points, "zeros", "nearest")
        # Without model labels, it is only known that the organs are in the cavity and that neither is bone.
        in_organ = ((working_labels > 0) & (working_labels <= ORGAN_COUNT)).float()
        cavity, bone_and_air = in_organ, torch.zeros(2, *scan.grid.shape, device=device)
        cavity_weight = bone_weight = 0.3 * torch.maximum(in_organ, 1 - scan.body)
        if example.modality == "ct":
            labelled_cavity, bone_and_air = label_tissues(scan, working_labels[0], example.is_abdomen)
            if labelled_cavity is not None:
                cavity, cavity_weight, bone_weight = labelled_cavity, torch.ones_like(cavity), torch.ones_like(cavity)
        elif not example.is_abdomen:
            cavity_weight = torch.ones_like(cavity)
        self.tissues = DeviceVolume(torch.cat([cavity, bone_and_air, cavity_weight, bone_weight]), scan.grid, device)

        self.grid = scan.grid
        indices = [mask.nonzero().flip(1).float() for mask in organs]
        self.organ_centres = [grid.to_world(index.mean(0).cpu().numpy()) for index in indices if len(index)]

    def draw_pose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a 3x4 matrix from crop offsets to world points, and the crop offset of one organ."""
        organ_centre = rng.choice(self.organ_centres or [self.grid.centre])
        centre = self.grid.to_world(rng.uniform((0.4, 0.4, 0.1), (0.6, 0.6, 0.9)) * self.grid.shape[::-1])
        if rng.random() < 0.85:
            focus = 0.3 if self.image.data.is_cuda else 0.65  # The CPU's crops are narrower than the body.
            centre = rng.normal((self.grid.centre + focus * (organ_centre - self.grid.centre)), (18, 14, 0))
            centre[2] = rng.normal(organ_centre[2], 30)
        linear = draw_linear_map(rng, (6, 6, 9) if rng.random() < 0.85 else (14, 14, 22), 0.09)
        resized_centre = rng.choice([*self.organ_centres, *self.organ_centres[-1:] * 3] or [centre])
        return np.column_stack([linear, centre]), np.linalg.solve(linear, resized_centre - centre)


class _Crops(NamedTuple):
    images: Tensor
    organs: Tensor
    organ_weights: Tensor
    tissues: Tensor
    """Cavity and bone."""
    tissue_weights: Tensor
    auxiliary_labels: Tensor
    """At half resolution; -100 where they are unknown."""


def _draw_crops(scans: list[_LabelledScan], domains: list[str], shape: Shape, rng: np.random.Generator) -> _Crops:
    """Draw one augmented crop of each scan. Equal `domains` must be adjacent."""
    count, device = len(scans), scans[0].image.data.device
    matrices, organ_offsets = zip(*(scan.draw_pose(rng) for scan in scans), strict=True)
    offsets = get_crop_offsets(shape, device).expand(count, 3, *shape)
    # Expanding or shrinking space around one organ, most often the spleen, varies its size beyond the training set's.
    radial = offsets - broadcast(organ_offsets, offsets)
    falloff = (radial.square().sum(1, keepdim=True) / (-2 * draw_uniform(rng, offsets, 40, 75) ** 2)).exp_()
    warped = offsets + radial * falloff * broadcast(
        rng.uniform(-0.35, 0.4, (count, 3)) * rng.random((count, 1)), offsets
    )
    warped += radial * falloff * draw_uniform(rng, offsets, -0.35, 0.35, probability=0.6)
    for knot_spacing, max_sd_mm in ((28.0, 9.0), (12.0, 3.0)):
        warped += draw_smooth_noise(offsets.shape, knot_spacing, device) * draw_uniform(rng, offsets, 0, max_sd_mm)
    points = apply_matrices(matrices, warped)

    volumes = [scan.image for scan in scans]
    images, organs, is_labelled = sample_volumes(volumes, points).split([1, ORGAN_COUNT, 1], 1)
    labels = sample_volumes([scan.labels for scan in scans], points, "nearest").long()
    tissues, tissue_weights = sample_volumes([scan.tissues for scan in scans], points).split([3, 2], 1)
    parts = []
    for domain in dict.fromkeys(domains):
        part = slice(domains.index(domain), domains.index(domain) + domains.count(domain))
        if domain == "ct":
            image = augmentation.randomize_ct_contrast(images[part], labels[part], tissues[part, 1:2], rng)
        elif domain == "simulated":
            image = simulate_mr(images[part], labels[part], tissues[part], rng)
        else:
            image = augmentation.randomize_mr_contrast(images[part], organs[part], rng)
        image = augmentation.add_lesions(image, organs[part, :1] + 0.5 * organs[part, 1:].sum(1, True), rng, 0.25)
        if domain != "ct":
            image = augmentation.rescale_mr(augmentation.add_coil_shading(image, offsets[part], rng), rng)
        parts.append(image)
    probabilities = [{"ct": 0.3, "simulated": 0.75, "mr": 0.15}[domain] for domain in domains]
    thicknesses_mm = rng.uniform(4, 12, count) * (rng.random(count) < probabilities)
    images = augmentation.add_noise(torch.cat(parts), rng, 0.05)
    images = augmentation.simulate_thick_slices(
        images, thicknesses_mm, rng, rng.choice((2, 3, 4), p=(0.88, 0.09, 0.03))
    )
    fov = compute_inside_masks(volumes, points) * augmentation.draw_field_of_view(offsets, rng, 0.2, 55)

    is_known = fov[:, 0, ::2, ::2, ::2] * broadcast([scan.has_auxiliary_labels for scan in scans], fov)[:, 0] > 0
    auxiliary_labels = torch.where(is_known, (labels[:, 0, ::2, ::2, ::2] - ORGAN_COUNT).clamp(min=0), -100)
    images = augmentation.randomize_sharpness(images, rng) * fov
    return _Crops(images, organs, fov * (is_labelled > 0.9), tissues[:, :2], tissue_weights * fov, auxiliary_labels)


class OrganTrainer(Trainer):
    BATCH_SIZES: ClassVar = {"cpu": 2, "cuda": 8}

    def __init__(
        self, examples: Sequence[Example], device: torch.device, initial_network: OrganUNet | None, options: Options
    ) -> None:
        if not any(example.is_abdomen and example.labels is not None for example in examples):
            raise InputError("the anatomy network needs labels: put NAME_labels.nii.gz beside NAME.nii.gz")
        self.scans: dict[tuple[str, bool], list[_LabelledScan]] = {}
        for example in examples:
            if example.labels is not None or not example.is_abdomen:
                self.scans.setdefault((example.modality, example.is_abdomen), []).append(_LabelledScan(example, device))
        self.network = OrganUNet(options["widths"], options["has_tissues"])
        with torch.no_grad():
            self.network.head.bias[0] = 3.0  # type: ignore[index]
            for name, values in initial_network.state_dict().items() if initial_network else ():
                # The head may have gained channels.
                self.network.state_dict()[name][tuple(map(slice, values.shape))] = values
        self.network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.inference_network = self.networks = self.network
        self.optimizers = make_optimizers(self.network, *LEARNING_RATES[options.get("is_fine_tuned", False)])
        self.crop_shapes = CROP_SHAPES[device.type]

    def _draw_scan(self, domain: str, rng: np.random.Generator) -> _LabelledScan:
        modality = "mr" if domain == "mr" else "ct"
        others = self.scans.get((modality, False))
        scans = others if others and rng.random() < OTHER_BODY_PART_PROBABILITY else self.scans[modality, True]
        return scans[rng.integers(len(scans))]

    def run_step(self, rng: np.random.Generator, batch_size: int, progress: float) -> dict[str, Tensor]:
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm3d):
                module.train(progress < BATCH_NORM_FREEZE_FRACTION)
        names = [name for name in DOMAIN_PROBABILITIES if ("mr" if name == "mr" else "ct", True) in self.scans]
        # Stratified sampling keeps the batch statistics stable.
        bounds = np.cumsum([DOMAIN_PROBABILITIES[name] for name in names])
        positions = (np.arange(batch_size) + rng.random()) / batch_size * bounds[-1]
        domains = [names[index] for index in np.searchsorted(bounds, positions)]
        shape = self.crop_shapes[rng.choice(len(CROP_PROBABILITIES), p=CROP_PROBABILITIES)]
        crops = _draw_crops([self._draw_scan(domain, rng) for domain in domains], domains, shape, rng)

        with use_bfloat16(crops.images.device):
            features = self.network.extract_features(to_channels_last(crops.images))
            logits = self.network.head(features)
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
        log_probabilities = logits[:, : 1 + ORGAN_COUNT].log_softmax(1)
        target = torch.cat([1 - crops.organs.sum(1, keepdim=True), crops.organs], 1) * crops.organ_weights
        predicted = log_probabilities[:, 1:].exp() * crops.organ_weights
        losses = {
            "entropy": -3 * (target * log_probabilities).sum() / crops.organ_weights.sum().clamp(min=1),
            "dice": 1 - compute_soft_dice(predicted.flatten(0, 1), target[:, 1:].flatten(0, 1), 400.0).mean(),
        }
        if self.network.has_tissues:
            tissue_logits = logits[:, 1 + ORGAN_COUNT :]
            losses["tissues"] = 1.5 * F.binary_cross_entropy_with_logits(
                tissue_logits, crops.tissues, crops.tissue_weights
            )
            auxiliary_logits = self.network.auxiliary_head(features.float()).contiguous()
            losses["auxiliary"] = (
                0.7 * F.cross_entropy(auxiliary_logits, crops.auxiliary_labels, reduction="none").mean()
            )
        step_optimizers(torch.stack(list(losses.values())).sum(), self.optimizers)

        middle = shape[0] // 2
        maps = (target[:, 1:, middle], predicted.detach()[:, :, middle], logits.detach()[:, -2:, middle].sigmoid())
        shaded = [(m * torch.linspace(0.4, 1, m.shape[1], device=m.device)[:, None, None]).sum(1) for m in maps]
        self.preview_rows = [list(row) for row in (crops.images[:, 0, middle], *shaded)]
        return losses
