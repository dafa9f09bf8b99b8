"""Write what benchmarks.gpu_check needs into DIRECTORY: the chosen pairs, and a training set of phantoms."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from dualstream.io.images import write_volume
from dualstream.phantom import make_phantom

from .cases import add_case_arguments, read_pair, select_cases
from .gpu_check import PAIR_DIRECTORY, TRAINING_SET

TRAINING_SUBJECT_COUNT = 2
TRAINING_SPACING_MM = 5.0


def write_training_set(path: Path, temporary_directory: Path) -> None:
    for seed in range(TRAINING_SUBJECT_COUNT):
        phantom = make_phantom(TRAINING_SPACING_MM, seed=seed)
        for modality, scan, labels in (("ct", phantom.ct, phantom.ct_labels), ("mr", phantom.mr, phantom.mr_labels)):
            (temporary_directory / modality).mkdir(exist_ok=True)
            write_volume(scan, temporary_directory / modality / f"{modality}{seed}.nii.gz")
            write_volume(labels, temporary_directory / modality / f"{modality}{seed}_labels.nii.gz")
    subprocess.run(
        [sys.executable, "-m", "dualstream", "train", "prepare", temporary_directory, "--out", path], check=True
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="a new directory")
    add_case_arguments(parser)
    arguments = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as directory:
        cases = select_cases(arguments, Path(directory))
        arguments.directory.mkdir(parents=True)
        (arguments.directory / PAIR_DIRECTORY).mkdir()
        for case in cases:
            read_pair(case).save(arguments.directory / PAIR_DIRECTORY / f"{case.directory_name}.npz")
        write_training_set(arguments.directory / TRAINING_SET, Path(directory))
    byte_count = sum(path.stat().st_size for path in arguments.directory.rglob("*.npz"))
    print(f"Wrote {byte_count / 2**20:.1f} MiB to {arguments.directory}")


if __name__ == "__main__":
    main()
