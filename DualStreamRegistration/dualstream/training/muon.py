"""Muon (Jordan et al. 2024): momentum with an orthogonalised update, which converges in a few thousand steps."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
WEIGHT_DECAY = 0.03


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of ``(n, rows, columns)`` towards 1 by a quintic Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Muon(torch.optim.Optimizer):
    """Optimises convolution kernels, each as a matrix with one row per output channel."""

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr, "decay": WEIGHT_DECAY})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels_by_shape = defaultdict(list)
            for kernel in group["params"]:
                if not self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
                kernels_by_shape[kernel.shape].append(kernel)
            for kernels in kernels_by_shape.values():
                momenta = [self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM) for kernel in kernels]
                directions = torch.stack([kernel.grad for kernel in kernels]).lerp_(torch.stack(momenta), MOMENTUM)
                updates = _orthogonalize_matrices(directions.flatten(2)).reshape(directions.shape)
                for kernel, update in zip(kernels, updates, strict=True):
                    kernel.mul_(1 - group["lr"] * group["decay"]).sub_(update, alpha=group["lr"])


def make_optimizers(network: nn.Module, muon_rate: float, adam_rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden kernels; Adam for biases, normalisation, and layers with few inputs or outputs."""
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in network.named_parameters():
        is_wide = parameter.ndim > 1 and len(parameter) > 3 and not 1 < parameter.shape[1] <= 5
        (hidden if is_wide and "head" not in name and "fusion" not in name else others).append(parameter)
    return [Muon(hidden, muon_rate), torch.optim.Adam(others, adam_rate, (0.9, 0.99))]
