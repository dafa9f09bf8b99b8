"""Trains the Cycle-GAN on unpaired axial slices, with the identity and MIND losses of Xu et al."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..networks.cyclegan import Discriminator, Generator
from ..registration.image_translation import extract_slices
from ..similarity.losses import compute_lsgan_loss, compute_mind_loss
from ..tensor_ops.device import upload_array
from ..tensor_ops.filters import erode, gaussian_blur
from .augmentation import apply_curves
from .dataset import Example
from .loop import Options, Trainer, step_optimizers, use_bfloat16

DEFAULT_OPTIONS = {"width": 12, "blocks": 2, "plain": False, "discriminator_width": 16}
STORED_SHAPE, CROP_SHAPE = (128, 160), (96, 128)
SLICE_THICKNESS_MM = 6.0
"""Equal for CT and MR, so that the generator need not learn the partial-volume blur."""
LEARNING_RATE = 1e-3
LOSS_WEIGHTS = {"adversarial": 1.0, "cycle": 20.0, "identity": 10.0, "mind": 5.0, "air": 10.0, "prior": 40.0}
"""The published 10 and 5 are for intensities from -1 to 1, whose differences are twice these."""
PLAIN_LOSSES = ("adversarial", "cycle", "prior")
PRETRAINING_FRACTION = 0.12
"""For this fraction of the budget the generators regress the tissue prior. From a random start they keep fat dark,
which satisfies the cycle, identity and MIND losses, and they return to that if the prior's weight falls to 0."""
FINAL_PRIOR_FRACTION = 0.25
"""The prior's weight falls geometrically to this fraction over the budget."""
FAT_FRACTIONS = np.array([0, 0.33, 0.67, 1, 1, 0.8, 0.4, 0, 0, 0, 0, 0, 0, 0, 0])
WATER_FRACTIONS = np.array([0, 0, 0, 0, 0, 0.2, 0.6, 0.9, 0.9, 1.05, 1.15, 1.15, 1.05, 0.9, 0.7])
"""The tissue prior: how much of a sequence's fat and water signal shows at evenly spaced generator inputs."""
MAX_AIR_INTENSITY = 0.03


