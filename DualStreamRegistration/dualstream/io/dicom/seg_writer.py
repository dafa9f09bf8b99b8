"""Writes a segmentation as a binary DICOM SEG.

Frames are packed one at a time: highdicom's constructor needs an array of all overlapping segments, gigabytes for a
structure set.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import SegmentationStorage, generate_uid

from ...core.grid import Grid
from ...core.grid_operations import orthogonalize_grid
from ...core.provenance import DataLoss
from ...core.segmentation import Segment, Segmentation
from ...errors import InputError
from ...resampling.volumes import resample_volume
from .dataset import (
    PRODUCT,
    format_decimals,
    format_long_string,
    get_content_attributes,
    get_pixel_attributes,
    get_plane_attributes,
    make_code_sequence,
    make_image_reference,
    make_item,
    make_series_dataset,
    make_series_reference,
    set_attributes,
    write_dataset,
)
from .seg_reader import PROPERTY_SEQUENCES
from .series import SAME_POSITION_MM, Series

_TISSUE = ("SCT", "85756007", "Tissue")
_CODE_PATTERN = r"~([^^~|]{1,16})\^([^^~|]{1,16})\^([^^~|]+)"
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)


def write_seg(segmentation: Segmentation, reference: Series, path: Path) -> tuple[DataLoss, ...]:
    """Write ``segmentation``, which is in the frame of ``reference``, on its own grid, so that nothing is truncated."""
    origin = "Automatic" if segmentation.is_automatic else "Warped"
    dataset = make_series_dataset(reference, SegmentationStorage, "SEG", 9004, f"{origin} segmentation")
    grid = orthogonalize_grid(segmentation.grid)
    frames: list[tuple[int, int, Grid]] = []
    bits, losses = [], []
    for number, segment in enumerate(segmentation.segments, 1):
        mask = segmentation.get_cropped_mask(segment)
        heights = grid.to_index(mask.grid.get_corners())[:, 2]
        frame_count = len(frames)
        for index in range(max(int(heights.min()), 0), min(int(heights.max()) + 1, grid.shape[0])):
            plane = grid.get_subgrid((index, 0, 0), (index + 1, *grid.shape[1:]))
            if (pixels := resample_volume(mask, plane, nearest=True).voxels).any():
                frames.append((number, index, plane))
                bits.append(np.packbits(pixels, bitorder="little"))
        if len(frames) == frame_count and mask.voxels.any():
            losses.append(DataLoss(f"The SEG lacks {segment.name!r}, which is smaller than a voxel.", segment.name))
    if not frames:
        raise InputError("every segment is empty, and a SEG needs at least one frame", path=segmentation.name)
    plane_attributes, thickness = get_plane_attributes(grid), format_decimals(grid.spacing[2:])[0]
    shared_groups = make_item(
        PlaneOrientationSequence=[make_item(ImageOrientationPatient=plane_attributes["ImageOrientationPatient"])],
        PixelMeasuresSequence=[
            make_item(
                PixelSpacing=plane_attributes["PixelSpacing"], SliceThickness=thickness, SpacingBetweenSlices=thickness
            )
        ],
    )
    organization = {"DimensionOrganizationUID": generate_uid(None)}
    ranks = {index: rank for rank, index in enumerate(sorted({index for _, index, _ in frames}), 1)}
    set_attributes(
        dataset,
        **get_content_attributes(dataset, origin.upper()),
        **get_pixel_attributes(grid, 1),
        ImageType=["DERIVED", "PRIMARY"],
        LossyImageCompression="00",
        SegmentationType="BINARY",
        SegmentsOverlap="NO" if len(segmentation.layers) == 1 else "YES",
        SegmentSequence=[
            _make_segment_item(number, item, segmentation.is_automatic)
            for number, item in enumerate(segmentation.segments, 1)
        ],
        ReferencedSeriesSequence=[make_series_reference(reference)],
        DimensionOrganizationSequence=[make_item(**organization)],
        DimensionIndexSequence=[
            make_item(**organization, DimensionIndexPointer=Tag(attribute), FunctionalGroupPointer=Tag(group))
            for attribute, group in _DIMENSIONS
        ],
        NumberOfFrames=len(frames),
        SharedFunctionalGroupsSequence=[shared_groups],
        PerFrameFunctionalGroupsSequence=[
            _make_frame_groups(number, ranks[index], plane, reference) for number, index, plane in frames
        ],
    )
    dataset.add_new("PixelData", "OW", _concatenate_bits(bits, grid.shape[1] * grid.shape[2]))
    write_dataset(dataset, path, (segment.name + segment.details.get("Tags", "") for segment in segmentation.segments))
    return tuple(losses)


def _concatenate_bits(frames: Iterable[np.ndarray], bit_count: int) -> bytes:
    """Join packed ``frames`` of ``bit_count`` bits each without padding, and pad the whole to an even length."""
    chunks, remainder = [], np.empty(0, np.uint8)
    for frame in frames:
        bits = np.concatenate([remainder, np.unpackbits(frame, count=bit_count, bitorder="little")])
        whole, remainder = np.split(bits, [len(bits) // 8 * 8])
        chunks.append(np.packbits(whole, bitorder="little").tobytes())
    data = b"".join([*chunks, np.packbits(remainder, bitorder="little").tobytes()])
    return data + bytes(len(data) % 2)


def _make_segment_item(number: int, segment: Segment, is_automatic: bool) -> Dataset:
    from highdicom.color import CIELabColor

    item = make_item(
        SegmentNumber=number,
        SegmentLabel=format_long_string(segment.name).strip() or f"Segment_{number}",
        SegmentAlgorithmType="AUTOMATIC" if is_automatic else "SEMIAUTOMATIC",
        SegmentAlgorithmName=PRODUCT,
        RecommendedDisplayCIELabValue=list(
            CIELabColor.from_rgb(*(round(255 * c) for c in segment.display_color)).value
        ),
    )
    match = re.search(f"TerminologyEntry:[^~]*{_CODE_PATTERN * 2}", segment.details.get("Tags", ""))
    codes = (match.groups()[:3], match.groups()[3:]) if match else (_TISSUE, _TISSUE)
    for keyword, (scheme, value, meaning) in zip(PROPERTY_SEQUENCES, codes, strict=True):
        setattr(item, keyword, make_code_sequence(value, format_long_string(meaning), scheme))
    return item


def _make_frame_groups(number: int, position_rank: int, plane: Grid, reference: Series) -> Dataset:
    distances = np.abs(reference.positions_mm - plane.origin @ reference.normal)
    source = reference.slices[int(distances.argmin())]
    derivations = []
    if distances.min() <= max(SAME_POSITION_MM, plane.spacing[2] / 2):
        flat = Grid.from_parts(plane.shape, (*plane.spacing[:2], 1), plane.origin, plane.direction)
        image = make_image_reference(source)
        image.SpatialLocationsPreserved = "YES" if flat.matches(source.grid, 0.1) else "NO"
        image.PurposeOfReferenceCodeSequence = make_code_sequence(
            "121322", "Source image for image processing operation"
        )
        derivations = [
            make_item(SourceImageSequence=[image], DerivationCodeSequence=make_code_sequence("113076", "Segmentation"))
        ]
    return make_item(
        DerivationImageSequence=derivations,
        FrameContentSequence=[make_item(DimensionIndexValues=[number, position_rank])],
        PlanePositionSequence=[make_item(ImagePositionPatient=format_decimals(plane.origin))],
        SegmentIdentificationSequence=[make_item(ReferencedSegmentNumber=number)],
    )
