"""Run the manual's walk-throughs on the phantom, and copy their images from the reports to ``docs/images``.

Usage: ``PYTHONPATH=Testing python Testing/tools/generate_walkthrough_images.py NEW_WORK_DIRECTORY``
"""

import base64
import contextlib
import io
import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from dualstream.cli import main
from dualstream.phantom import make_phantom
from support.ablation_phantom import make_ablation_phantom
from support.walkthroughs import DOCS, read_commands, save_ablation_inputs, save_radiotherapy_inputs


def run_walkthrough(name, directory, result_name, image_count):
    """Run the commands of the page ``name``, and save the first images of its report side by side."""
    with contextlib.chdir(directory):
        for arguments in read_commands(name):
            if status := main(arguments):
                sys.exit(status)
    page = (directory / result_name / "report.html").read_text(encoding="utf-8")
    images = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r'base64,([^"]+)', page)]
    Image.fromarray(np.hstack(images[:image_count])).save(DOCS / "images" / f"{name}.jpg", quality=90, subsampling=0)


if __name__ == "__main__":
    work_directory = Path(sys.argv[1]).resolve()
    work_directory.mkdir()
    phantom = make_ablation_phantom(3.0)
    save_ablation_inputs(phantom, work_directory)
    save_radiotherapy_inputs(make_phantom(), phantom, work_directory)
    run_walkthrough("ablation", work_directory, "result", 3)
    run_walkthrough("radiotherapy", work_directory, "deformable", 6)
