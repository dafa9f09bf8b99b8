"""The import statements of the installed code, read from its source without running it."""

import ast
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2] / "DualStreamRegistration"
MODULE_PATHS = {
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE_DIRECTORY.rglob("*.py"))
}


def get_library(module):
    """The top-level name of a third-party module; None for this project and the standard library."""
    name = module.partition(".")[0]
    return None if name in MODULE_PATHS or name in sys.stdlib_module_names else name


@dataclass(frozen=True)
class Import:
    module: str
    target: str
    timing: str
    """``eager``: runs with the module. ``deferred``: inside a function. ``typing``: under ``TYPE_CHECKING``."""

    def __repr__(self):
        return f"{self.module} -> {self.target}"

    @property
    def library(self):
        return get_library(self.target)


def iter_imports(module, node, timing="eager"):
    if isinstance(node, ast.Import):
        yield from (Import(module, alias.name, timing) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        package = module if MODULE_PATHS[module].stem == "__init__" else module.rpartition(".")[0]
        source = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            submodule = f"{source}.{alias.name}"
            yield Import(module, submodule if submodule in MODULE_PATHS else source, timing)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        timing = "deferred"
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        timing = "typing"
    for child in ast.iter_child_nodes(node):
        yield from iter_imports(module, child, timing)


IMPORTS = {
    module: list(dict.fromkeys(iter_imports(module, ast.parse(path.read_bytes()))))
    for module, path in MODULE_PATHS.items()
}
ALL_IMPORTS = [statement for statements in IMPORTS.values() for statement in statements]


@cache
def find_loaded_libraries(module):
    """The third-party libraries that importing `module` loads, through its parent packages and our other modules."""
    visited, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name and name not in visited:
            visited.add(name)
            pending.append(name.rpartition(".")[0])
            pending += [statement.target for statement in IMPORTS.get(name, ()) if statement.timing == "eager"]
    return set(map(get_library, visited)) - {None}