class _SliceSet:
    """The axial slices of some scans, centred and stacked on the device."""

    def __init__(self, examples: Sequence[Example], device: torch.device) -> None:
        stacks, fat_signals, water_signals = [], [], []
        for example in examples:
            slices = extract_slices(example.preprocess(device), SLICE_THICKNESS_MM)
            start = np.append(0, (np.array(slices.grid.shape[1:]) - STORED_SHAPE) // 2)
            stored_grid = slices.grid.get_subgrid(start, np.add(start, (slices.grid.shape[0], *STORED_SHAPE)))
            stack = slices.resample(stored_grid, "zeros")[0]
            body = (stack != 0).float()
            fat_signals.append(stack[erode(body, (3, 3, 0)) > erode(body, (5, 5, 0))].nanmedian())
            water_signals.append(stack[erode(body, (12, 12, 0)) > 0].nanmedian())
            stacks.append(stack)
        self.stacks = stacks
        fat, water = (float(torch.stack(s).nanmedian().nan_to_num(0.5)) for s in (fat_signals, water_signals))
        self.prior_curve = fat * FAT_FRACTIONS + water * WATER_FRACTIONS

    def draw_slice(self, rng: np.random.Generator) -> Tensor:
        """Favours the upper slices, since a CT often extends into the pelvis and an abdominal MR does not."""
        stack = self.stacks[rng.integers(len(self.stacks))]
        return stack[int(rng.beta(2.0, 1.3) * len(stack))]


class _Domain(NamedTuple):
    """CT and MR of one body part. A discriminator must not be able to reject a translation for its anatomy."""

    ct: _SliceSet
    mr: _SliceSet
    style: int


def _draw_batch(slice_sets: Sequence[_SliceSet], rng: np.random.Generator) -> Tensor:
    """One slice of each set, randomly scaled and shifted so that body size does not identify the modality."""
    slices = torch.stack([slice_set.draw_slice(rng) for slice_set in slice_sets])[:, None]
    matrices = rng.normal(0, 0.03, (len(slices), 2, 3))
    scales = np.exp(rng.normal(0, 0.1, (len(slices), 1)) + rng.normal(0, 0.06, (len(slices), 2)))
    matrices[:, (0, 1), (0, 1)] = scales * (np.array(CROP_SHAPE) / STORED_SHAPE)[::-1]
    grid = F.affine_grid(upload_array(matrices, slices.device), [len(slices), 1, *CROP_SHAPE], align_corners=False)
    return F.grid_sample(slices, grid, align_corners=False)


class TranslationTrainer(Trainer):
    """The option ``plain`` omits the identity, MIND and air losses, which gives the paper's baseline."""

    BATCH_SIZES: ClassVar = {"cpu": 1, "cuda": 24}

    def __init__(self, examples: Sequence[Example], device: torch.device, options: Options) -> None:
        def select_scans(modality: str, is_abdomen: bool) -> list[Example]:
            return [e for e in examples if (e.modality, e.is_abdomen) == (modality, is_abdomen)]

        ct, mr = select_scans("ct", True), select_scans("mr", True)
        styles = [[example for example in mr if example.style == style] for style in range(options["style_count"])]
        if not ct or not all(styles):
            raise InputError("translation needs at least one scan in ct/, and one in mr/ for each style")
        ct_slices = _SliceSet(ct, device)
        self.domains = [_Domain(ct_slices, _SliceSet(scans, device), style) for style, scans in enumerate(styles)]
        self.prior_curves = [domain.mr.prior_curve for domain in self.domains]
        if (other_ct := select_scans("ct", False)) and (other_mr := select_scans("mr", False)):
            self.domains.append(_Domain(_SliceSet(other_ct, device), _SliceSet(other_mr, device), 0))
        # Index 0 generates or discriminates CT, and index 1 MR. The CT's generator has an output for each style too:
        # with one inverse for all of them, the cycle loss makes the styles equal.
        self.generators = nn.ModuleList(Generator(options["width"], options["blocks"], len(styles)) for _ in range(2))
        self.discriminators = nn.ModuleList(Discriminator(options["discriminator_width"], n) for n in (1, len(styles)))
        self.networks = nn.ModuleList([self.generators, self.discriminators])
        self.networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.inference_network = self.generators[1]
        self.optimizers = [torch.optim.Adam(part.parameters(), LEARNING_RATE, (0.5, 0.999)) for part in self.networks]
        self.loss_names = PLAIN_LOSSES if options["plain"] else tuple(LOSS_WEIGHTS)

    def run_step(self, rng: np.random.Generator, batch_size: int, progress: float) -> dict[str, Tensor]:
        ct_sets, mr_sets, styles = zip(
            *(self.domains[n] for n in rng.choice(len(self.domains), batch_size)), strict=True
        )
        ct, mr = _draw_batch(ct_sets, rng), _draw_batch(mr_sets, rng)
        style_masks = upload_array(np.eye(len(self.prior_curves))[list(styles)], ct.device)[..., None, None]
        priors = torch.cat([apply_curves(-ct, [curve] * batch_size) for curve in self.prior_curves], 1)

        def select_style(images: Tensor) -> Tensor:
            return images if images.shape[1] == 1 else (images * style_masks).sum(1, keepdim=True)

        def run(network: nn.Module, *batches: Tensor) -> tuple[Tensor, ...]:
            with use_bfloat16(ct.device):
                return tuple(network(torch.cat(batches)).float().split(batch_size))

        (to_ct, to_mr), (ct_discriminator, mr_discriminator) = self.generators, self.discriminators
        if progress < PRETRAINING_FRACTION:
            prior, (fake_styles, same_styles) = select_style(priors), run(to_mr, ct, mr)
            outputs = torch.cat([select_style(images) for images in (*run(to_ct, prior, ct), same_styles)])
            loss = F.l1_loss(outputs, torch.cat([ct, ct, mr])) + F.l1_loss(fake_styles, priors)
            step_optimizers(4 * LOSS_WEIGHTS["cycle"] * loss, self.optimizers[:1])
            self.preview_rows = [list(-ct[:8, 0]), list(prior[:8, 0])]
            return {"pretraining": loss}

        self.discriminators.requires_grad_(False)
        fake_styles, same_styles = run(to_mr, ct, mr)
        fake_mr, same_mr = select_style(fake_styles), select_style(same_styles)
        fake_ct, same_ct, cycled_ct = map(select_style, run(to_ct, mr, ct, fake_mr))
        (cycled_mr,) = map(select_style, run(to_mr, fake_ct))
        scores = torch.cat([*map(select_style, run(mr_discriminator, fake_mr)), *run(ct_discriminator, fake_ct)])
        air = F.max_pool2d(-ct, 3, 1, 1) < MAX_AIR_INTENSITY
        losses = {
            "adversarial": 2 * compute_lsgan_loss(scores, 1),
            "cycle": F.l1_loss(cycled_ct, ct) + F.l1_loss(cycled_mr, mr),
            "identity": F.l1_loss(same_ct, ct) + F.l1_loss(same_mr, mr),
            "mind": 2 * compute_mind_loss(torch.cat([fake_mr, fake_ct]), torch.cat([ct, mr])),
            "air": (fake_styles.abs() * air).mean(),
            "prior": gaussian_blur(fake_styles - priors, (1.5, 1.5, 0)).abs().mean(),
        }
        weights = LOSS_WEIGHTS | {"prior": LOSS_WEIGHTS["prior"] * FINAL_PRIOR_FRACTION**progress}
        step_optimizers(torch.stack([weights[n] * losses[n] for n in self.loss_names]).sum(), self.optimizers[:1])

        self.discriminators.requires_grad_(True)
        pairs = (run(mr_discriminator, mr, fake_mr.detach()), run(ct_discriminator, ct, fake_ct.detach()))
        terms = [compute_lsgan_loss(select_style(a), 1) + compute_lsgan_loss(select_style(b), 0) for a, b in pairs]
        losses["discriminator"] = torch.stack(terms).mean()
        step_optimizers(losses["discriminator"], self.optimizers[1:])
        self.preview_rows = [list(images.detach()[:8, 0].abs()) for images in (ct, fake_mr, mr, fake_ct)]
        return losses
