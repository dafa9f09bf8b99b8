from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.guidance import Region
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from dualstream.quality.margin import format_direction
from dualstream.quality.table import format_summary
from support.quality_factories import (
    CENTER,
    FIXED,
    MOVING,
    SHIFT,
    assess_pair,
    get_true_registration,
    make_registration,
    make_scan,
    make_sphere,
)

RADIUS, OFFSET = 10, 4
ANTERIOR = np.array([0, -1.0, 0])


def assess_spheres(margin_mm, direction=ANTERIOR, tumor_side="fixed", scans=(FIXED, MOVING), **options):
    """Assess a tumour in a zone whose minimal margin is ``margin_mm``, in ``direction``."""
    sides = {"fixed": (scans[0], CENTER), "moving": (scans[1], CENTER + SHIFT)}
    tumor = Region(make_sphere(*sides.pop(tumor_side), RADIUS), tumor_side)
    zone_side, (scan, center) = sides.popitem()
    zone = Region(make_sphere(scan, center - OFFSET * direction, RADIUS + OFFSET + margin_mm), zone_side)
    return assess_pair(scans=scans, tumor=tumor, ablation_zone=zone, **options)


@pytest.fixture(scope="module")
def assessment():
    return assess_spheres(3)


@pytest.mark.parametrize("tumor_side", ["fixed", "moving"])
@pytest.mark.parametrize("margin_mm", [-3, 0, 3, 8])
def test_minimal_margin_is_subvoxel_accurate(margin_mm, tumor_side):
    assert assess_spheres(margin_mm, tumor_side=tumor_side).margin.minimal_mm == pytest.approx(margin_mm, abs=0.6)


@pytest.mark.parametrize("seed", range(3))
def test_minimal_margin_with_5_mm_slices(seed):
    scans = [make_scan((12, 40, 40), (1.4, 1.4, 5), center + seed, seed) for center in (CENTER, CENTER + SHIFT)]
    direction = np.random.default_rng(seed).normal(size=3)
    margin = assess_spheres(3, direction / np.linalg.norm(direction), scans=scans).margin
    assert margin.minimal_mm == pytest.approx(3, abs=1.5)


def test_direction_is_that_of_the_zones_scan():
    rotation = np.array([[0, -1.0, 0], [1, 0, 0], [0, 0, 1]])
    registration = make_registration(lambda points: (points - CENTER) @ rotation.T + CENTER + SHIFT)
    assert assess_spheres(3, registration=registration).margin.direction @ ANTERIOR > 0.97


def test_position_lies_on_the_fixed_scan(assessment):
    assert np.linalg.norm(assessment.margin.fixed_position - (CENTER + RADIUS * ANTERIOR)) < 5


def test_surface_below_the_required_margin_is_the_spherical_cap(assessment):
    # The margin is 5 mm where the distance from the zone's centre is 12 mm.
    cosine = (12**2 - RADIUS**2 - OFFSET**2) / (2 * RADIUS * OFFSET)
    assert assessment.margin.surface_below_percent == pytest.approx(50 * (1 - cosine), abs=3)


def test_uncovered_volume_is_the_whole_tumor_if_the_zone_misses_it():
    zone = Region(make_sphere(MOVING, CENTER + SHIFT + 30 * ANTERIOR, 12), "moving")
    margin = assess_pair(tumor=Region(make_sphere(FIXED, CENTER, RADIUS), "fixed"), ablation_zone=zone).margin
    assert (margin.minimal_mm, margin.uncovered_ml) == pytest.approx((-28, 4.19), rel=0.04)


def test_unablated_island_inside_the_tumor_gives_a_negative_margin():
    outer, island = (make_sphere(MOVING, CENTER + SHIFT, radius).voxels for radius in (25, 4))
    zone = Region(Volume(outer & ~island, MOVING.grid), "moving")
    assert (
        assess_pair(tumor=Region(make_sphere(FIXED, CENTER, RADIUS), "fixed"), ablation_zone=zone).margin.minimal_mm
        < -1
    )


def test_thin_protrusion_of_the_tumor_is_not_smoothed_away():
    tumor = make_sphere(FIXED, CENTER, RADIUS)
    tumor.voxels[18, 28, 32:44] = True
    expected = 20 - np.linalg.norm(FIXED.grid.to_world((43, 28, 18)) - CENTER)
    zone = Region(make_sphere(MOVING, CENTER + SHIFT, 20), "moving")
    assert assess_pair(tumor=Region(tumor, "fixed"), ablation_zone=zone).margin.minimal_mm == pytest.approx(
        expected, abs=1
    )


def test_thin_indentation_of_the_zone_is_not_smoothed_away():
    zone = make_sphere(MOVING, CENTER + SHIFT, 25)
    zone.voxels[25, 30, 40:] = False
    expected = np.linalg.norm(MOVING.grid.to_world((40, 30, 25)) - CENTER - SHIFT) - RADIUS
    margin = assess_pair(
        tumor=Region(make_sphere(FIXED, CENTER, RADIUS), "fixed"), ablation_zone=Region(zone, "moving")
    ).margin
    assert margin.minimal_mm == pytest.approx(expected, abs=1)


def test_single_voxel_tumor_is_measured():
    tumor = Region(make_sphere(FIXED, FIXED.grid.to_world((32, 28, 18)), 0.1), "fixed")
    zone = Region(make_sphere(MOVING, FIXED.grid.to_world((32, 28, 18)) + SHIFT, 10), "moving")
    assert assess_pair(tumor=tumor, ablation_zone=zone).margin.minimal_mm == pytest.approx(8.5, abs=1)


def test_estimated_error_is_sampled_at_the_minimal_margin():
    grid = get_true_registration().estimated_error.grid
    error = Volume(np.where((grid.points() - CENTER) @ ANTERIOR > 4, 7, 1).astype(np.float32), grid)
    assert (
        assess_spheres(
            3, registration=replace(get_true_registration(), estimated_error=error)
        ).margin.estimated_error_mm
        == 7
    )


def test_small_margin_does_not_cap_the_verdict(assessment):
    assert assessment.verdict.level == "good"


@pytest.mark.parametrize(("tumor_side", "name"), [("fixed", "tumour"), ("moving", "ablation zone")])
def test_mask_that_its_scan_truncates_caps_the_verdict(tumor_side, name):
    slab = make_scan((6, 56, 64), (1.6, 1.8, 2.5), CENTER, 3)
    assert assess_spheres(3, tumor_side=tumor_side, scans=(slab, MOVING)).verdict.reasons == (
        f"The {name} reaches the border of the fixed scan, so the margin may be wrong.",
    )


def test_summary_names_the_direction(assessment):
    assert format_summary(assessment.rows)[0].endswith("mm (anterior)")


def test_empty_zone_raises():
    tumor, zone = make_sphere(FIXED, CENTER, RADIUS), make_sphere(MOVING, CENTER, 0)
    with pytest.raises(InputError, match="ablation zone segment is empty"):
        assess_pair(tumor=Region(tumor, "fixed"), ablation_zone=Region(zone, "moving"))


@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        ((1, 0, 0), "left"),
        ((-0.95, 0.3, 0), "right"),
        ((0, 0.6, -0.8), "inferior-posterior"),
        ((0, -0.8, 0.6), "anterior-superior"),
    ],
)
def test_format_direction_uses_lps(direction, expected):
    assert format_direction(np.array(direction)) == expected
