"""A registration result in the scene. It is stored in attributes and references of its transform node."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import slicer

from dualstream.atomic_write import write_atomically
from dualstream.core.result import Verdict
from dualstream.errors import DualStreamError
from dualstream.quality.review import Review, insert_review

from . import dicom_database, mrml
from .mrml import Node

PREFIX = "DualStreamRegistration."
"""The prefix of every attribute and reference role that is stored in a scene."""
FORMAT_VERSION = "1"
FIXED_ROLE = slicer.vtkMRMLTransformNode.GetFixedNodeReferenceRole()
MOVING_ROLE = slicer.vtkMRMLTransformNode.GetMovingNodeReferenceRole()
RESULT_ROLE = PREFIX + "result"
"""From an output node to its result's transform."""
SCAN_ROLE = PREFIX + "scan"
"""From an output node to the scan on which it lies. Without it, that is the fixed scan."""
SOURCE_ROLE = PREFIX + "source"
"""From a warped copy to the node that was carried."""
OUTPUT_ROLES = (
    *("inverse", "rigid", "phi_o", "phi_s", "volume", "translated", "fixed_organs", "moving_organs"),
    *("confidence", "estimated_error", "jacobian", "table", "page"),
)


def _make_reference_property(role: str) -> Any:
    return property(lambda result: result.transform.GetNodeReference(role))


class Result:
    """Each node attribute is ``None`` if the node was not created, is deferred until `accept`, or has been deleted."""

    fixed = _make_reference_property(FIXED_ROLE)
    moving = _make_reference_property(MOVING_ROLE)
    former_parent = _make_reference_property(PREFIX + "formerParent")
    inverse = _make_reference_property(PREFIX + "inverse")
    rigid = _make_reference_property(PREFIX + "rigid")
    phi_o = _make_reference_property(PREFIX + "phi_o")
    phi_s = _make_reference_property(PREFIX + "phi_s")
    volume = _make_reference_property(PREFIX + "volume")
    translated = _make_reference_property(PREFIX + "translated")
    fixed_organs = _make_reference_property(PREFIX + "fixed_organs")
    moving_organs = _make_reference_property(PREFIX + "moving_organs")
    confidence = _make_reference_property(PREFIX + "confidence")
    estimated_error = _make_reference_property(PREFIX + "estimated_error")
    jacobian = _make_reference_property(PREFIX + "jacobian")
    table = _make_reference_property(PREFIX + "table")
    page = _make_reference_property(PREFIX + "page")

    def __init__(self, transform: Node) -> None:
        self.transform = transform
        # These two are held in memory only.
        self.create_deferred_outputs: Callable[[], None] | None = None
        self.restore_previous: Callable[[], Result] | None = None

    @classmethod
    def of(cls, transform: Node | None) -> Result | None:
        """Return the result of a transform node, also in a scene that was saved and loaded again."""
        is_result = transform is not None and transform.GetAttribute(PREFIX + "format") == FORMAT_VERSION
        return cls(transform) if is_result else None

    @property
    def report(self) -> dict[str, Any]:
        return json.loads(self.transform.GetAttribute(PREFIX + "report"))

    @property
    def verdict(self) -> Verdict:
        report = self.report
        return Verdict(report["verdict"], tuple(report["reasons"]))

    @property
    def usable(self) -> bool:
        """False for a failed run that the user has not accepted."""
        return self.transform.GetAttribute(PREFIX + "usable") == "true"

    @property
    def serialized_guidance(self) -> bytes | None:
        return base64.b64decode(self.transform.GetAttribute(PREFIX + "guidance") or "") or None

    @property
    def carried(self) -> list[Node]:
        """The warped copies of ``segmentation``, ``carry`` and ``carry_from_fixed``, in that order."""
        return mrml.get_references(self.transform, PREFIX + "carried")

    @property
    def originals(self) -> list[Node]:
        return mrml.get_references(self.transform, PREFIX + "original")

    @property
    def segmentation(self) -> Node | None:
        return next((node for node in self.carried if node.IsA(mrml.SEGMENTATION)), None)

    def accept(self) -> None:
        """Use a failed result anyway: add its warped nodes to the scene, and allow their export."""
        if self.usable:
            return
        if self.create_deferred_outputs is None or self.fixed is None or self.moving is None:
            raise DualStreamError("the warped data of this failed run is no longer in memory; register again")
        self.create_deferred_outputs()
        self.create_deferred_outputs = None

    def undo(self) -> Result:
        """Restore and return the result that this correction replaced."""
        if self.restore_previous is None:
            raise DualStreamError("there is nothing to undo; only the last run with `replace_previous` can be undone")
        restore_previous, self.restore_previous, self.create_deferred_outputs = self.restore_previous, None, None
        return restore_previous()

    def save_report(
        self,
        path: str | Path,
        reviewer: str = "",
        comment: str = "",
        accuracy_level: int | None = None,
        identify: bool = False,
    ) -> None:
        """Write the report as one HTML file, with today's date and the reviewer's entries.

        Args:
            path: The file to write.
            reviewer: The reviewer's name.
            comment: Free text.
            accuracy_level: The level of AAPM TG-132, from 0 to 4.
            identify: Include the patient's name and ID, and the two series.
        """
        if self.page is None or (identify and None in (self.fixed, self.moving)):
            raise DualStreamError("the report or a scan of this result has been deleted; register again")
        identification = dicom_database.read_identification(self.fixed, self.moving) if identify else {}
        page = insert_review(self.page.GetText(), Review(reviewer, comment, accuracy_level, identification))
        with write_atomically(Path(path).expanduser()) as partial_path:
            partial_path.write_text(page, encoding="utf-8")


def get_owning_result(node: Node) -> Result | None:
    """Return the result that ``node`` is an output of, or whose transform it is."""
    return Result.of(node) or Result.of(node.GetNodeReference(RESULT_ROLE))


def get_output_scan(node: Node) -> Node | None:
    """Return the scan on which an output node lies; ``None`` for any other node."""
    result = get_owning_result(node)
    return node.GetNodeReference(SCAN_ROLE) or (result and result.fixed)


def find_latest_result(fixed: Node, moving: Node) -> Result | None:
    results = filter(None, map(Result.of, reversed(slicer.util.getNodesByClass("vtkMRMLTransformNode"))))
    return next((result for result in results if (result.fixed, result.moving) == (fixed, moving)), None)
