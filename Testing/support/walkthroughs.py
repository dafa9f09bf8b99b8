"""The input files and the commands of the manual's walk-throughs."""

import re
import shlex
from pathlib import Path

import numpy as np

from dualstream.core.volume import Volume
from dualstream.io.images import get_series, read_volume
from dualstream.io.segmentations import write_segmentation
from support.dicom_factories import make_rtdose_dataset, save_dataset, save_series
from support.factories import make_segmentation, save_volume

DOCS = Path(__file__).resolve().parents[2] / "docs"
DOSE_PEAK_GY, DOSE_SIGMA_MM = 50.0, 40.0


def read_commands(name):
    """Return the arguments of each ``dualstream`` command in the page ``name``."""
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / f"{name}.md").read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line)[1:] for block in blocks for line in block.replace("\\\n", " ").splitlines()]


def save_ablation_inputs(phantom, directory):
    for name, volume in {
        "ct": phantom.ct,
        "mr": phantom.mr,
        "tumor": phantom.tumor,
        "zone": phantom.ablation_zone,
    }.items():
        save_volume(volume, directory / f"{name}.nii.gz", compress=True)


def save_radiotherapy_inputs(ct_phantom, mr_phantom, directory):
    """Save the CT of a plain phantom, and the MR and tumour of an ablation phantom with the same seed."""
    ct = get_series(read_volume(save_series(ct_phantom.ct, directory / "ct", "CT")))
    mr = get_series(read_volume(save_series(mr_phantom.mr, directory / "mr", "MR")))
    liver = make_segmentation(ct_phantom.ct.grid, liver=ct_phantom.ct_labels.voxels == 1)
    write_segmentation(liver, directory / "rtstruct.dcm", ct)
    write_segmentation(
        make_segmentation(mr_phantom.mr.grid, GTV=mr_phantom.tumor.voxels), directory / "gtv.seg.dcm", mr
    )
    center = mr_phantom.mr_to_ct(mr_phantom.mr.grid.points()[mr_phantom.tumor.voxels > 0]).mean(0)
    grid = ct_phantom.ct.grid.with_spacing(8.0)
    dose = DOSE_PEAK_GY * np.exp(-0.5 * (np.linalg.norm(grid.points() - center, axis=-1) / DOSE_SIGMA_MM) ** 2)
    dataset = make_rtdose_dataset(Volume(dose, grid), FrameOfReferenceUID=ct.identity.frame_of_reference_uid)
    save_dataset(dataset, directory / "rtdose.dcm")
