"""A pytest plugin that writes the identifiers of skipped tests to a file, one per line, for ``pytest @FILE``."""

from pathlib import Path

import pytest

SHARED_DATA = "../shared/data"
"""The real scans, which are not part of the repository. A skip that names them is not recorded if they are absent."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--skipped-file", type=Path, required=True, help="where to list the skipped tests")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    reports = terminalreporter.stats.get("skipped", [])
    if not (config.rootpath / SHARED_DATA).is_dir():
        reports = [report for report in reports if SHARED_DATA not in str(report.longrepr)]
    config.getoption("skipped_file").write_text("".join(f"{report.nodeid}\n" for report in reports))
