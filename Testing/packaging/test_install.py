"""Installs the package as users do, but with the running environment's libraries. pip downloads the build backend."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import write_volume
from dualstream.phantom import make_phantom

REPOSITORY = Path(__file__).resolve().parents[2]


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr


def compute_checksums(directory):
    return {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in directory.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository whose only commit is the working tree, so that uncommitted changes are tested too."""
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    directory = tmp_path_factory.mktemp("checkout")
    git = ("git", f"--git-dir={directory / '.git'}", f"--work-tree={REPOSITORY}")
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    run_command("git", "init", directory)
    run_command(*git, "add", "--all", cwd=REPOSITORY)
    run_command(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message=Copy", cwd=REPOSITORY)
    run_command("git", "-C", directory, "checkout", "HEAD", "--", ".")
    return directory


def install_package(source, directory):
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", directory, source)
    return directory


@pytest.fixture(scope="module")
def wheel_installation(checkout, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    # `build` makes the wheel from the source archive, so this checks both.
    run_command(sys.executable, "-m", "build", "--outdir", directory, checkout)
    (wheel,) = directory.glob("*.whl")
    return install_package(wheel, directory / "site")


@pytest.fixture(scope="module")
def git_installation(checkout, tmp_path_factory):
    return install_package(f"git+{checkout.as_uri()}", tmp_path_factory.mktemp("git") / "site")


@pytest.fixture(params=["wheel_installation", "git_installation"])
def site_directory(request):
    return request.getfixturevalue(request.param)


def test_install_adds_only_package_and_command(site_directory):
    assert {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"} == {"bin", "dualstream"}


def test_install_copies_every_package_file_and_weights(site_directory, checkout):
    weights = {f"model_weights/{name}": value for name, value in compute_checksums(checkout / "model_weights").items()}
    expected = compute_checksums(checkout / "DualStreamRegistration" / "dualstream") | weights
    assert compute_checksums(site_directory / "dualstream") == expected


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(6.0)


@pytest.fixture(scope="module")
def result_directory(wheel_installation, phantom, tmp_path_factory):
    """The output of the installed command, run outside the checkout."""
    directory = tmp_path_factory.mktemp("registration")
    write_volume(phantom.mr, directory / "mr.nrrd")
    write_volume(phantom.ct, directory / "ct.nrrd")
    arguments = ("register", "--fixed", "mr.nrrd", "--moving", "ct.nrrd", "--preset", "fast", "--out", "result")
    command = shutil.which("dualstream", path=wheel_installation / "bin")
    run_command(command, *arguments, cwd=directory, env=os.environ | {"PYTHONPATH": str(wheel_installation)})
    return directory / "result"


def test_installed_command_registers_phantom_within_one_voxel(result_directory, phantom):
    transform = sitk.ReadTransform(str(result_directory / "transform.h5"))
    mapped_points = np.array([transform.TransformPoint(point) for point in phantom.mr_points.tolist()])
    assert np.linalg.norm(mapped_points - phantom.ct_points, axis=1).mean() < 6.0


def test_installed_command_uses_installed_weights(result_directory, wheel_installation):
    used_checksums = set(json.loads((result_directory / "report.json").read_text())["weights"].values())
    assert (
        set() < used_checksums <= set(compute_checksums(wheel_installation / "dualstream" / "model_weights").values())
    )
