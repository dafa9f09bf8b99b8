"""Options of ``dualstream train``."""

import argparse
from pathlib import Path

from ..settings import DEVICES, Settings
from ..training.config import METHODS, NETWORK_OPTIONS, Budget


def add_train_options(parser: argparse.ArgumentParser) -> None:
    """Train a network on your own scans.

    DATA is a directory with ct/ and mr/, a .csv list of pairs, or an .npz file from 'train prepare'. Only 'anatomy'
    needs labels, as NAME_labels.nii.gz beside NAME.nii.gz. Running the same command again resumes it. Use the result
    with --weights DIR.
    """
    add = parser.add_argument
    add("network", choices=(*NETWORK_OPTIONS, "prepare"))
    add("data", type=Path, metavar="DATA")
    add("--out", type=Path, required=True, metavar="DIR", help="for 'prepare', an .npz file")
    add("--mr", metavar="PATTERN", help="only the MR files that match, such as '*t1*'")
    add("--styles", nargs="+", metavar="PATTERN", help="one pattern per MR sequence, for 'translation'")
    add("--elsewhere", type=Path, metavar="DIR", help="scans of other body parts than the abdomen")
    add("--pairs", type=Path, metavar="CSV", help="pairs of scans of one patient, for 'registration'")
    add("--minutes", type=float, default=Budget.minutes, help="time budget; default: %(default)s")
    add("--steps", type=int, help="stop after these steps instead, which makes the run repeatable")
    add("--batch-size", type=int, help="default: depends on the network and the device")
    add("--seed", type=int, help="default: 0")
    add("--device", choices=DEVICES, default=Settings.device, help="default: %(default)s")
    add("--method", choices=METHODS, default="guided", help="for 'registration'; default: %(default)s")
    add("--initial-weights", type=Path, metavar="FILE", help="for 'anatomy': a weights file to fine-tune")
    add("--plain", action="store_true", default=None, help="for 'translation': no identity and MIND losses")
    add("--width", type=int, help="channels of the first layer, for 'translation' and 'registration'")
    add("--blocks", type=int, help="residual blocks, for 'translation'")
