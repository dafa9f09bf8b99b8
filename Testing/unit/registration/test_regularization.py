import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dualstream.registration import regularization
from dualstream.registration.regularization import RegularizedSolver, VolumePenalty, unpack_hessian
from dualstream.tensor_ops.image import get_grid_points
from dualstream.tensor_ops.transform import convert_to_grid_vectors
from support.tensor_factories import CPU, make_noise


def make_equations(target):
    """Normal equations of ``|update - target|**2 / 2``."""
    return torch.cat([target, torch.ones_like(target), torch.zeros_like(target)])


def compute_gradient(penalty, displacement, offset):
    gradient = torch.zeros(displacement.shape)
    penalty.add_gradient(gradient, displacement, offset)
    return gradient


def test_solve_update_does_not_penalize_translation(oblique_grid):
    target = torch.tensor([1.0, -2.0, 3.0]).view(3, 1, 1, 1).expand(3, *oblique_grid.shape)
    update = RegularizedSolver(oblique_grid, 20, 5, 1, CPU).solve_update(make_equations(target), 0 * target)
    assert torch.allclose(update, target, atol=0.02)


def test_solve_update_attenuates_cosine_by_documented_spectrum(oblique_grid):
    size, length_mm, penalty = oblique_grid.shape[2], 10.0, 30.0
    wave_number = 2 * np.pi / oblique_grid.extent[0]
    target = torch.cos(2 * np.pi * (torch.arange(size) + 0.5) / size).expand(3, *oblique_grid.shape)
    solver = RegularizedSolver(oblique_grid, length_mm, penalty, 0, CPU)
    gain = 1 / (1 + penalty * wave_number**2 * (1 + (length_mm * wave_number) ** 2) ** 2)
    assert torch.allclose(solver.solve_update(make_equations(target), 0 * target), gain * target, atol=0.01)


def test_volume_penalty_is_zero_when_displacement_undoes_affine_scale(oblique_grid):
    offsets = get_grid_points(oblique_grid, CPU) - torch.tensor(oblique_grid.centre).float()
    displacement = convert_to_grid_vectors(-0.02 * offsets, oblique_grid)
    penalty = VolumePenalty(oblique_grid, torch.ones(oblique_grid.shape), 0.06)
    assert compute_gradient(penalty, displacement, penalty.log_scale).abs().max() < 1e-4


def test_volume_penalty_hessian_is_symmetric(oblique_grid):
    first, second = make_noise(2, 6, *oblique_grid.shape)
    penalty = VolumePenalty(oblique_grid, make_noise(*oblique_grid.shape, seed=1).abs(), 0)
    expected = float((second * compute_gradient(penalty, first, 0)).sum())
    assert abs(expected) > 0.1
    assert float((first * compute_gradient(penalty, second, 0)).sum()) == pytest.approx(expected, abs=0.01)


class OperatorRecorder(TorchDispatchMode):
    """Records operators with their arguments, so that they can be replayed on the same tensors as a CUDA graph is."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        output = function(*args, **(kwargs or {}))
        assert isinstance(tree_leaves(output)[0], torch.Tensor), f"{function} reads a value back"
        self.calls.append((function, args, kwargs or {}, output))
        return output

    def replay_calls(self):
        for function, args, kwargs, output in self.calls:
            if not function.is_view:
                output.copy_(function(*args, **kwargs))


def test_replaying_the_first_iteration_equals_iterating(oblique_grid, monkeypatch):
    def replay_step(step, count, device):
        with OperatorRecorder() as recorder:
            step()
        for _ in range(count - 1):
            recorder.replay_calls()

    target, weight = make_noise(3, *oblique_grid.shape), make_noise(*oblique_grid.shape, seed=1).abs()
    system = unpack_hessian(make_equations(target)) * weight, target, 0 * target, VolumePenalty(oblique_grid, weight, 0)
    solver = RegularizedSolver(oblique_grid, 10, 1, 0.1, CPU)
    expected = solver.solve_system(*system)
    monkeypatch.setattr(regularization, "repeat_step", replay_step)
    assert torch.equal(solver.solve_system(*system), expected)
