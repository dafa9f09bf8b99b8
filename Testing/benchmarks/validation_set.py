"""Builds a case list from training subjects, on which to choose settings.

    python -m benchmarks.validation_set TRAIN OUT

In the `sliding` suite the first half of the points lies in liver, kidneys and spleen, and the second half in the body
wall. A `real` pair comes twice; the points of `NAME_warped` are the same tissue in the warped and the original CT.
"""

import csv
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dualstream import Grid, read_volume, write_volume

from .simulation import compute_cavity_distance, make_sliding_motion, make_smooth_motion, sample_array, simulate_mr

POINT_COUNT = 100
COLUMNS = ("suite", "case", "fixed", "moving", "fixed_labels", "moving_labels", "fixed_points", "moving_points")


def get_labels_path(path: Path) -> Path:
    return path.with_name(path.name.replace(".nii", "_labels.nii"))


def get_stem(path: Path) -> str:
    return path.name.partition(".")[0]


def write_points(path: Path, points: np.ndarray) -> Path:
    np.savetxt(path, points, "%.3f", ",", header="l,p,s", comments="")
    return path


def make_labelled_case(suite: str, fixed: Path, moving: Path) -> tuple[object, ...]:
    name = f"{get_stem(moving)}_to_{get_stem(fixed)}"
    return suite, name, fixed, moving, get_labels_path(fixed), get_labels_path(moving)


def make_simulated_case(suite: str, path: Path, output_directory: Path, rng: np.random.Generator) -> tuple[object, ...]:
    ct, labels = read_volume(path), read_volume(get_labels_path(path))
    grid = Grid.from_parts((30, 180, 216), (1.7, 1.7, 6.0))
    center = ct.grid.to_world(np.argwhere(np.isin(labels.voxels, (1, 2, 3, 4))).mean(0)[::-1])
    center[:2] = ct.grid.to_world(np.argwhere(ct.voxels > -100).mean(0)[::-1])[:2]
    grid = Grid.from_parts(grid.shape, grid.spacing, center - grid.to_world((108, 90, 16)))
    distance, distance_grid = compute_cavity_distance(ct, labels)
    posture = make_smooth_motion(grid, 1.5 if suite == "sliding" else 4.0, rng)
    slide = make_sliding_motion(distance, distance_grid, rng.uniform(11, 28) * rng.choice((-1, 1)))
    motion = (lambda points: slide(posture(points))) if suite == "sliding" else posture
    mr = simulate_mr(ct, labels, grid, motion, rng)

    points = grid.to_world(rng.uniform((5, 5, 2), (210, 175, 27), (60_000, 3)))
    targets = motion(points)
    inside = ((ct.grid.to_index(targets) > 2) & (ct.grid.to_index(targets) < np.array(ct.grid.shape[::-1]) - 3)).all(1)
    tissue = inside & (sample_array(ct.voxels, ct.grid, targets) > 10)
    regions = [tissue, tissue]
    if suite == "sliding":
        depth = sample_array(distance, distance_grid, posture(points))
        organs = np.isin(sample_array(labels.voxels, labels.grid, targets, 0), (1, 2, 3, 4))
        regions = [inside & organs & (depth < -3), tissue & (depth > 4) & (depth < 18)]
    chosen = np.concatenate([rng.choice(np.flatnonzero(region), POINT_COUNT) for region in regions])

    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_rotvec(rng.normal(0, 0.06, 3)).as_matrix(), rng.normal(0, 100, 3)])
    stem = output_directory / f"{suite}_{get_stem(path)}"
    write_volume(replace(mr, grid=grid.apply_affine(pose)), f"{stem}.nii")
    fixed_points = write_points(Path(f"{stem}_fixed.csv"), points[chosen] @ pose[:3, :3].T + pose[:3, 3])
    moving_points = write_points(Path(f"{stem}_moving.csv"), targets[chosen])
    return suite, stem.name, f"{stem}.nii", path, "", "", fixed_points, moving_points


def make_real_cases(mr_path: Path, output_directory: Path, rng: np.random.Generator) -> list[tuple[object, ...]]:
    ct_path = mr_path.with_name(mr_path.name.replace("_mr", "_ct"))
    ct, stem = read_volume(ct_path), output_directory / get_stem(mr_path).removesuffix("_mr")
    points = ct.grid.points()
    targets = make_smooth_motion(ct.grid, 2.5, rng)(points)
    write_volume(replace(ct, voxels=sample_array(ct.voxels, ct.grid, targets, 3)), f"{stem}_warped.nii")
    body = ndimage.binary_erosion(ct.voxels > -120, iterations=2)
    chosen = rng.choice(np.flatnonzero(body), 20 * POINT_COUNT)
    ends = [
        write_points(Path(f"{stem}_{name}.csv"), values.reshape(-1, 3)[chosen])
        for name, values in (("warped", points), ("original", targets))
    ]
    return [
        ("real", stem.name, mr_path, ct_path),
        ("real_warped", f"{stem.name}_warped", mr_path, f"{stem}_warped.nii", "", "", *ends),
    ]


def main(train: Path, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    cts, t2s = sorted((train / "ct").glob("ct??.nii.gz")), sorted((train / "mr").glob("*_t2spir.nii.gz"))[::2]
    t1s = [path.with_name(path.name.replace("t2spir", "t1in")) for path in t2s]
    cases = [make_simulated_case("sliding", path, output_directory, rng) for path in cts[::4]]
    cases += [make_simulated_case("warp", path, output_directory, rng) for path in cts[2::6]]
    for path in sorted((train / "limbs").glob("*_mr.nii.gz")):
        cases += make_real_cases(path, output_directory, rng)
    cases += [make_labelled_case("breath", t2, t1) for t1, t2 in zip(t1s, t2s, strict=True)]
    cases += [make_labelled_case("cross", mr, ct) for mr, ct in zip(t1s[:3] + t2s[3:6], cts[1::4], strict=True)]
    with open(output_directory / "cases.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(dict(zip(COLUMNS, case, strict=False)) for case in cases)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
