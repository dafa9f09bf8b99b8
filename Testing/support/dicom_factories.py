"""DICOM objects for tests, built with pydicom alone."""

import re

import numpy as np
import pydicom
from pydicom import Dataset, uid

from support.factories import evaluate_texture, run_tool

PATIENT_ID = "SECRET-1"
_SOP_CLASSES = {"CT": uid.CTImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}


def make_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def format_numbers(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def save_dataset(dataset, path, transfer_syntax=uid.ExplicitVRLittleEndian):
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = (
        uid.ExplicitVRLittleEndian if transfer_syntax.is_compressed else transfer_syntax
    )
    if transfer_syntax.is_compressed:
        dataset.compress(transfer_syntax, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


def save_datasets(datasets, directory, transfer_syntax=uid.ExplicitVRLittleEndian):
    """The file names have no suffix and do not reveal the slice order."""
    for dataset in datasets:
        save_dataset(dataset, directory / dataset.SOPInstanceUID[-12:].replace(".", ""), transfer_syntax)
    return directory


def make_slice_datasets(volume, modality="CT", origins=None, **attributes):
    """One dataset for each slice of `volume`. With `origins`, the slices lie there and show `evaluate_texture`."""
    grid = volume.grid
    shared = {
        "SOPClassUID": _SOP_CLASSES.get(modality, uid.MRImageStorage),
        "Modality": modality,
        "PatientID": PATIENT_ID,
        "PatientName": "Secret^Name",
        "PatientPosition": "HFS",
        "SeriesNumber": 3,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": format_numbers(grid.direction[:, :2].T),
        "PixelSpacing": format_numbers(grid.spacing[1::-1]),
        "SliceThickness": f"{grid.spacing[2]:.4g}",
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "RescaleSlope": "1",
        "RescaleIntercept": "-1024",
    } | {keyword: uid.generate_uid() for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    planes = volume.voxels
    if origins is None:
        origins = grid.to_world([(0, 0, index) for index in range(grid.shape[0])])
    else:
        planes = [evaluate_texture(grid.points()[0] - grid.origin + origin).round() for origin in origins]
    return [
        make_dataset(
            **{"InstanceNumber": len(origins) - index} | shared | attributes,
            SOPInstanceUID=uid.generate_uid(),
            ImagePositionPatient=format_numbers(origin),
            PixelData=(np.rint(plane).astype(int).clip(-1024) + 1024).astype("<u2").tobytes(),
        )
        for index, (origin, plane) in enumerate(zip(origins, planes, strict=True))
    ]


def save_series(volume, directory, modality="CT", origins=None, **attributes):
    return save_datasets(make_slice_datasets(volume, modality, origins, **attributes), directory)


def make_enhanced_dataset(volume, stored, slopes, intercepts, **attributes):
    """An enhanced MR on the grid of `volume`, with the pixel array `stored` and a scale for each frame."""
    slices = make_slice_datasets(volume, "MR", SOPClassUID=uid.EnhancedMRImageStorage, **attributes)
    dataset = make_dataset(**{element.keyword: element.value for element in slices[0]})
    dataset.NumberOfFrames, dataset.PixelData = len(slices), stored[::-1].tobytes()
    dataset.SharedFunctionalGroupsSequence = [
        make_dataset(
            PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=dataset.ImageOrientationPatient)],
            PixelMeasuresSequence=[make_dataset(PixelSpacing=dataset.PixelSpacing)],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        make_dataset(
            PlanePositionSequence=[make_dataset(ImagePositionPatient=item.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                make_dataset(RescaleSlope=f"{slope:g}", RescaleIntercept=f"{intercept:g}")
            ],
        )
        for item, slope, intercept in zip(slices, slopes, intercepts, strict=True)
    ][::-1]
    del dataset.ImagePositionPatient, dataset.ImageOrientationPatient, dataset.PixelSpacing
    del dataset.RescaleSlope, dataset.RescaleIntercept
    return dataset


def make_rtdose_dataset(dose, **attributes):
    """An RTDOSE of the volume `dose`, in gray, stored in steps of 0.002."""
    defaults = {"SOPClassUID": uid.RTDoseStorage, "SeriesNumber": 7, "DoseUnits": "GY", "DoseGridScaling": "0.002"}
    dataset = make_slice_datasets(dose, "RTDOSE", **defaults | attributes)[0]
    dataset.NumberOfFrames, dataset.FrameIncrementPointer = dose.grid.shape[0], 0x3004000C
    dataset.GridFrameOffsetVector = format_numbers(dose.grid.spacing[2] * np.arange(dose.grid.shape[0]))
    dataset.PixelData = np.rint(dose.voxels / 0.002).astype("<u2").tobytes()
    del dataset.RescaleSlope, dataset.RescaleIntercept
    return dataset


def make_contour(vertices, geometric_type="CLOSED_PLANAR"):
    return make_dataset(
        ContourGeometricType=geometric_type, NumberOfContourPoints=len(vertices), ContourData=format_numbers(vertices)
    )


def make_circle(grid, center_index, radius_mm, geometric_type="CLOSED_PLANAR"):
    """A contour in a slice plane of `grid`, around the continuous index `center_index` (i, j, k)."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    offsets = radius_mm * np.column_stack([np.cos(angles), np.sin(angles)]) @ grid.direction[:, :2].T
    return make_contour(grid.to_world(center_index) + offsets, geometric_type)


def make_rtstruct_dataset(structures, frame_uid, series_uid, patient_id=PATIENT_ID):
    """An RTSTRUCT from a dictionary of names and lists of contours."""
    study = make_dataset(RTReferencedSeriesSequence=[make_dataset(SeriesInstanceUID=series_uid)])
    return make_dataset(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        PatientID=patient_id,
        ReferencedFrameOfReferenceSequence=[
            make_dataset(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            make_dataset(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for number, name in enumerate(structures, 1)
        ],
        ROIContourSequence=[
            make_dataset(ReferencedROINumber=number, ContourSequence=contours)
            for number, contours in enumerate(structures.values(), 1)
        ],
    )


def find_dciodvfy_errors(path):
    """The errors that dciodvfy reports. The test fails if it crashes or does not identify the object."""
    output = run_tool("dciodvfy", path, allowed_statuses=(0, 1))
    assert re.search(r"^\w+$", output, re.MULTILINE), output
    return [line for line in output.splitlines() if line.startswith(("Error", "Abort"))]
