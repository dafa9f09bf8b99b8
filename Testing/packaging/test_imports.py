"""The architecture of docs/development.md: layers, their libraries, and what an import may do."""

import graphlib
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import NamedTuple

import pytest

from support.import_graph import ALL_IMPORTS, IMPORTS, MODULE_PATHS, SOURCE_DIRECTORY, find_loaded_libraries

TORCH_LIBRARIES = {"numpy", "torch", "safetensors", "tqdm"}
FILE_LIBRARIES = {"numpy", "scipy", "SimpleITK", "pydicom", "highdicom", "PIL", "tqdm"}
SLOW_LIBRARIES = {"highdicom"}
"""Libraries that take over half a second to import and that most runs do not use, so any layer may defer them."""
SCENE_LIBRARIES = {"numpy", "slicer", "vtk"}
APPLICATION_LIBRARIES = {"slicer", "vtk", "qt", "ctk", "SampleData"}


class Layer(NamedTuple):
    dependencies: set[str]
    """The layers that it may import, along with their dependencies."""
    libraries: set[str]
    """The third-party libraries that importing one of its modules may load."""


# A module belongs to the layer with the longest name that is a prefix of its own.
LAYERS = {
    "dualstream": Layer(set(), set()),
    "dualstream.core": Layer({"dualstream"}, {"numpy"}),
    "dualstream.phantom": Layer({"dualstream.core"}, {"numpy"}),
    "dualstream.tensor_ops": Layer({"dualstream.core"}, TORCH_LIBRARIES),
    "dualstream.similarity": Layer({"dualstream.tensor_ops"}, TORCH_LIBRARIES),
    "dualstream.networks": Layer({"dualstream.tensor_ops"}, TORCH_LIBRARIES),
    "dualstream.registration": Layer(
        {"dualstream.similarity", "dualstream.networks", "dualstream.phantom"}, TORCH_LIBRARIES
    ),
    "dualstream.training": Layer({"dualstream.registration"}, TORCH_LIBRARIES),
    "dualstream.resampling": Layer({"dualstream.core"}, FILE_LIBRARIES),
    "dualstream.io": Layer({"dualstream.resampling"}, FILE_LIBRARIES),
    "dualstream.quality": Layer({"dualstream.resampling"}, FILE_LIBRARIES),
    "dualstream.workflows": Layer({"dualstream.io", "dualstream.quality", "dualstream.registration"}, FILE_LIBRARIES),
    "dualstream.api": Layer({"dualstream.workflows"}, FILE_LIBRARIES),
    "dualstream.cli": Layer({"dualstream.api", "dualstream.training"}, FILE_LIBRARIES),
    "dualstream.cli.train": Layer({"dualstream.cli"}, TORCH_LIBRARIES),
    "dualstream.__main__": Layer({"dualstream.cli"}, set()),
    "DualStreamRegistrationLib": Layer(set(), set()),
    "DualStreamRegistrationLib.protocol": Layer({"dualstream.workflows"}, {"numpy"}),
    "DualStreamRegistrationLib.worker": Layer({"DualStreamRegistrationLib.protocol"}, FILE_LIBRARIES),
    "DualStreamRegistrationLib.scene": Layer({"DualStreamRegistrationLib.protocol"}, SCENE_LIBRARIES),
    "DualStreamRegistrationLib.logic": Layer({"DualStreamRegistrationLib.scene"}, SCENE_LIBRARIES | {"packaging"}),
    "DualStreamRegistrationLib.widget": Layer(
        {"DualStreamRegistrationLib.logic"}, SCENE_LIBRARIES | {"packaging", "qt", "ctk"}
    ),
    # Slicer runs these two files. They load the rest on first use, so that its start-up is not delayed.
    "DualStreamRegistrationLib.batch": Layer({"DualStreamRegistrationLib.logic"}, {"slicer"}),
    "DualStreamRegistration": Layer(
        {"DualStreamRegistrationLib", "DualStreamRegistrationLib.widget"}, {"slicer", "qt"}
    ),
}
PACKAGE_MODULES = [module for module in MODULE_PATHS if module.partition(".")[0] == "dualstream"]


