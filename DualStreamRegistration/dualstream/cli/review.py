"""The handler of ``dualstream review``."""

import argparse

from ..atomic_write import write_atomically
from ..io.paths import require_path
from ..io.result_directory import REPORT_PAGE
from ..quality.review import Review, insert_review
from . import DONE


def run(arguments: argparse.Namespace) -> int:
    path = require_path(arguments.result / REPORT_PAGE)
    page = insert_review(
        path.read_text("utf-8"), Review(arguments.reviewer, arguments.comment, arguments.accuracy_level)
    )
    with write_atomically(path) as partial_path:
        partial_path.write_text(page, "utf-8", "replace")
    print(f"Wrote {path}")
    return DONE
