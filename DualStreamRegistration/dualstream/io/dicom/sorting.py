"""Divides the parallel slices of one DICOM series into volumes: echoes, phases and acquisitions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydicom.multival import MultiValue

from ...core.provenance import DataLoss
from .series import SAME_POSITION_MM, Series, Slice

MIN_WIDE_GAP_RATIO = 1.5
"""A gap of this multiple of the regular spacing could hold another slice."""
_MAX_GAP_MM, _MAX_GAP_RATIO = 10.0, 2.5
"""A gap that exceeds both this length and this multiple of the median gap is not part of a volume."""
_VOLUME_ATTRIBUTES = (
    ("EchoNumbers", "echo"),
    ("EchoTime", "echo time"),
    ("EffectiveEchoTime", "echo time"),
    ("ImageType", "type"),
    ("FrameType", "type"),
    ("DiffusionBValue", "b-value"),
    ("TemporalPositionIdentifier", "phase"),
    ("TemporalPositionIndex", "phase"),
    ("NominalPercentageOfCardiacPhase", "phase"),
    ("AcquisitionNumber", "acquisition"),
    ("FrameAcquisitionNumber", "acquisition"),
    ("ConvolutionKernel", "kernel"),
    ("TriggerTime", "trigger time"),
    ("AcquisitionTime", "acquisition time"),
)
"""The attributes that can distinguish the volumes of a series, with their names in a listing, in order of trial."""
_MIN_BLOCK_SLICE_COUNT = 3
"""Some scanners count acquisitions or trigger times for each slice or two, which does not divide volumes."""
_MAX_ABUTTING_OVERLAP = 0.5
"""Two blocks that overlap by less than this fraction of the shorter one are parts of one volume."""
_MAX_DUPLICATE_FRACTION = 0.25
"""A repetition of fewer than this fraction of the positions is no volume of its own."""
_MIN_GAP_TO_THICKNESS = 0.75


def split_into_volumes(slices: Iterable[Slice]) -> Iterator[Series]:
    """Yield the volumes of ``slices``, which are parallel and of one DICOM series."""
    series = _sort_slices(Series(tuple(slices)))
    # MR scanners acquire the odd and the even slices of one volume separately. Such slices do not overlap.
    thickness_mm = series.slices[0].get_number("SliceThickness", np.inf)
    gaps = np.diff(series.positions_mm)
    is_disjoint = gaps.min(initial=np.inf) >= max(_MIN_GAP_TO_THICKNESS * thickness_mm, SAME_POSITION_MM)
    if not len(gaps) or (series.identity.modality == "MR" and is_disjoint and gaps.max() <= get_max_gap(series)):
        yield series
    else:
        yield from _split_by_attributes(series, _VOLUME_ATTRIBUTES)


def get_max_gap(series: Series) -> float:
    """The widest gap between slices, in millimetres, that can be part of one volume."""
    return max(_MAX_GAP_MM, _MAX_GAP_RATIO * _get_median_gap(series))


def _sort_slices(series: Series) -> Series:
    return replace(
        series, slices=tuple(series.slices[index] for index in np.argsort(series.positions_mm, kind="stable"))
    )


def _get_position_indices(series: Series) -> np.ndarray:
    """For each slice, the index of its position among the distinct positions."""
    return np.cumsum(np.diff(series.positions_mm, prepend=-np.inf) > SAME_POSITION_MM) - 1


def _split_by_attributes(series: Series, attributes: Sequence[tuple[str, str]]) -> Iterator[Series]:
    if not attributes:
        yield from _split_repetitions(series)
        return
    keyword, title = attributes[0]
    groups: dict[str, list[Slice]] = defaultdict(list)
    for item in series.slices:
        value = item.get_attribute(keyword, "")
        groups["/".join(map(str, value)) if isinstance(value, MultiValue) else str(value)].append(item)
    parts = [
        replace(series, slices=tuple(groups[value]), qualifiers=(*series.qualifiers, f"{title} {value}"))
        for value in sorted(groups, key=lambda value: (len(value), value))
    ]
    if len(parts) > 1 and min(len(part.slices) for part in parts) >= _MIN_BLOCK_SLICE_COUNT:
        parts = _join_abutting_blocks(parts)
        if _is_evenly_spaced(series) and not all(map(_is_evenly_spaced, parts)):
            parts = [series]
    elif len(parts) > np.bincount(_get_position_indices(series)).max():
        parts = [series]
    for part in parts:
        yield from _split_by_attributes(
            part if len(parts) > 1 else replace(part, qualifiers=series.qualifiers), attributes[1:]
        )


def _join_abutting_blocks(blocks: list[Series]) -> list[Series]:
    """Join blocks that continue one another. Blocks that cover the same range, or lie far apart, stay separate."""
    volumes: list[Series] = []
    pending = list(blocks)
    while pending:
        volume = pending.pop(0)
        while block := next((block for block in pending if _are_abutting(volume, block)), None):
            pending.remove(block)
            volume = _join_blocks(volume, block)
        volumes.append(volume)
    return volumes


def _get_median_gap(series: Series) -> float:
    gaps = np.diff(series.positions_mm)
    return float(np.median(gaps[gaps > SAME_POSITION_MM])) if gaps.max() > SAME_POSITION_MM else 0.0


def _is_evenly_spaced(series: Series) -> bool:
    gaps = np.diff(series.positions_mm)
    return bool(gaps.max() < MIN_WIDE_GAP_RATIO * gaps.min())


def _are_abutting(first: Series, second: Series) -> bool:
    starts, ends = np.transpose([series.positions_mm[[0, -1]] for series in (first, second)])
    return bool(
        -_MAX_ABUTTING_OVERLAP * (ends - starts).min() + SAME_POSITION_MM
        < starts.max() - ends.min()
        <= get_max_gap(second)
    )


def _join_blocks(first: Series, second: Series) -> Series:
    """Where the blocks overlap, the slices of ``first`` are kept."""
    distances = np.maximum(first.positions_mm[0] - second.positions_mm, second.positions_mm - first.positions_mm[-1])
    is_new = distances > min(_get_median_gap(first), _get_median_gap(second)) / 4
    kept = tuple(item for item, keep in zip(second.slices, is_new, strict=True) if keep)
    joined = _sort_slices(replace(first, slices=first.slices + kept))
    return _record_duplicates(joined, len(second.slices) - len(kept))


def _split_repetitions(series: Series) -> Iterator[Series]:
    """Separate slices at equal positions by their instance numbers."""
    indices = _get_position_indices(series)
    if indices[-1] + 1 == len(indices):
        yield series
        return
    order = np.lexsort(
        np.transpose([(item.frame_index or 0, item.get_number("InstanceNumber")) for item in series.slices])
    )
    counts: Counter[int] = Counter()
    repetitions: dict[int, list[Slice]] = defaultdict(list)
    for index in order:
        counts[indices[index]] += 1
        repetitions[counts[indices[index]]].append(series.slices[index])
    if len(repetitions[2]) < _MAX_DUPLICATE_FRACTION * len(repetitions[1]):
        first = _sort_slices(replace(series, slices=tuple(repetitions[1])))
        yield _record_duplicates(first, len(series.slices) - len(first.slices))
        return
    for number, slices in sorted(repetitions.items()):
        yield _sort_slices(replace(series, slices=tuple(slices), qualifiers=(*series.qualifiers, f"pass {number}")))


def _record_duplicates(series: Series, count: int) -> Series:
    message = f"{count} of the DICOM slices repeat a position that the volume already covers, and were skipped."
    return replace(series, losses=(*series.losses, DataLoss(message, caps_verdict=False))) if count else series
