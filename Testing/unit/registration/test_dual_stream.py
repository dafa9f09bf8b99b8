from dataclasses import replace

import numpy as np
import pytest
import torch

from dualstream.core.affine import apply_matrix, make_matrix
from dualstream.networks.dual_stream import DualStream
from dualstream.networks.model_store import ModelStore
from dualstream.networks.weights import load_network
from dualstream.registration.dual_stream import make_stream_batch, make_stream_grid, predict_layers, run_streams
from dualstream.registration.preprocessing.scan import preprocess_normalized
from dualstream.registration.scan_pair import ScanPair
from dualstream.similarity.losses import compute_smoothness_loss
from dualstream.tensor_ops.image import TensorImage
from dualstream.tensor_ops.transform import DeformableTransform
from support.factories import make_oblique_grid, make_rotation_matrix
from support.training import STORED_DIRECTORY, make_texture

GRID = make_oblique_grid((24, 40, 44), (2.0, 2.5, 4.0))
MATRIX = make_matrix(make_rotation_matrix((5, -9, 14))[:3, :3], (40, -300, 25))
SHIFT_VOXELS = np.array([1.5, -1.0, 0.5])
SHIFT_MM = SHIFT_VOXELS * GRID.spacing


class ConstantStreams(DualStream):
    """Predicts one displacement for the wall and one for the cavity, in a single pass."""

    def __init__(self, wall_mm, cavity_mm):
        super().__init__(2, auxiliary_channel_count=46, spacings_mm=[6.0], is_layered=True)
        self.layers_voxels = torch.tensor(np.append(wall_mm, cavity_mm) / 6.0).float().view(1, 6, 1, 1, 1)

    def forward(self, inputs):
        return dict.fromkeys(("phi_o", "phi_s", "phi_os"), self.layers_voxels.expand(1, 6, *inputs["phi_o"].shape[2:]))


def make_pair(cavity_probability=0.0):
    """The floating scan shows at ``MATRIX @ (p + SHIFT_MM)`` what the reference shows at ``p``."""
    scans = []
    for grid, shift in ((GRID, SHIFT_VOXELS), (GRID.apply_affine(MATRIX), (0, 0, 0))):
        scan = preprocess_normalized(TensorImage(make_texture(GRID.shape, shift_voxels=shift)[0], grid), "mr")
        scans.append(
            replace(
                scan, organs=torch.zeros(4, *scan.grid.shape), cavity=torch.full_like(scan.body, cavity_probability)
            )
        )
    return ScanPair(*scans, torch.zeros(4))


def map_centre(network, pair):
    transforms = run_streams(pair, DeformableTransform.from_matrix(MATRIX, GRID, torch.device("cpu")), network)
    return transforms["phi_os"].transform_points(torch.tensor(GRID.centre).float()[None])[0].numpy()


@pytest.mark.parametrize("cavity_probability", [0.0, 1.0])
def test_run_streams_applies_layer_that_cavity_map_selects(cavity_probability):
    network = ConstantStreams(SHIFT_MM * (1 - cavity_probability), SHIFT_MM * cavity_probability)
    expected = apply_matrix(MATRIX, GRID.centre + GRID.direction @ SHIFT_MM)
    assert map_centre(network, make_pair(cavity_probability)) == pytest.approx(expected, abs=0.05)


def test_run_streams_keeps_affine_map_if_field_scores_lower():
    assert map_centre(ConstantStreams(-SHIFT_MM, -SHIFT_MM), make_pair()) == pytest.approx(
        apply_matrix(MATRIX, GRID.centre), abs=1e-3
    )


def test_run_streams_registers_with_guided_weights_of_format_2():
    actual = map_centre(load_network(DualStream, STORED_DIRECTORY / "streams.safetensors"), make_pair())
    expected = apply_matrix(MATRIX, GRID.centre + GRID.direction @ SHIFT_MM)
    assert np.linalg.norm(actual - expected) < 0.5 * np.linalg.norm(SHIFT_MM)


def test_predict_layers_smooths_unguided_field_only_within_one_patient():
    pair, network = make_pair(), ModelStore(None, torch.device("cpu")).paper
    batch = make_stream_batch(pair, MATRIX, make_stream_grid(pair, MATRIX), network)
    within, between = (compute_smoothness_loss(predict_layers(network, batch, m)["phi_os"]) for m in (0.0, 1.0))
    assert 0 < within < between / 2


def test_run_streams_omits_layers_without_cavity_map():
    pair = make_pair()
    pair = replace(pair, floating=replace(pair.floating, cavity=None))
    affine = DeformableTransform.from_matrix(MATRIX, GRID, torch.device("cpu"))
    assert set(run_streams(pair, affine, ConstantStreams(SHIFT_MM, -SHIFT_MM))) == {"phi_o", "phi_s", "phi_os"}
