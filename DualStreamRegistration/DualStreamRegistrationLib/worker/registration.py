"""Converts a registration task into a `RegistrationRequest`, and its result into a reply."""

from collections.abc import Iterator
from typing import Any

from dualstream.core.field import Field, Transform
from dualstream.core.guidance import SIDES, Guidance, Side
from dualstream.core.result import ProgressCallback
from dualstream.core.segmentation import Segmentation, SpatialData
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from dualstream.resampling.fields import convert_to_field
from dualstream.resampling.points import transform_points
from dualstream.resampling.transform_pair import TransformPair
from dualstream.workflows.computed_result import ComputedResult
from dualstream.workflows.fingerprint import get_scan_grid, validate_side
from dualstream.workflows.guidance import PreviousResult, deserialize_guidance, serialize_guidance
from dualstream.workflows.inputs import read_inputs
from dualstream.workflows.register import Pipeline, run_registration
from dualstream.workflows.request import RegistrationRequest

from ..protocol.messages import NodeData, RegistrationReply, RegistrationTask
from .parent_transforms import (
    compose_chain,
    convert_coordinates,
    convert_to_world,
    merge_segmentations,
    warp_data,
    warp_node_data,
)

# Fractions of the progress bar.
WARP_START, REPORT_START = 0.85, 0.95


def run_registration_task(task: RegistrationTask, pipeline: Pipeline, progress: ProgressCallback) -> RegistrationReply:
    carried = [convert_to_world(item.node, item.is_dose) for item in task.carried]
    inputs = read_inputs(_make_request(task, carried))
    for item, data in zip(task.carried, carried, strict=True):
        # A request validates the segmentations only as one, and has no field for further points.
        if not isinstance(data, Volume):
            allow_different_patients = task.request_options["allow_different_patients"]
            validate_side(inputs.scan_records, item.side, data, allow_different_patients, "carry it from that scan")
    result = run_registration(inputs, pipeline, lambda stage, fraction: progress(stage, fraction * WARP_START))
    progress("warp", WARP_START)
    forward, inverse = _include_moving_parents(task, result)
    warped_items = list(_warp_carried(task, carried, result, TransformPair(forward, inverse)))
    progress("report", REPORT_START)
    transforms: dict[str, Transform] = dict(result.registration.streams)
    if task.settings.preset != "rigid":
        transforms["rigid"] = result.registration.rigid_matrix
    maps = {"confidence": result.registration.confidence, "estimated_error": result.registration.estimated_error}
    if "jacobian" in task.optional_outputs:
        maps["jacobian"] = result.quality.jacobian
    fixed_corners = inputs.fixed.grid.get_corners()
    return RegistrationReply(
        fixed_to_moving=forward,
        moving_to_fixed=inverse,
        extra_transforms={
            role: compose_chain(fixed_corners, transform, task.moving.world_to_node)
            for role, transform in transforms.items()
        },
        maps=maps,
        warped=result.warped,
        translated=_warp_translated(result) if "translated" in task.optional_outputs else None,
        carried=warped_items,
        organs=_get_organs(task, result) if "organs" in task.optional_outputs else {},
        report=result.report,
        page=result.render_page(),
        guidance=serialize_guidance(inputs.guidance) or b"",
    )


def _make_request(task: RegistrationTask, carried: list[SpatialData]) -> RegistrationRequest:
    fixed, moving = convert_to_world(task.fixed), convert_to_world(task.moving)
    options = {name: _convert_nodes(value) for name, value in task.request_options.items()}
    segmentations = []
    for item, data in zip(task.carried, carried, strict=True):
        if isinstance(data, Volume):
            options.setdefault(f"{item.side}_{'doses' if item.is_dose else 'images'}", []).append(data)
        elif isinstance(data, Segmentation) and item.side == "moving":
            segmentations.append(data)
    options["moving_labels"] = merge_segmentations(segmentations) if segmentations else None
    if task.guide_with_contours:
        options["guide_contours"] = options.get("fixed_labels"), options["moving_labels"]
        if not all(options["guide_contours"]):
            raise InputError("to guide with contours, give contours on the fixed scan and carry their counterparts")
    if task.initial_transforms:
        initial = compose_chain(fixed.grid.get_corners(), *task.initial_transforms)
        options["previous" if task.previous else "initial_transform"] = (
            _make_previous(task, convert_to_field(initial, fixed.grid), fixed, moving) if task.previous else initial
        )
    return RegistrationRequest(fixed, moving, task.settings, **options)


def _convert_nodes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_convert_nodes, value))
    return convert_to_world(value) if isinstance(value, NodeData) else value


def _make_previous(task: RegistrationTask, field: Field, fixed: Volume, moving: Volume) -> PreviousResult:
    assert task.previous
    report, stored_guidance = task.previous.report, task.previous.guidance
    # Stored guidance is in world coordinates, so it does not hold for a scan that has been moved since.
    scans = zip(SIDES, (fixed, moving), strict=True)
    guidance = None
    if stored_guidance and all(get_scan_grid(report, side).matches(scan.grid) for side, scan in scans):
        guidance = deserialize_guidance(stored_guidance)
    return PreviousResult(field, None, report, guidance if task.previous.keep_guidance else Guidance())


def _include_moving_parents(task: RegistrationTask, result: ComputedResult) -> tuple[Transform, Transform]:
    """Return the transforms between world coordinates on the fixed scan and the moving node's coordinates."""
    forward, inverse = result.transforms.fixed_to_moving, result.transforms.moving_to_fixed
    assert forward is not None and inverse is not None
    inverse_grid = inverse.grid if isinstance(inverse, Field) else result.inputs.moving.grid
    node_corners = transform_points(inverse_grid.get_corners(), task.moving.world_to_node)
    return (
        compose_chain(result.inputs.fixed.grid.get_corners(), forward, task.moving.world_to_node),
        compose_chain(node_corners, task.moving.node_to_world, inverse),
    )


def _warp_carried(
    task: RegistrationTask, carried: list[SpatialData], result: ComputedResult, node_transforms: TransformPair
) -> Iterator[SpatialData]:
    layer_index = 0
    for item, data in zip(task.carried, carried, strict=True):
        transforms, grid = result.transforms, result.inputs.fixed.grid
        if item.side == "fixed":
            transforms, grid = node_transforms.reverse(), task.moving.data.grid
        if isinstance(item.node.node_to_world, Field):
            warped = warp_node_data(transforms, item.node, grid, item.is_dose)
        elif isinstance(data, Segmentation) and item.side == "moving":
            # The workflow has warped all moving segmentations as one.
            assert result.labels
            warped = Segmentation(result.labels.layers[layer_index : layer_index + len(data.layers)], data.segments)
        else:
            warped = warp_data(transforms, data, grid, item.is_dose)
        if isinstance(data, Segmentation) and item.side == "moving":
            layer_index += len(data.layers)
        elif isinstance(data, Segmentation):
            result.inverse_warped_labels.append((data, warped))
            result.add_losses(warped.losses)
        yield warped


def _warp_translated(result: ComputedResult) -> Volume | None:
    """Return the synthetic MR on the fixed scan."""
    translated = result.translated
    if translated and result.registration.report["modalities"]["moving"] == "ct":
        return result.transforms.warp_image(translated, result.inputs.fixed.grid)
    return translated


def _get_organs(task: RegistrationTask, result: ComputedResult) -> dict[Side, Segmentation]:
    organs = {side: labels for side, labels in result.organs.items() if labels.segments}
    if "moving" in organs:
        organs["moving"] = convert_coordinates(organs["moving"], task.moving.world_to_node, task.moving.node_to_world)
    return organs
