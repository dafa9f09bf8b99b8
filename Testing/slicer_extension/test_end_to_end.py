"""The two clinical jobs through the panel, with the real pipeline and the shipped weights."""

import highdicom
import numpy as np
import pytest
from pydicom import uid

from dualstream.core.volume import Volume
from dualstream.phantom import make_phantom
from dualstream.quality.table import Measure, select_rows
from dualstream.workflows.torch_pipeline import TorchPipeline
from DualStreamRegistrationLib.scene.sample_data import add_volume
from slicer_extension import dicom_readers, factories
from slicer_extension.factories import add_mask
from slicer_extension.harness import qt
from slicer_extension.harness.application import click_and_wait
from support import dicom_factories
from support.ablation_phantom import make_ablation_phantom

SPACING_MM = 3.0
TUMOR_RADIUS_MM = 22.0


@pytest.fixture(scope="module")
def pipeline():
    return TorchPipeline()


@pytest.fixture
def report_page():
    """The real page."""


def test_radiotherapy_tumor_arrives_on_ct_and_dose_on_mr(empty_panel, database, tmp_path, monkeypatch, subtests):
    """The nodes are created here as Slicer's importers create them, since those are not available."""
    panel, phantom = empty_panel, make_phantom(SPACING_MM)
    ct, mr = database.load_series(phantom.ct, "CT"), database.load_series(phantom.mr, "MR")
    ct_header, mr_header = database.get_header(ct), database.get_header(mr)
    center = phantom.ct.grid.points()[phantom.ct_labels.voxels == 1].mean(0)

    def compute_dose(ct_points):
        return 60 * np.exp(-((np.linalg.norm(ct_points - center, axis=-1) / 60) ** 2))

    mr_points = phantom.mr.grid.points()
    is_tumor = factories.is_in_ball(phantom.mr_to_ct(mr_points), center, TUMOR_RADIUS_MM)
    tumor = add_mask(Volume(is_tumor.view(np.uint8), phantom.mr.grid), "GTV", mr)
    seg_header = {"SOPClassUID": uid.SegmentationStorage, "FrameOfReferenceUID": mr_header.FrameOfReferenceUID}
    database.link_object(
        tumor, dicom_factories.make_slice_datasets(factories.make_ramp(factories.FIXED_GRID), "SEG", **seg_header)[0]
    )
    structures = factories.add_segmentation(ct, {"PTV": (center, 30)})
    frame_uid = ct_header.FrameOfReferenceUID
    database.link_object(structures, dicom_factories.make_rtstruct_dataset({}, frame_uid, ct_header.SeriesInstanceUID))
    dose_grid = phantom.ct.grid.with_spacing(4)
    dose = database.load_dose(Volume(compute_dose(dose_grid.points()), dose_grid), FrameOfReferenceUID=frame_uid)

    for name, value in {"fixed": ct, "moving": mr, "carry": [tumor], "carryFromFixed": [structures, dose]}.items():
        panel.binding[name] = value
    click_and_wait(panel, panel.ui.registerButton)
    monkeypatch.setattr(qt.QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    click_and_wait(panel, panel.ui.exportButton)

    directory, expected_ml = tmp_path / "registration", 4 / 3 * np.pi * TUMOR_RADIUS_MM**3 / 1000
    contours = dicom_readers.read_contours(directory / "rtstruct.dcm")["GTV"]
    with subtests.test("tumor position"):
        assert dicom_readers.compute_contour_center(contours) == pytest.approx(center, abs=SPACING_MM)
    with subtests.test("RTSTRUCT volume"):
        actual_ml = dicom_readers.compute_contour_volume_ml(contours, phantom.ct.grid.spacing[2])
        assert actual_ml == pytest.approx(expected_ml, rel=0.03)
    with subtests.test("SEG volume"):
        volume = highdicom.seg.segread(directory / "segmentation.seg.dcm").get_volume(combine_segments=True)
        assert np.count_nonzero(volume.array) * volume.voxel_volume / 1000 == pytest.approx(expected_ml, rel=0.03)
    with subtests.test("mean dose"):
        actual = dicom_readers.sample_dose(directory / "on_moving" / "rtdose_1.dcm", mr_points[is_tumor])
        assert actual.mean() == pytest.approx(compute_dose(phantom.mr_to_ct(mr_points[is_tumor])).mean(), rel=0.01)
    with subtests.test("report"):
        panel.result.save_report(tmp_path / "report.html", reviewer="Physicist")
        page = (tmp_path / "report.html").read_text("utf-8")
        assert all(text in page for text in ("GTV", "PTV", "Physicist")) and "SECRET" not in page
    with subtests.test("dciodvfy"):
        paths = [*directory.glob("*.dcm"), *directory.glob("on_moving/*.dcm"), next(directory.glob("warped_series/*"))]
        assert {path.name: errors for path in paths if (errors := dicom_factories.find_dciodvfy_errors(path))} == {}


@pytest.mark.parametrize("margin_mm", [0, 3, 8])
def test_ablation_margin_is_reported_within_tolerance(empty_panel, margin_mm):
    panel, ui, phantom = empty_panel, empty_panel.ui, make_ablation_phantom(margin_mm, SPACING_MM)
    ct, mr = add_volume(phantom.ct, "CT after ablation"), add_volume(phantom.mr, "MR before ablation")
    panel.binding["fixed"], panel.binding["moving"], panel.binding["target"] = ct, mr, "liver"
    for mask, scan, button in (
        (phantom.tumor, mr, ui.tumorButton),
        (phantom.ablation_zone, ct, ui.ablation_zoneButton),
    ):
        ui.ablationSelector.setCurrentNode(add_mask(mask, mask.name, scan))
        ui.ablationSelector.setCurrentSegmentID("id9")
        button.click()
    click_and_wait(panel, ui.registerButton)
    (row,) = select_rows(panel.result.report["quality"], Measure.MINIMAL_MARGIN)
    assert row["value"] == pytest.approx(margin_mm, abs=1.5)
    assert Measure.MINIMAL_MARGIN in ui.summaryLabel.text
