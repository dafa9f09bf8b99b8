"""Checks and installs the Python packages that Slicer does not bundle, without importing them into Slicer."""

import importlib
from importlib import metadata

import slicer
from packaging.requirements import Requirement

from dualstream.errors import DualStreamError

TORCH = Requirement("torch>=2.2")
REQUIREMENTS = (TORCH, Requirement("safetensors>=0.4"), Requirement("tqdm"))
TORCH_FOR_NUMPY_1 = Requirement("torch<2.3")
"""These releases cannot exchange arrays with numpy 2. Slicer for macOS is x86_64, for which 2.2.2 is the last."""
NUMPY_1 = Requirement("numpy>=1.26.4,<2")


def find_missing_requirements() -> list[Requirement]:
    # Each query parses a package's metadata, which takes tens of milliseconds for torch.
    versions = {requirement.name: _get_installed_version(requirement.name) for requirement in REQUIREMENTS}
    missing = [
        requirement for requirement in REQUIREMENTS if not _is_satisfied(requirement, versions[requirement.name])
    ]
    needs_numpy_1 = TORCH not in missing and _is_satisfied(TORCH_FOR_NUMPY_1, versions[TORCH.name])
    if needs_numpy_1 and not _is_satisfied(NUMPY_1, _get_installed_version(NUMPY_1.name)):
        missing.append(NUMPY_1)
    return missing


def validate_requirements() -> None:
    if missing := find_missing_requirements():
        raise DualStreamError(
            f"these Python packages are missing: {', '.join(map(str, missing))}; "
            "click Register in the Dual-Stream Registration module, which offers to install them"
        )


def install_requirements(requirements: list[Requirement]) -> None:
    """Install ``requirements``. The caller has asked the user."""
    if pip_requirements := [str(requirement) for requirement in requirements if requirement is not TORCH]:
        # With dependencies, pip could replace Slicer's own builds of SimpleITK, VTK or numpy.
        slicer.util.pip_install(["--no-deps", *pip_requirements])
    if TORCH in requirements:
        _install_torch()
    importlib.invalidate_caches()
    if missing := [str(requirement) for requirement in find_missing_requirements() if requirement in requirements]:
        raise DualStreamError(f"the installation of {', '.join(missing)} failed; see the Python console")


def _get_installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _is_satisfied(requirement: Requirement, version: str | None) -> bool:
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _install_torch() -> None:
    if version := _get_installed_version(TORCH.name):
        raise DualStreamError(
            f"PyTorch {version} is too old, and other extensions may depend on it; "
            f"replace it with {TORCH} in the PyTorch Utils module"
        )
    try:
        import PyTorchUtils
    except ImportError as error:
        raise DualStreamError("install the PyTorch extension in the Extensions Manager, and restart Slicer") from error
    try:
        logic = PyTorchUtils.PyTorchUtilsLogic()
        logic.installTorch(askConfirmation=False, torchVersionRequirement=str(TORCH.specifier))
    except Exception:
        # The extension ends by importing torch into Slicer's process, which can fail where the worker succeeds.
        importlib.invalidate_caches()
        if TORCH in find_missing_requirements():
            raise
