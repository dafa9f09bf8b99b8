"""The extension as it is built, installed and started."""

import ast
import json
import os
import re
import sys
from pathlib import Path

import pytest

from slicer_extension.harness import qt
from support.factories import run_tool

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parents[1]
MODULE = ROOT / "DualStreamRegistration"
LIBRARY = MODULE / "DualStreamRegistrationLib"
GUI_SOURCES = [MODULE / "DualStreamRegistration.py", *(set(LIBRARY.rglob("*.py")) - set(LIBRARY.glob("worker/*")))]


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extension") / "build"
    run_tool("cmake", "-S", ROOT, "-B", directory, f"-DSlicer_DIR={TESTS / 'harness' / 'cmake'}")
    return directory


@pytest.fixture(scope="module")
def installed_directory(build_directory):
    prefix = build_directory.with_name("Erweiterungen ü 拡張")
    run_tool("cmake", "--install", build_directory, "--prefix", prefix)
    return next(prefix.glob("lib/*/qt-scripted-modules"))


def list_files(directory, base):
    paths = (path.relative_to(base) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)}


def list_ast_nodes(paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]


def test_installed_tree_has_all_sources_resources_and_weights(installed_directory):
    expected = list_files(MODULE, MODULE) - {Path("CMakeLists.txt")} | list_files(ROOT / "Resources", ROOT)
    expected |= {path for path in list_files(ROOT / "model_weights", ROOT) if path.suffix in (".safetensors", ".md")}
    assert list_files(installed_directory, installed_directory) == expected


def test_installed_tree_has_one_module_script(installed_directory):
    assert [path.name for path in installed_directory.glob("*.py")] == ["DualStreamRegistration.py"]


def test_index_entry_agrees_with_cmake(build_directory):
    description = dict(line.split("=", 1) for line in (build_directory / "description.txt").read_text().splitlines())
    entry = json.loads((ROOT / f"{description['NAME']}.json").read_text())
    assert (entry["scm_url"], entry["build_dependencies"]) == (
        description["HOMEPAGE"] + ".git",
        [description["DEPENDS"]],
    )


@pytest.mark.parametrize("variable", ["EXTENSION_ICONURL", "EXTENSION_SCREENSHOTURLS"])
def test_image_urls_are_literal_and_name_files_of_repository(variable):
    """The Extensions Index extracts them from the text of CMakeLists.txt."""
    (urls,) = re.findall(rf'set\({variable} "(.+)"\)', (ROOT / "CMakeLists.txt").read_text())
    assert all(url.startswith("https://") and (ROOT / url.partition("/raw/main/")[2]).is_file() for url in urls.split())


def test_installed_module_loads_sample_and_passes_self_test(installed_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(os.environ, "PYTHONPATH", str(TESTS.parent))
    output = run_tool(sys.executable, "-B", "-m", "slicer_extension.harness.start_module", installed_directory)
    assert "Test passed" in output


def test_gui_process_uses_no_threads_torch_or_other_qt_binding():
    nodes = list_ast_nodes(GUI_SOURCES)
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert not {name.partition(".")[0] for name in names} & {"torch", "threading", "concurrent", "PyQt5", "PySide6"}


def test_sources_use_only_qt_names_that_harness_provides():
    attributes = [node for node in list_ast_nodes(GUI_SOURCES) if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "qt"} <= vars(qt).keys()


def test_batch_script_is_ascii():
    assert (LIBRARY / "batch.py").read_bytes().isascii()
