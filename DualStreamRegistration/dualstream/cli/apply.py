"""The handler of ``dualstream apply``."""

import argparse

from ..workflows.apply import ApplyRequest, apply_transform
from ..workflows.library_warnings import silence_library_warnings
from . import DONE, FAILED_CHECKS
from .options import APPLY_KINDS, select_fields


def run(arguments: argparse.Namespace) -> int:
    silence_library_warnings()
    arguments.kind = next(kind for kind in APPLY_KINDS if getattr(arguments, kind))
    arguments.source = getattr(arguments, arguments.kind)
    verdict_level, losses = apply_transform(ApplyRequest(**select_fields(arguments, ApplyRequest)))
    for loss in losses:
        print(f"{'Warning' if loss.caps_verdict else 'Note'}: {loss.message}")
    is_failed = verdict_level == "failed"
    print(f"Wrote {arguments.out}" + " from a registration that failed its checks" * is_failed)
    return FAILED_CHECKS if is_failed else DONE
