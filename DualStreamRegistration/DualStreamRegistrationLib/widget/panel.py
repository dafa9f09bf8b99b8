"""Connects the panel's sections to each other, to the scene and to the logic."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _

from dualstream.errors import InputError
from dualstream.resources import find_resource
from dualstream.settings import Settings

from ..logic import dependencies
from ..logic.dicom_export import start_export
from ..logic.registration import start_registration
from ..logic.validation import OUTPUT_CLASSES, validate_request
from ..logic.worker_client import WorkerClient
from ..protocol.messages import ExportReply
from ..scene import mrml, slice_views
from ..scene.mrml import Node
from ..scene.parent_transforms import unnest_result_transform
from ..scene.request import Request, resolve_path
from ..scene.result import Result, find_latest_result, get_owning_result
from .guidance_section import GuidanceSection
from .input_section import InputSection
from .job_runner import JobRunner
from .parameter_binding import ParameterBinding
from .result_section import ResultSection
from .review_controls import ReviewControls
from .status_text import format_error, format_list

DEBOUNCE_INTERVAL_MS = 200


class Panel(slicer.util.VTKObservationMixin):
    def __init__(self, get_parameter_node: Callable[[], Node], worker: WorkerClient) -> None:
        super().__init__()
        self.widget = slicer.util.loadUI(str(find_resource("Resources/UI/DualStreamRegistration.ui")))
        self.ui = ui = slicer.util.childWidgetVariables(self.widget)
        self.widget.setMRMLScene(slicer.mrmlScene)
        self.result: Result | None = None
        """The result for the selected scans. A verdict beside other scans would be taken for theirs."""
        self._worker = worker
        self._last_result: Result | None = None
        self._confirmed_nodes: set[Node] = set()
        """Inputs that the user has chosen to register although their DICOM identities disagree."""
        self._has_new_volume = False
        self.runner = JobRunner(ui, worker, self.update_controls)
        self.binding = ParameterBinding(ui, get_parameter_node, self._on_choice_changed, self._on_scene_reloaded)
        self._guidance = GuidanceSection(ui, self.binding, self.update_controls, self._show_scan)
        self._inputs = InputSection(ui, self.binding, self._guidance.clear_guidance)
        self._review = ReviewControls(ui, self._guidance.set_displayed_transform)
        self._result_section = ResultSection(ui)

        self._debounce_timer = qt.QTimer()
        self._debounce_timer.interval = DEBOUNCE_INTERVAL_MS
        self._debounce_timer.setSingleShot(True)
        self._debounce_timer.connect("timeout()", self._update_from_scene)
        for button, slot in (
            (ui.registerButton, self._on_register),
            (ui.correctButton, self._on_correct),
            (ui.undoButton, self._on_undo),
            (ui.cancelButton, self._on_cancel),
            (ui.acceptButton, self._on_accept),
            (ui.saveReportButton, self._on_save_report),
            (ui.exportButton, self._on_export),
        ):
            button.connect("clicked()", slot)
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.NodeAddedEvent, self._on_node_added)
        self.addObserver(scene, scene.NodeRemovedEvent, self._schedule_update)
        self.addObserver(scene, scene.StartSaveEvent, self._on_save_start)
        self.addObserver(scene, scene.EndSaveEvent, self._on_save_end)
        self._load_scene()

    def enter(self) -> None:
        self._has_new_volume = True
        self._load_scene()
        self._review.resume_views()
        self._warm_up_worker()

    def exit(self) -> None:
        self._review.suspend_views()

    def cleanup(self) -> None:
        self.removeObservers()
        self.binding.removeObservers()
        self._guidance.cleanup()
        self._debounce_timer.stop()
        self._review.suspend_views()
        self.runner.cancel_job()
        self._worker.stop()

    def update_controls(self) -> None:
        if self.binding.is_scene_changing:
            return
        try:
            validate_request(self._make_request())
            validation_error = ""
        except InputError as error:
            validation_error = format_error(error)
        if self._last_result and self._last_result.transform.GetScene() is None:
            self._last_result = None  # Frees its deferred outputs and its undo step.
        self.result = self._find_result()
        self.ui.registerButton.enabled = not (self.runner.is_busy or validation_error)
        self.ui.correctButton.enabled = self.ui.registerButton.enabled and self.result is not None
        self.runner.update_controls(validation_error)
        self._inputs.update_controls()
        self._guidance.update_controls()
        self._review.set_result(self.result)
        self._result_section.set_result(self.result, self.runner.is_busy)

    def _find_result(self) -> Result | None:
        """Return the stored result if it belongs to the selected scans, else their latest one in the scene."""
        scans = self._inputs.scans
        result = Result.of(self.binding.get_parameter_node().GetNodeReference("result"))
        if result is None or (result.fixed, result.moving) != scans:
            result = find_latest_result(*scans)
        if result is None or None in scans:
            return None
        # An existing object is kept, because it holds the deferred outputs and the undo step.
        known_results = filter(None, (self._last_result, self.result, result))
        return next(known for known in known_results if known.transform is result.transform)

    def _make_request(self) -> Request:
        binding = self.binding
        return Request(
            preset=binding["preset"],
            device=binding["device"],
            weights=binding["weights"].strip() or None,
            tolerances=binding["tolerances"].strip() or None,
            keep_alignment=binding["keepAlignment"],
            outputs={role: binding[role] for role in OUTPUT_CLASSES if binding[role]},
            **{name: binding[name] for name in ("translated", "streams", "jacobian", "organs")},
            **self._inputs.get_options(),
            **self._guidance.get_options(),
        )

    def _warm_up_worker(self) -> None:
        if not (self.runner.is_busy or dependencies.find_missing_requirements()):
            weights = self.binding["weights"].strip()
            settings = Settings(
                self.binding["preset"], self.binding["device"], resolve_path(weights) if weights else None
            )
            self._worker.warm_up(settings)

    def _load_scene(self) -> None:
        self.binding.load_values()
        self._inputs.reset_scan_history()
        self._observe_input_nodes()
        self._update_from_scene()

    def _on_scene_reloaded(self) -> None:
        self._confirmed_nodes = {node for node in self._confirmed_nodes if node.GetScene()}
        self._load_scene()
        # A script saves a scene without the save events, so its views may refer to previews that were not saved.
        if self.result and slice_views.are_views_empty():
            self._review.present_result()

    def _on_choice_changed(self, name: str) -> None:
        self.runner.notice = ""
        if name in ("fixed", "moving"):
            self._inputs.clear_choices_of_former_scan(name)
        self._observe_input_nodes()
        self.update_controls()

    def _observe_input_nodes(self) -> None:
        self.removeObservers(self._on_input_modified)
        for node in {self.binding["fixedLandmarks"], self.binding["movingLandmarks"]} - {None}:
            events = node.PointPositionDefinedEvent, node.PointPositionUndefinedEvent, node.PointRemovedEvent
            for event in (*events, node.PointEndInteractionEvent):
                self.addObserver(node, event, self._on_input_modified)
        if moving := self.binding["moving"]:
            self.addObserver(moving, moving.TransformModifiedEvent, self._on_input_modified)

    def _on_input_modified(self, node: Node, event: str) -> None:
        self._debounce_timer.start()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_added(self, scene: Any, event: str, node: Node) -> None:
        # A volume is added before its voxels are read, so it is examined later.
        self._has_new_volume |= node.IsA(mrml.SCALAR_VOLUME) and not node.GetHideFromEditors()
        self._debounce_timer.start()

    def _schedule_update(self, scene: Any, event: str) -> None:
        self._debounce_timer.start()

    def _on_save_start(self, scene: Any, event: str) -> None:
        self._review.suspend_views()

    def _on_save_end(self, scene: Any, event: str) -> None:
        if self.widget.visible:
            self._review.resume_views()

    def _update_from_scene(self) -> None:
        if self.binding.is_scene_changing:
            return
        if self._has_new_volume:
            self._has_new_volume = False
            self._inputs.select_default_scans()
        if self.binding["moving"] and unnest_result_transform(self.binding["moving"]):
            self.runner.notice = _("The result includes the moving scan's former transform, so it has replaced it.")
        self.update_controls()

    def _show_scan(self, name: str) -> None:
        fixed, moving = self._inputs.scans
        if name == "moving" and self.result and self.result.volume:
            self._review.show_warped_scan()
            return
        self._review.show_scan(fixed if name == "fixed" else moving)
        if name != "fixed" or self.result is None:
            self._guidance.set_displayed_transform(moving and moving.GetParentTransformNode())
            slice_views.fit_views()

    def _on_register(self) -> None:
        self._start_registration(previous=None)

    def _on_correct(self) -> None:
        self._start_registration(previous=self.result)

    def _start_registration(self, previous: Result | None) -> None:
        with self.runner.report_errors():
            # The panel shows all the guidance, so whatever the user has removed from it must not be kept.
            request = replace(self._make_request(), previous=previous, replace_previous=True, keep_guidance=False)
            if self.runner.install_missing_packages():
                self._submit_request(request)

    def _submit_request(self, request: Request) -> None:
        nodes = {request.fixed, request.moving, *request.carried}
        request = replace(request, allow_different_patients=nodes <= self._confirmed_nodes)

        def confirm_identity(error: Exception) -> bool:
            if not (isinstance(error, InputError) and "`allow_different_patients`" in error.message):
                return False
            cause = format_error(InputError(error.message.partition(";")[0], path=error.path))
            if slicer.util.confirmOkCancelDisplay(_("{cause} Register anyway?").format(cause=cause)):
                self._confirmed_nodes = nodes
                self._submit_request(request)
            else:
                self.runner.notice = cause
            return True

        self.runner.start_job(start_registration(request, self._worker), self._present_result, confirm_identity)

    def _present_result(self, result: Result) -> None:
        # Contours of an earlier result would pass for this one's.
        slice_views.set_visibility([node for node in slicer.mrmlScene.GetNodes() if _is_contour_output(node)], False)
        self._last_result = result
        mrml.set_references(self.binding.get_parameter_node(), "result", result.transform)
        self.update_controls()
        if self.result is result:
            self._review.present_result()

    def _on_undo(self) -> None:
        with self.runner.report_errors():
            assert self.result
            self._review.suspend_views()
            self._present_result(self.result.undo())

    def _on_accept(self) -> None:
        with self.runner.report_errors():
            assert self.result
            self.result.accept()
            self._present_result(self.result)

    def _on_cancel(self) -> None:
        self.runner.cancel_job()
        self.runner.notice = _("Cancelled.")
        self.update_controls()
        self._warm_up_worker()

    def _on_save_report(self) -> None:
        with self.runner.report_errors():
            self._result_section.save_report()

    def _on_export(self) -> None:
        with self.runner.report_errors():
            assert self.result
            if parent := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Export DICOM into")):
                names = (f"registration-{number}" if number > 1 else "registration" for number in count(1))
                directory = next(path for name in names if not (path := Path(parent, name)).exists())
                job = start_export(self.result, directory, False, self._worker)
                self.runner.start_job(job, lambda reply: self._show_export(reply, directory))

    def _show_export(self, reply: ExportReply, directory: Path) -> None:
        names = ", ".join(dict.fromkeys(path.relative_to(directory.resolve()).parts[0] for path in reply.paths))
        summary = _("Exported {names} to {directory}").format(names=names, directory=directory)
        self.runner.notice = "\n".join(filter(None, (summary, format_list(reply.losses))))


def _is_contour_output(node: Node) -> bool:
    return node.GetClassName() in (mrml.SEGMENTATION, *mrml.MARKUPS) and get_owning_result(node) is not None
