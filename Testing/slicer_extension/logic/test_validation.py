"""Requests that cannot be right are refused with their cause, by the node checks or by the shared workflow."""

import numpy as np
import pytest
import slicer

from dualstream.core.volume import Volume
from dualstream.errors import InputError
from DualStreamRegistrationLib import register
from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.sample_data import add_volume
from slicer_extension import factories
from slicer_extension.factories import POINTS, add_points, make_oblique_grid
from slicer_extension.harness.workers import fixed_to_moving


def add_contours(scan, *names):
    node = factories.add_segmentation(scan, {"tumor": factories.BALLS["tumor"]})
    for index, name in enumerate(names):
        node.GetSegmentation().AddEmptySegment(f"empty{index}", name)
    return node


def add_empty(class_name):
    return slicer.mrmlScene.AddNewNodeByClass(class_name)


def add_noise(shape, spacing):
    return add_volume(Volume(np.random.default_rng(0).random(shape), make_oblique_grid(shape, spacing, (0, 0, 0))), "x")


def move_away(node):
    factories.put_under(factories.add_linear_transform(shift=(900, 0, 0)), node)
    return node


BAD_REQUESTS = {
    "is a label map": lambda mr, ct: {"moving": add_volume(mrml.get_volume_view(ct), "labels", mrml.LABEL_MAP)},
    "moving scan must be a scalar volume": lambda mr, ct: {"moving": add_empty("vtkMRMLVectorVolumeNode")},
    "fixed scan must be a scalar volume": lambda mr, ct: {"fixed": "mr.nii.gz"},
    "has no voxels": lambda mr, ct: {"moving": add_empty(mrml.SCALAR_VOLUME)},
    "needs a 3D scan": lambda mr, ct: {"moving": add_noise((1, 9, 9), 5)},
    "metres": lambda mr, ct: {"moving": add_noise((9, 9, 9), 0.001)},
    "same node": lambda mr, ct: {"moving": mr},
    "best": lambda mr, ct: {"preset": "best"},
    "pet": lambda mr, ct: {"moving_modality": "pet"},
    "not Hounsfield units": lambda mr, ct: {"fixed_modality": "ct"},
    "no organ": lambda mr, ct: {"target": "brain"},
    "can be carried": lambda mr, ct: {"carry": [factories.add_linear_transform()]},
    "belongs to the fixed scan": lambda mr, ct: {"carry": [mr]},
    "from both scans": lambda mr, ct: dict.fromkeys(("carry", "carry_from_fixed"), (add_points(POINTS),)),
    "no segments": lambda mr, ct: {"segmentation": add_empty(mrml.SEGMENTATION)},
    "outside the moving scan": lambda mr, ct: {"carry": [add_contours(ct), move_away(add_contours(ct))]},
    "already": lambda mr, ct: {"carry": [register(mr, ct).volume]},
    "also an input": lambda mr, ct: {"outputs": {"volume": ct}},
    "must be a vtkMRMLGridTransformNode": lambda mr, ct: {"outputs": {"transform": factories.add_linear_transform()}},
    "another pair": lambda mr, ct: {"previous": register(ct, mr)},
    "output of a registration": lambda mr, ct: {"fixed_segmentation": register(mr, ct, add_contours(ct)).segmentation},
    "is that of the moving scan": lambda mr, ct: {"fixed_segmentation": add_contours(ct)},
    "their counterparts": lambda mr, ct: {"fixed_segmentation": add_contours(mr), "guide_with_contours": True},
    "lists differ": lambda mr, ct: {"landmarks": (add_points(POINTS), add_points(POINTS[:3]))},
    "same list": lambda mr, ct: {"landmarks": (add_points(POINTS),) * 2},
    "point 2 lies outside": lambda mr, ct: {"landmarks": (add_points(POINTS[:2]), add_points(POINTS[:2] * [[1], [9]]))},
    "swap": lambda mr, ct: {"landmarks": (add_points(POINTS, placed_on=ct), add_points(POINTS, placed_on=mr))},
    "not in its node": lambda mr, ct: {"rigid": [(add_contours(ct), "liver", "moving")]},
    "2 segments have this name": lambda mr, ct: {"rigid": [(add_contours(ct, "tumor"), "tumor", "moving")]},
    "empty": lambda mr, ct: {"ignore": [(add_contours(ct, "blank"), "blank", "moving")]},
    "'fixed' or 'moving'": lambda mr, ct: {"focus": [(add_contours(ct), "tumor", "ct")]},
    "is that of the fixed scan": lambda mr, ct: {"rigid": [(add_contours(mr), "tumor", "moving")]},
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_register_rejects_bad_request_without_adding_nodes(scans, cause):
    options = {"fixed": scans[0], "moving": scans[1]} | BAD_REQUESTS[cause](*scans)
    expected_nodes = factories.list_user_nodes()
    with pytest.raises(InputError, match=cause):
        register(**options)
    assert factories.list_user_nodes() == expected_nodes


def test_correction_rejects_scan_whose_voxels_were_replaced(scans):
    first = register(*scans)
    mrml.write_volume(factories.make_ramp(factories.MOVING_GRID, 7), scans[1])
    with pytest.raises(InputError, match="another moving scan"):
        register(*scans, previous=first)


def test_correction_rejects_own_moving_landmarks_placed_on_warped_scan(scans):
    first = register(*scans)
    landmarks = add_points(POINTS, placed_on=scans[0]), add_points(POINTS + 1, placed_on=scans[0])
    with pytest.raises(InputError, match="not on the original moving scan"):
        register(*scans, previous=first, landmarks=landmarks)


def test_correction_accepts_moving_landmarks_placed_in_fusion_before_registration(scans, pipeline):
    landmarks = add_points(POINTS, placed_on=scans[0]), add_points(fixed_to_moving(POINTS), placed_on=scans[0])
    register(*scans, previous=register(*scans), landmarks=landmarks)
    assert pipeline.last_call.guidance.count_by_kind()["landmarks"] == len(POINTS)
