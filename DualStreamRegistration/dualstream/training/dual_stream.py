"""Trains the streams: the published method, its one-stream baselines, and the guided streams."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..networks.dual_stream import DualStream
from ..networks.model_store import ModelStore
from ..registration.legacy_streams import compute_legacy_inputs
from ..registration.stream_features import CHANNEL_COUNT, INITIAL_STEP_GAINS
from ..registration.stream_passes import StreamBatch, apply_update, compute_stream_inputs
from ..similarity.local_linear import fit_local_contrast
from ..similarity.losses import (
    compute_fold_penalty,
    compute_local_ncc,
    compute_mind_distance,
    compute_smoothness_loss,
    compute_soft_dice,
    compute_ssim,
)
from ..tensor_ops.batched import resize_batch
from .augmentation import broadcast
from .checkpoint import get_checkpoint_directory
from .config import METHODS
from .dataset import TrainingSet
from .loop import Options, Trainer, step_optimizers, use_bfloat16
from .muon import make_optimizers
from .pairs import KNOWN_MOTION_KINDS, PairSampler, TrainingBatch

GUIDED_OPTIONS = {
    "width": 16,
    "spacings_mm": [16.0, 11.0, 9.0],
    "auxiliary_channel_count": CHANNEL_COUNT - 2,
    "is_layered": True,
    "is_residual": False,
}
PAPER_OPTIONS = {"width": 16, "spacings_mm": [16.0, 12.0, 12.0, 8.0, 8.0], "is_normalized": True}
SMOOTHNESS_WEIGHT = 1.0
"""The paper's lambda, for displacements in voxels."""
SSIM_RADIUS, SSIM_CONSTANTS = (1, 1, 1), (0.01, 0.01)
"""The constants exceed the customary ones, so that strong edges outweigh texture."""
LOSS_OVERSAMPLING = 1.8
"""The unsupervised loss compares the images at this multiple of a pass's resolution."""
CONTRAST_SIGMA_VOXELS = 0.8
"""The window in which the floating images are fitted to the reference's contrast before SSIM."""
STREAM_LOSS_WEIGHT = 0.15
"""Of each guided stream's own field in the last pass, so that their disagreement measures uncertainty."""
ERROR_WEIGHT_PER_MM = 0.25
REAL_PAIR_WEIGHTS = {"same patient": (1.5, 0.7, 4.0), "inter-subject": (0.2, 2.0, 1.0)}
"""Weights of the NCC, Dice and smoothness losses of the guided streams, where the motion is unknown."""
FOLD_WEIGHT = 4.0


