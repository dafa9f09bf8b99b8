"""The examples in the manual of release 0.2.0, verbatim."""

import shlex
import shutil

import numpy as np
import pytest
import SimpleITK

import dualstream
from dualstream import Volume, api
from dualstream.core.points import Points
from dualstream.io.points import write_points
from dualstream.io.segmentations import write_segmentation
from support.dicom_factories import make_circle, make_rtdose_dataset, make_rtstruct_dataset, save_dataset, save_series
from support.factories import make_ball, make_scan, make_segmentation, save_volume
from support.known_pair import FIXED_GRID, FIXED_POINTS, MOVING_GRID, make_ct, map_fixed_to_moving

REGISTER_COMMAND = "dualstream register --fixed mr.nii.gz --moving ct_dicom/ --moving-labels rtstruct.dcm --out result"
COMMANDS = {
    "corrected/report.json": """dualstream register --fixed mr.nii.gz --moving ct.nii.gz --previous result
        --out corrected --landmarks on_mr.mrk.json on_ct.mrk.json
        --rigid moving ct.seg.nrrd tumour --ignore fixed ablation.nii.gz""",
    "dose_on_mr.nii.gz": "dualstream apply --transform result --dose rtdose.dcm --out dose_on_mr.nii.gz",
    "gtv_on_ct.dcm": """dualstream apply --transform result --inverse --labels gtv_on_mr.seg.nrrd --reference ct_dicom/
        --out gtv_on_ct.dcm""",
}
"""By the file that each command writes."""
REGISTER_SCRIPT = """
import dualstream

result = dualstream.register("mr.nii.gz", "ct_dicom", moving_labels="ct.seg.nrrd", device="auto")
print(result.verdict.level, *result.verdict.reasons)
result.save("result")
corrected = dualstream.register("mr.nii.gz", "ct_dicom", previous=result, rigid=[("moving", "ct.seg.nrrd", "tumour")])
"""
VOLUME_SCRIPT = """
image = SimpleITK.ReadImage("ct.nrrd")
voxels = SimpleITK.GetArrayFromImage(image)
grid = dualstream.Grid.from_parts(voxels.shape, image.GetSpacing(), image.GetOrigin(), image.GetDirection())
ct = dualstream.Volume(voxels, grid, "ct")
"""


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    directory, ct = tmp_path_factory.mktemp("examples"), make_ct(MOVING_GRID)
    save_series(ct, directory / "ct_dicom", FrameOfReferenceUID="1.2.3", SeriesInstanceUID="1.2.4")
    contours = [make_circle(MOVING_GRID, (20, 20, index), 12) for index in range(20, 25)]
    save_dataset(make_rtstruct_dataset({"GTV": contours}, "1.2.3", "1.2.4"), directory / "rtstruct.dcm")
    dose = make_rtdose_dataset(Volume(ct.voxels / -20, MOVING_GRID), FrameOfReferenceUID="1.2.3")
    save_dataset(dose, directory / "rtdose.dcm")
    fixed_ball = make_ball(FIXED_GRID, FIXED_GRID.centre, 12)
    volumes = {"mr.nii.gz": make_scan(FIXED_GRID), "ct.nii.gz": ct, "ct.nrrd": ct}
    for name, volume in (volumes | {"ablation.nii.gz": Volume(fixed_ball.astype(np.uint8), FIXED_GRID)}).items():
        save_volume(volume, directory / name)
    tumor = make_segmentation(MOVING_GRID, tumour=make_ball(MOVING_GRID, MOVING_GRID.centre, 12))
    write_segmentation(tumor, directory / "ct.seg.nrrd")
    write_segmentation(make_segmentation(FIXED_GRID, GTV=fixed_ball), directory / "gtv_on_mr.seg.nrrd")
    write_points(Points(FIXED_POINTS), directory / "on_mr.mrk.json")
    write_points(Points(map_fixed_to_moving(FIXED_POINTS)), directory / "on_ct.mrk.json")
    return directory


@pytest.fixture(autouse=True)
def working_directory(example_files, tmp_path, monkeypatch, pipeline):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "work"))
    monkeypatch.setattr(api, "get_shared_pipeline", lambda: pipeline)


@pytest.mark.parametrize("output_name", COMMANDS)
def test_released_command_writes_its_output(run_command, tmp_path, output_name):
    for command in (REGISTER_COMMAND, COMMANDS[output_name]):
        run_command(*shlex.split(command)[1:])
    assert (tmp_path / "work" / output_name).is_file()


def test_released_script_registers_and_corrects():
    exec(REGISTER_SCRIPT, namespace := {})
    assert namespace["corrected"].report["guidance"] == {"rigid": 1, "previous": 1}


def test_released_result_members_exist():
    result = dualstream.register("mr.nii.gz", "ct_dicom", moving_labels="ct.seg.nrrd", moving_points="on_ct.mrk.json")
    (segment,) = result.labels.segments
    members = [result.warped, result.confidence, result.translated, result.labels.mask(segment), result.inverse]
    assert [type(member) for member in members] == [dualstream.Volume] * 4 + [dualstream.Field]
    assert (segment.name, segment.value, len(result.points.labels)) == ("tumour", 1, 4)


def test_released_script_builds_volume():
    exec(VOLUME_SCRIPT, namespace := {"SimpleITK": SimpleITK, "dualstream": dualstream})
    assert namespace["ct"].grid.matches(MOVING_GRID)
