"""Queries Slicer's DICOM database about nodes."""

from pathlib import Path

import slicer

from dualstream.core.provenance import DicomIdentity
from dualstream.errors import InputError

from .mrml import Node

DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"
"""SlicerRT's mark of a dose volume."""

_IDENTITY_TAGS = {
    "patient_id": "0010,0020",
    "frame_of_reference_uid": "0020,0052",
    "modality": "0008,0060",
    "series_uid": "0020,000e",
}


def get_instance_uids(node: Node) -> list[str]:
    """Return the instances from which ``node`` was loaded; none if it is not from DICOM or no database is open."""
    database = getattr(slicer, "dicomDatabase", None)
    if not (database and database.isOpen):
        return []
    if instance_uids := (node.GetAttribute("DICOM.instanceUIDs") or "").split():
        return instance_uids
    # The importers of doses and structure sets record only the series, in the subject hierarchy.
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    series_uid = hierarchy.GetItemUID(item, "DICOM") if item else ""
    return list(database.instancesForSeries(series_uid)) if series_uid else []


def get_files(node: Node) -> tuple[Path, ...]:
    paths = [slicer.dicomDatabase.fileForInstance(uid) for uid in get_instance_uids(node)]
    if not all(path and Path(path).is_file() for path in paths):
        raise InputError("DICOM files from which a node was loaded are missing; import the series again")
    return tuple(dict.fromkeys(Path(path).resolve() for path in paths))


def read_tags(node: Node, tags: dict[str, str]) -> dict[str, str]:
    """Return the value of each ``"gggg,eeee"`` tag under its key; nothing if the database does not know ``node``."""
    uids = get_instance_uids(node)
    if not uids or not slicer.dicomDatabase.fileForInstance(uids[0]):
        return {}
    return {key: slicer.dicomDatabase.instanceValue(uids[0], tag).strip() for key, tag in tags.items()}


def read_identity(node: Node) -> DicomIdentity | None:
    values = read_tags(node, _IDENTITY_TAGS)
    if node.GetAttribute(DOSE_ATTRIBUTE):
        values["modality"] = "RTDOSE"
    return DicomIdentity(**values) if values else None


def read_identification(fixed: Node, moving: Node) -> dict[str, str]:
    """Return the patient and the two series, by label, for a report that the user wants identified."""
    identification = read_tags(fixed, {"Patient name": "0010,0010", "Patient ID": _IDENTITY_TAGS["patient_id"]})
    series_tags = {"modality": "0008,0060", "number": "0020,0011", "description": "0008,103e", "date": "0008,0021"}
    for label, node in (("Fixed series", fixed), ("Moving series", moving)):
        identification[label] = ", ".join(filter(None, read_tags(node, series_tags).values())) or node.GetName()
    return identification
