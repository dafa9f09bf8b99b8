"""The controls that choose what the slice views show of a result."""

from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from ..scene import mrml, slice_views
from ..scene.mrml import Node
from ..scene.result import Result
from ..scene.slice_views import MAX_DISPLAYED_ERROR_MM, STAGE_MODES, STAGES

FLICKER_INTERVAL_MS = 500
_OPACITY_MODES = ("blend", "error", "confidence")


def _get_modes() -> dict[str, tuple[str, str]]:
    """Return the title and the legend of each mode."""
    return {
        "color": (_("Color fusion"), _("Green: fixed. Magenta: moving.")),
        "blend": (_("Blend"), ""),
        "checkerboard": (_("Checkerboard"), _("Edges should continue from tile to tile.")),
        "flicker": (_("Flicker"), _("Anatomy that jumps is not aligned.")),
        "grid": (_("Deformation grid"), _("The deformation without its rigid part, colored by its size.")),
        "compare": (_("Rigid against deformable"), _("Green: rigid. Magenta: deformable. Gray where they agree.")),
        "error": (
            _("Estimated error"),
            _("90% bound: from 0 mm (dark blue) through green to {limit:g} mm or more (red).").format(
                limit=MAX_DISPLAYED_ERROR_MM
            ),
        ),
        "confidence": (_("Confidence"), _("Blue and violet are confident; inspect the red regions.")),
    }


class ReviewControls:
    def __init__(self, ui: Any, on_displayed_transform: Callable[[Node | None], None]) -> None:
        """``on_displayed_transform`` gets the transform through which the views show the moving scan."""
        self._ui, self._on_displayed_transform = ui, on_displayed_transform
        self._modes = _get_modes()
        self._result: Result | None = None
        self._region_index = -1
        self._is_suspended = self._is_updating = self._is_foreground_shown = False
        self._flicker_timer = qt.QTimer()
        self._flicker_timer.interval = FLICKER_INTERVAL_MS
        self._flicker_timer.connect("timeout()", self._toggle_foreground)
        ui.modeMenu.addItems([title for title, _legend in self._modes.values()])
        ui.modeMenu.connect("currentIndexChanged(int)", self.update_views)
        for stage in STAGES:
            getattr(ui, f"{stage}StageButton").connect("clicked()", self.update_views)
        ui.opacitySlider.connect("valueChanged(double)", self._on_opacity_changed)
        ui.uncertainRegionButton.connect("clicked()", self._show_next_region)

    def set_result(self, result: Result | None) -> None:
        """Control ``result`` from now on. The previews of another result are removed."""
        if result is not self._result:
            self.suspend_views()
            self._result, self._region_index, self._is_suspended = result, -1, False
        self._update_controls()

    def present_result(self) -> None:
        assert self._result
        mode = self._get_mode() if self._can_show(self._get_mode(), "after") else "color"
        self._select_view(mode, "after" if self._result.volume else "before", 50)
        slice_views.fit_views()

    def show_warped_scan(self) -> None:
        self._select_view("blend", "after", 100)

    def suspend_views(self) -> None:
        """Show the result's own nodes in place of previews, for other modules and for saving the scene."""
        self._is_suspended |= slice_views.remove_previews() or self._flicker_timer.active
        self._flicker_timer.stop()

    def resume_views(self) -> None:
        if self._is_suspended:
            self.update_views()

    def show_scan(self, scan: Node | None) -> None:
        self._flicker_timer.stop()
        slice_views.show_scan(scan)

    def update_views(self) -> None:
        if self._is_updating:
            return
        self._flicker_timer.stop()
        self._is_suspended = False
        self._update_controls()
        mode, stage = self._get_mode(), self._get_stage()
        if not self._can_show(mode, stage):
            return
        assert self._result
        opacity = self._ui.opacitySlider.value / 100
        self._on_displayed_transform(slice_views.show_result(self._result, _get_view_mode(mode), stage, opacity))
        if mode == "flicker":
            self._toggle_foreground()
            self._flicker_timer.start()

    def _get_mode(self) -> str:
        return list(self._modes)[self._ui.modeMenu.currentIndex]

    def _get_stage(self) -> str:
        return next(stage for stage in STAGES if getattr(self._ui, f"{stage}StageButton").checked)

    def _can_show(self, mode: str, stage: str) -> bool:
        return self._result is not None and slice_views.can_show(self._result, _get_view_mode(mode), stage)

    def _select_view(self, mode: str, stage: str, opacity_percent: int) -> None:
        self._is_updating = True
        self._ui.modeMenu.currentIndex = list(self._modes).index(mode)
        getattr(self._ui, f"{stage}StageButton").checked = True
        self._ui.opacitySlider.value = opacity_percent
        self._is_updating = False
        self.update_views()

    def _update_controls(self) -> None:
        ui, result, mode, stage = self._ui, self._result, self._get_mode(), self._get_stage()
        if result is None:
            return
        has_stages = _get_view_mode(mode) in STAGE_MODES
        for name in STAGES:
            getattr(ui, f"{name}StageButton").enabled = has_stages and self._can_show(mode, name)
        ui.opacitySlider.enabled = mode in _OPACITY_MODES
        legend = self._modes[mode][1]
        if not self._can_show(mode, stage):
            legend = _("This result has no data for this view.")
        elif has_stages and stage == "before" and slice_views.compute_centering_offset(result) is not None:
            legend += " " + _("The scans are far apart, so the moving scan is shown centered on the fixed scan.")
        ui.legendLabel.text, ui.legendLabel.visible = legend.strip(), bool(legend)
        count = len(result.report["doubtful_points"])
        next_text = _("Region {number} of {count}: go to the next").format(number=self._region_index + 1, count=count)
        ui.uncertainRegionButton.enabled = count > 0
        ui.uncertainRegionButton.text = _("Go to the least certain region") if self._region_index < 0 else next_text

    def _on_opacity_changed(self) -> None:
        if not self._is_updating:
            slice_views.set_opacity(self._ui.opacitySlider.value / 100)

    def _toggle_foreground(self) -> None:
        self._is_foreground_shown = not self._is_foreground_shown
        slice_views.set_opacity(float(self._is_foreground_shown))

    def _show_next_region(self) -> None:
        assert self._result
        points = self._result.report["doubtful_points"]
        self._region_index = (self._region_index + 1) % len(points)
        mrml.center_slice_views(points[self._region_index])
        self._update_controls()


def _get_view_mode(mode: str) -> str:
    """Flicker is a blend whose opacity a timer toggles."""
    return "blend" if mode == "flicker" else mode