def _compute_means(values: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean of each sample, ``(n,)``."""
    return (values * weight).flatten(1).sum(1) / weight.flatten(1).sum(1).clamp(min=1)


def _compute_errors(batch: TrainingBatch, layers_mm: Tensor) -> Tensor:
    """The mean endpoint error in mm of each sample, inside the body where both scans have data."""
    inputs, truth = batch.inputs, batch.true_displacement_mm
    distances = (inputs.blend_layers(resize_batch(layers_mm, truth.shape[2:])) - truth).square().sum(1, keepdim=True)
    visible = inputs.warp(inputs.floating_maps[:, -1:], truth, truth.shape[2:], "zeros")
    weight = batch.body * (visible + 0.1) * (1 + batch.reference_organs.sum(1, keepdim=True)) + 0.01
    return _compute_means((distances + 0.02).sqrt(), weight)


class StreamTrainer(Trainer):
    """Uses the organ and translation networks in `weights_directory`, or else the shipped ones."""

    BATCH_SIZES: ClassVar = {"cpu": 1, "cuda": 8}

    def __init__(
        self, training_set: TrainingSet, device: torch.device, weights_directory: Path, options: Options
    ) -> None:
        self.method = METHODS[options["method"]]
        architecture = {key: value for key, value in options.items() if key not in ("method", "seed")}
        self.network = DualStream(streams=self.method.streams, **architecture)
        for stream in self.network.streams.values() if self.network.is_layered else ():
            for channel, gain in INITIAL_STEP_GAINS.items():
                stream.get_parameter("input_head.weight").data[:, channel : channel + 3, 0, 0, 0] = gain * torch.eye(
                    3
                ).repeat(2, 1)
        self.network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.inference_network = self.networks = self.network
        self.optimizers = make_optimizers(self.network, 0.003, 1e-3)
        models = ModelStore(weights_directory if any(weights_directory.glob("*.safetensors")) else None, device)
        self.sampler = PairSampler(
            training_set, models, get_checkpoint_directory(weights_directory), self.method.is_guided
        )

    def run_step(self, rng: np.random.Generator, batch_size: int, progress: float) -> dict[str, Tensor]:
        batch, network = self.sampler.draw_batch(rng, batch_size), self.network
        inputs, losses = batch.inputs, []
        layers = start = inputs.reference.new_zeros(batch_size, 6 if network.is_layered else 3, 2, 2, 2)
        compute_inputs = compute_legacy_inputs if network.has_legacy_inputs else compute_stream_inputs
        for spacing_mm in network.spacings_mm:
            # No gradient flows between passes.
            previous = layers.detach()
            stream_inputs = compute_inputs(network, inputs, previous, spacing_mm)
            with use_bfloat16(previous.device):
                updates = network(stream_inputs)
            layers = apply_update(network, inputs, previous, updates["phi_os"])
            if self.method.is_guided:
                losses.append(self._compute_guided_loss(batch, layers, spacing_mm))
            else:
                # The unguided streams need many updates, and a batch costs more to draw than a pass.
                losses.append(self._compute_unsupervised_loss(inputs, previous, layers, spacing_mm))
                step_optimizers(losses[-1], self.optimizers)
        is_known = broadcast([kind in KNOWN_MOTION_KINDS for kind in batch.kinds], layers).flatten()
        if self.method.is_guided:
            errors = sum(
                _compute_errors(batch, apply_update(network, inputs, previous, updates[n])) for n in network.streams
            )
            losses.append(STREAM_LOSS_WEIGHT * ERROR_WEIGHT_PER_MM * (errors * is_known).mean())
            step_optimizers(torch.stack(losses).sum(), self.optimizers)
        loss = torch.stack(losses).detach().sum()

        layers, shape = layers.detach(), batch.body.shape[2:]
        displacement = inputs.blend_layers(resize_batch(layers, shape))
        images = (resize_batch(inputs.reference, shape), *inputs.warp(inputs.floating, displacement, shape).split(1, 1))
        fields = (0.5 + field[:, 2:] / 50 for field in (batch.true_displacement_mm, displacement))
        self.preview_rows = [list(image[:, 0, shape[0] // 2]) for image in (*images, *fields)]
        errors_mm = {"start_mm": _compute_errors(batch, start), "error_mm": _compute_errors(batch, layers)}
        return {"loss": loss} | {name: e @ is_known / is_known.sum().clamp(min=1) for name, e in errors_mm.items()}

    def _compute_guided_loss(self, batch: TrainingBatch, layers_mm: Tensor, spacing_mm: float) -> Tensor:
        """The endpoint error where the motion is known; NCC, Dice and regularity on the remaining pairs."""
        inputs, count = batch.inputs, sum(kind in KNOWN_MOTION_KINDS for kind in batch.kinds)
        loss = ERROR_WEIGHT_PER_MM * _compute_errors(batch, layers_mm)[:count].sum()
        loss = loss + 0.3 * compute_smoothness_loss(layers_mm / spacing_mm).sum()
        if count < len(batch.kinds):
            real, layers = StreamBatch(*(part[count:] for part in inputs)), layers_mm[count:]
            shape, displacement = layers.shape[2:], real.blend_layers(layers)
            maps = torch.cat([batch.floating_organs[count:], real.floating_maps[:, -1:]], 1)
            organs, visible = real.warp(maps, displacement, batch.body.shape[2:]).split([maps.shape[1] - 1, 1], 1)
            overlap = visible.detach() * real.reference_maps[:, -1:]
            dice = compute_soft_dice(
                (batch.reference_organs[count:] * overlap).flatten(0, 1), (organs * overlap).flatten(0, 1), 30.0
            )
            image_shape = tuple(2 * size for size in shape)
            ncc = compute_local_ncc(
                resize_batch(real.reference, image_shape), real.warp(real.floating, displacement, image_shape), shape
            )
            ncc_loss = 1 - _compute_means(
                ncc.square().mean(1, keepdim=True), resize_batch(overlap * batch.body[count:], shape)
            )
            smoothness = compute_smoothness_loss(displacement / spacing_mm) + compute_smoothness_loss(
                layers / spacing_mm
            )
            terms = torch.stack([ncc_loss, 1 - dice.view(len(layers), -1).mean(1), smoothness], 1)
            weights = broadcast([REAL_PAIR_WEIGHTS[kind] for kind in batch.kinds[count:]], layers).view(terms.shape)
            loss = loss + (terms * weights).sum() + FOLD_WEIGHT * compute_fold_penalty(displacement / spacing_mm).sum()
        return loss / len(batch.kinds)

    def _compute_unsupervised_loss(
        self, inputs: StreamBatch, previous_mm: Tensor, displacement_mm: Tensor, spacing_mm: float
    ) -> Tensor:
        """The published loss: dissimilarity of the reference and the warped floating scan, plus smoothness."""
        shape = inputs.get_shape(spacing_mm / LOSS_OVERSAMPLING)
        overlap = resize_batch(inputs.reference_maps[:, -1:], shape) * inputs.warp(
            inputs.floating_maps[:, -1:], previous_mm, shape, "zeros"
        )
        reference, overlap = resize_batch(inputs.reference, shape), F.threshold(overlap, 0.9, 0)
        if self.method.similarity == "mind":
            dissimilarity = compute_mind_distance(
                reference, inputs.warp(inputs.floating[:, :1], displacement_mm, shape)
            )
        else:
            # SSIM repels structures of opposite contrast, such as fat in CT and in T1, so it sees a local fit.
            floating = torch.stack([inputs.floating[:, channel] for channel in self.network.image_channels], 1)
            warped = inputs.warp(floating, displacement_mm, shape)
            fitted = fit_local_contrast(reference, warped, overlap, CONTRAST_SIGMA_VOXELS)
            dissimilarity = 1 - compute_ssim(reference, fitted, SSIM_RADIUS, SSIM_CONSTANTS)
        smoothness = compute_smoothness_loss(displacement_mm / spacing_mm)
        return (_compute_means(dissimilarity, overlap) + SMOOTHNESS_WEIGHT * smoothness).mean()