def find_layer(module):
    return max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len)


def find_reachable_layers(layer):
    return {layer}.union(*map(find_reachable_layers, LAYERS[layer].dependencies))


def run_python(*arguments, directory, missing_libraries=()):
    """Run a new interpreter on this checkout, in which importing one of `missing_libraries` fails."""
    for name in missing_libraries:
        (directory / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}', name='{name}')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(directory), str(SOURCE_DIRECTORY)])}
    process = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_import_graph_resolves_relative_imports():
    assert "dualstream.core.grid" in {statement.target for statement in IMPORTS["dualstream.core.volume"]}


def test_import_graph_follows_indirect_libraries():
    assert "safetensors" in find_loaded_libraries("dualstream.registration.pipeline")


def test_modules_import_only_lower_layers():
    violations = [
        statement
        for statement in ALL_IMPORTS
        if statement.target in MODULE_PATHS
        and find_layer(statement.target) not in find_reachable_layers(find_layer(statement.module))
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    graph = {module: {statement.target for statement in statements} for module, statements in IMPORTS.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULE_PATHS)


def test_modules_load_only_libraries_of_their_layer():
    excess = {module: find_loaded_libraries(module) - LAYERS[find_layer(module)].libraries for module in MODULE_PATHS}
    assert {module: libraries for module, libraries in excess.items() if libraries} == {}


def test_imports_inside_functions_defer_slow_or_optional_library():
    violations = [
        statement
        for statement in ALL_IMPORTS
        if statement.timing == "deferred"
        and find_loaded_libraries(statement.target) <= LAYERS[find_layer(statement.module)].libraries - SLOW_LIBRARIES
    ]
    assert violations == []


def test_torch_is_deferred_only_by_workflows_and_worker():
    layers = {
        find_layer(statement.module)
        for statement in ALL_IMPORTS
        if statement.timing == "deferred" and "torch" in find_loaded_libraries(statement.target)
    }
    assert layers <= {"dualstream.workflows", "DualStreamRegistrationLib.worker"}


def test_package_never_imports_slicer():
    assert [i for module in PACKAGE_MODULES for i in IMPORTS[module] if i.library in APPLICATION_LIBRARIES] == []


def test_declared_dependencies_equal_imported_libraries():
    project = tomllib.loads((SOURCE_DIRECTORY.parent / "pyproject.toml").read_text())["project"]
    required, optional = (
        {re.match(r"[\w-]+", requirement)[0].lower() for requirement in requirements}
        for requirements in (project["dependencies"], project["optional-dependencies"]["cluster"])
    )
    distributions = packages_distributions()
    libraries = {i.library for module in PACKAGE_MODULES for i in IMPORTS[module] if i.library and i.timing != "typing"}
    assert {distributions[library][0].lower() for library in libraries} - optional == required


def test_help_needs_no_library(tmp_path):
    output = run_python(
        "-m", "dualstream", "--help", directory=tmp_path, missing_libraries=["torch", "SimpleITK", "scipy"]
    )
    assert output.startswith("usage: dualstream")


@pytest.fixture(scope="module")
def states_around_import(tmp_path_factory):
    """The process's global state before and after importing every module that runs outside Slicer."""
    modules = [module for module in MODULE_PATHS if not find_loaded_libraries(module) & APPLICATION_LIBRARIES]
    libraries = {i.target for module in modules for i in IMPORTS[module] if i.library and i.timing == "eager"}
    script = Path(__file__).with_name("record_import_state.py")
    output = run_python(script, ",".join(libraries), ",".join(modules), directory=tmp_path_factory.mktemp("import"))
    return json.loads(output)


@pytest.mark.parametrize(
    "state", ["environment", "warning_filters", "search_path", "logging", "threads", "files", "itk", "pydicom", "torch"]
)
def test_import_has_no_side_effect(states_around_import, state):
    before, after = states_around_import
    assert after[state] == before[state]
