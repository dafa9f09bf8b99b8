"""Writes a dose as an RTDOSE."""

from copy import deepcopy
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import RTDoseStorage, RTPlanStorage, generate_uid

from ...core.grid_operations import orthogonalize_grid
from ...core.volume import Volume
from ...errors import InputError
from ...resampling.volumes import resample_volume
from .dataset import (
    PRODUCT,
    format_decimals,
    get_content_attributes,
    get_pixel_attributes,
    get_plane_attributes,
    make_code_sequence,
    make_item,
    make_right_handed,
    make_series_dataset,
    set_attributes,
    write_dataset,
)
from .series import Series

_MAX_STORED_VALUE = 65_000
"""Pixels have 16 bits, which resolve 1 mGy in 65 Gy. Some programs, dciodvfy among them, fail on 32 bits."""
_NEGATIVE_TOLERANCE = 1e-3
"""Negative values down to this fraction of the maximum are rounding errors, and are written as 0."""


def write_rtdose(dose: Volume, reference: Series, path: Path, source: Series | None = None) -> None:
    """Write ``dose``, which is in the frame of ``reference``, on its own grid.

    ``source`` is the original RTDOSE, whose units, dose type and plan are copied. Without it, the dose is physical and
    in gray, and the mandatory plan reference is a new UID.
    """
    original = source.header if source and source.identity.modality == "RTDOSE" else Dataset()
    dose = resample_volume(dose, orthogonalize_grid(dose.grid), fill_value=0)
    values, grid = make_right_handed(np.nan_to_num(dose.voxels, nan=0), dose.grid)
    is_signed, magnitude = original.get("DoseType") == "ERROR", float(max(values.max(), -values.min()))
    if not is_signed and values.min() < -_NEGATIVE_TOLERANCE * magnitude:
        raise InputError(f"an RTDOSE cannot hold negative values, and the minimum is {values.min():g}", path=dose.name)
    scale = f"{(magnitude or 1) * (1 + is_signed) / _MAX_STORED_VALUE:.6e}"
    placeholder_plan = make_item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=generate_uid(None))
    plans = original.get("ReferencedRTPlanSequence")
    dataset = make_series_dataset(reference, RTDoseStorage, "RTDOSE", 9005, "Warped dose")
    set_attributes(
        dataset,
        **get_content_attributes(dataset),
        **get_plane_attributes(grid),
        **get_pixel_attributes(grid, 16, is_signed),
        OperatorsName="",
        SliceThickness=format_decimals(grid.spacing[2:]),
        NumberOfFrames=grid.shape[0],
        FrameIncrementPointer=Tag("GridFrameOffsetVector"),
        GridFrameOffsetVector=format_decimals(grid.spacing[2] * np.arange(grid.shape[0])),
        DoseGridScaling=scale,
        DoseUnits=original.get("DoseUnits") or "GY",
        DoseType=original.get("DoseType") or "PHYSICAL",
        DoseSummationType=(plans and original.get("DoseSummationType")) or "PLAN",
        ReferencedRTPlanSequence=deepcopy(list(plans)) if plans else [placeholder_plan],
        DoseComment=f"Resampled by {PRODUCT}; not recalculated",
        DerivationCodeSequence=make_code_sequence("125027", "Deformed for Registration"),
    )
    planes = (np.rint(np.divide(plane if is_signed else plane.clip(0), float(scale), dtype=float)) for plane in values)
    dtype = "<i2" if is_signed else "<u2"
    dataset.add_new("PixelData", "OW", b"".join(plane.astype(dtype).tobytes() for plane in planes))
    write_dataset(dataset, path)
