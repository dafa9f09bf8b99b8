"""The sections that state a result's verdict and measures, and file its report."""

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from dualstream.errors import DualStreamError
from dualstream.quality.review import ACCURACY_LEVELS
from dualstream.quality.table import Measure, format_summary

from ..logic.dicom_export import validate_export
from ..scene import slice_views
from ..scene.result import Result
from .status_text import format_error, format_list

MAX_MEASURE_LINES = 10


class ResultSection:
    def __init__(self, ui: Any) -> None:
        self._ui = ui
        self._result: Result | None = None
        ui.accuracyLevelMenu.addItems(
            [_("Not assessed"), *(f"{level}: {text}" for level, text in enumerate(ACCURACY_LEVELS))]
        )
        ui.tableButton.connect("clicked()", self._show_table)

    def set_result(self, result: Result | None, is_busy: bool) -> None:
        ui = self._ui
        if result is not self._result:
            # The review of one result must not be filed with another.
            self._result, ui.commentEdit.text, ui.accuracyLevelMenu.currentIndex = result, "", 0
        ui.resultSection.visible = ui.reportSection.visible = result is not None
        ui.undoButton.enabled = result is not None and result.restore_previous is not None and not is_busy
        if result is None:
            return
        report = result.report
        ui.verdictLabel.text = {
            "good": _("Good: the automatic checks passed"),
            "check": _("Check: inspect the result before you use it"),
            "failed": _("Failed: used at your request") if result.usable else _("Failed: nothing was warped"),
        }[report["verdict"]]
        ui.reasonsLabel.text = format_list(_list_findings(report))
        measures = format_summary(report["quality"])
        if len(measures) > MAX_MEASURE_LINES:
            measures[MAX_MEASURE_LINES - 1 :] = [_("The quality table has the other measures.")]
        ui.summaryLabel.text = "\n".join([*measures, *_describe_run(report)])
        ui.acceptButton.visible = not result.usable and result.create_deferred_outputs is not None
        ui.acceptButton.enabled = not is_busy
        ui.tableButton.enabled = result.table is not None
        ui.saveReportButton.enabled = result.page is not None
        try:
            validate_export(result)
        except DualStreamError as error:
            ui.exportButton.enabled, ui.exportButton.toolTip = False, format_error(error)
        else:
            ui.exportButton.enabled = not is_busy
            ui.exportButton.toolTip = _("Write the registration, the warped scan and everything that was carried.")

    def save_report(self) -> None:
        assert self._result
        ui = self._ui
        path = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), _("Save report"), "report.html", "*.html")
        if path:
            level = ui.accuracyLevelMenu.currentIndex - 1 if ui.accuracyLevelMenu.currentIndex else None
            self._result.save_report(path, ui.reviewerEdit.text, ui.commentEdit.text, level, ui.identifyCheck.checked)
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(path))

    def _show_table(self) -> None:
        assert self._result
        slice_views.show_table(self._result.table)


def _list_findings(report: dict[str, Any]) -> list[str]:
    """Return the verdict's reasons, then the losses that are not among them."""
    losses = (row["note"] for row in report["quality"] if row["measure"] == Measure.DATA_LOSS)
    return list(dict.fromkeys([*report["reasons"], *losses]))


def _describe_run(report: dict[str, Any]) -> list[str]:
    lines = []
    if rigid := report.get("rigid"):
        template = _("Rigid shift (L, P, S): {0:.1f}, {1:.1f}, {2:.1f} mm; rotation: {3:.1f}, {4:.1f}, {5:.1f}\xb0")
        lines.append(template.format(*rigid["translation_mm"], *rigid["rotation_degrees"]))
    modalities = {side: modality.upper() for side, modality in report["modalities"].items()}
    return [*lines, _("{moving} onto {fixed}. Device: {name} ({reason})").format(**modalities, **report["device"])]
