"""Renders the quality report as one HTML page, from the template ``report.html``. It has no script and no link."""

import base64
import datetime
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template

import numpy as np
from PIL import Image

from ..core.affine import decompose_rigid
from ..core.guidance import SIDES, Region, Side
from . import figures
from .assessment import Assessment
from .figures import PLANES, Color, SliceSampler
from .margin import AblationMargin
from .metrics import sample_mask_points
from .review import Review, insert_review
from .structures import Structure
from .table import COLUMNS, MARGIN_MEASURES, Measure, Row, format_cells, format_value, select_rows
from .tg132 import RegisteredPair

MAX_ILLUSTRATED_STRUCTURE_COUNT = 24
"""Bounds the size of the page. Structures outside tolerance come first, then the smallest."""
_ADVICE = {
    "good": "The automatic checks of the registration found nothing wrong. Review the images before you use it.",
    "check": "Review the images and the reasons below before you use the result.",
    "failed": "Do not use this result.",
}
_CONTOUR_COLORS: dict[Side, Color] = {"moving": (255, 200, 0), "fixed": (0, 220, 255)}
_TUMOR_COLOR, _ZONE_COLOR = (255, 60, 60), (60, 255, 90)
_CLOSE_UP_MARGIN_MM, _DOUBTFUL_WIDTH_MM = 20.0, 150.0
_DOUBTFUL_POINT_COUNT = 3
_RING = '<span class="ring"></span>'


def render_report(assessment: Assessment, review: Review | None = None) -> str:
    """Return the page, to be saved as UTF-8. It holds slices and segment names, and no file name."""
    pair, verdict, rows = assessment.pair, assessment.verdict, assessment.rows
    sampler = SliceSampler(pair)
    maps = [figures.render_maps(view, pair, assessment.jacobian) for view in sampler.overview]
    created = datetime.datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %z")
    other_rows = [row for row in assessment.other_rows if row["measure"] not in MARGIN_MEASURES]
    is_measured = select_rows(rows, Measure.DICE, Measure.MEAN_TRE, independent_only=True)
    values = {name: _render_planes(images) for name, images in figures.render_alignment(sampler).items()}
    values |= {f"{side}_modality": _get_modality(pair, side) for side in SIDES}
    values |= _render_margin(assessment, assessment.margin, sampler) if assessment.margin else {}
    values |= {
        "level": verdict.level,
        "margin_visibility": "" if assessment.margin else "hidden",
        "created": created,
        "advice": _ADVICE[verdict.level],
        "reasons": "".join(f"<li>{escape(reason)}</li>" for reason in verdict.reasons),
        "structures_visibility": "" if assessment.structure_rows else "hidden",
        "structure_table": _render_structure_table(assessment),
        "structure_figures": "".join(_iter_structure_figures(assessment, sampler)),
        "measure_table": _render_measure_table(other_rows),
        "unmeasured_visibility": "hidden" if is_measured else "",
        "initial_position": "with the scans' centres matched" if sampler.is_centered else "as in the scans' headers",
        "jacobian_figures": _render_planes(jacobian for jacobian, _ in maps),
        "jacobian_scale": _render_scale(figures.JACOBIAN_COLORS),
        "error_figures": _render_planes(error for _, error in maps),
        "error_scale": _render_scale(figures.ERROR_COLORS),
        "doubtful_visibility": "" if len(pair.registration.doubtful_points) else "hidden",
        "doubtful_figures": _join_figures(_iter_doubtful_figures(pair, sampler)),
        "record": "".join(
            f"<tr><th>{escape(label)}</th><td>{escape(value)}</td></tr>" for label, value in _iter_record(pair, created)
        ),
    }
    template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return insert_review(template.substitute(defaultdict(str, values)), review or Review())


def _get_modality(pair: RegisteredPair, side: Side) -> str:
    return pair.registration.report["modalities"][side].upper()


def _render_figure(image: Image.Image, plane: str, caption: str, marker: str = "") -> str:
    data = io.BytesIO()
    image.save(data, "JPEG", quality=90, subsampling=0)
    labels = zip(("left", "right", "top", "bottom"), PLANES[plane][2], strict=True)
    spans = "".join(f'<span class="{position}">{label}</span>' for position, label in labels)
    return (
        f'<figure style="flex: {image.width} 1 0"><img alt="{plane} slice" '
        f'src="data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}">'
        f"<figcaption>{caption}</figcaption>{spans}{marker}</figure>"
    )


def _join_figures(items: Iterable[str]) -> str:
    return f'<div class="figures">{"".join(items)}</div>'


def _render_planes(images: Iterable[Image.Image], marker: str = "") -> str:
    return _join_figures(_render_figure(image, name, name, marker) for image, name in zip(images, PLANES, strict=True))


def _render_scale(colors: dict[float, Color]) -> str:
    gradient = f"linear-gradient(to right, {', '.join(f'rgb{color}' for color in colors.values())})"
    return f'{min(colors):g} <span class="scale" style="background: {gradient}"></span> {max(colors):g}'


def _render_legend(entries: Iterable[tuple[str, Color]]) -> str:
    return " &nbsp; ".join(f'<span class="swatch" style="background: rgb{rgb}"></span> {text}' for text, rgb in entries)


def _get_classes(row: Row) -> str:
    return " ".join(["outside"] * (row["within"] is False) + ["guided"] * (not row["independent"]))


def _render_table(name: str, headings: Iterable[str], lines: Iterable[str]) -> str:
    header = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<table class="{name}"><thead><tr>{header}</tr></thead>{"".join(lines)}</table>'


def _render_measure_table(rows: Iterable[Row]) -> str:
    lines = (
        f'<tr class="{_get_classes(row)}">{"".join(f"<td>{escape(cell)}</td>" for cell in format_cells(row))}</tr>'
        for row in rows
    )
    return _render_table("measures", COLUMNS, lines)


def _render_structure_table(assessment: Assessment) -> str:
    """Return a table with one line per structure and one column per measure."""
    entries = assessment.structure_rows
    measures = [measure for measure in Measure if any(select_rows(rows, measure) for _, rows in entries)]
    lines = []
    for structure, rows in entries:
        notes = [row["note"] for row in rows if row["value"] is None]
        notes += ["lost or truncated"] * structure.is_lost
        cells = [f"<td>{escape(structure.name)}<small>{'; '.join(notes)}</small></td>"]
        cells += [_render_structure_cell(select_rows(rows, measure)) for measure in measures]
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return _render_table("structures", ["Structure", *measures], lines)


def _render_structure_cell(rows: Sequence[Row]) -> str:
    if not rows:
        return "<td></td>"
    row = rows[0]
    text = "✗ " * (row["within"] is False) + format_value(row) + "*" * (not row["independent"])
    return f'<td class="{_get_classes(row)}">{text}<small>{row["tolerance"] or row["note"]}</small></td>'


def _sample_fixed_points(pair: RegisteredPair, region: Region) -> np.ndarray:
    return pair.map_points(sample_mask_points(region.mask, 1000), region.side, "fixed")


def _iter_structure_figures(assessment: Assessment, sampler: SliceSampler) -> Iterator[str]:
    def get_priority(entry: tuple[Structure, list[Row]]) -> tuple[bool, float]:
        structure, rows = entry
        is_within = all(row["within"] is not False for row in rows) and not structure.is_lost
        return is_within, select_rows(rows, Measure.VOLUME)[0]["value"] or 0

    pair = assessment.pair
    entries = sorted(
        (entry for entry in assessment.structure_rows if entry[0].source and entry[0].masks), key=get_priority
    )
    if entries:
        legend = _render_legend((f"drawn on the {side} scan", color) for side, color in _CONTOUR_COLORS.items())
        yield f'<p class="note legend">Left, the fixed scan; right, the warped moving scan. &nbsp; {legend}</p>'
    for structure, _ in entries[:MAX_ILLUSTRATED_STRUCTURE_COUNT]:
        points = _sample_fixed_points(pair, structure.region)
        # The centroid of a concave or disconnected structure can lie outside it.
        center = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]
        width_mm = 2 * (np.abs(points - center).max() + _CLOSE_UP_MARGIN_MM)
        contours = [
            (Region(structure.masks[side], side), _CONTOUR_COLORS[side]) for side in SIDES if side in structure.masks
        ]
        images = {x: figures.render_contours(sampler.sample_close_up(x, center, width_mm), contours) for x in PLANES}
        items = (_render_figure(images[x][side], x, _get_modality(pair, side)) for side in SIDES for x in PLANES)
        yield f"<h3>{escape(structure.name)}</h3>{_join_figures(items)}"
    if (omitted_count := len(entries) - MAX_ILLUSTRATED_STRUCTURE_COUNT) > 0:
        yield f'<p class="note">{omitted_count} more structures are in the table, without images.</p>'


def _render_margin(assessment: Assessment, margin: AblationMargin, sampler: SliceSampler) -> dict[str, str]:
    contours = [(margin.zone, _ZONE_COLOR), (margin.tumor, _TUMOR_COLOR)]
    points = np.concatenate([_sample_fixed_points(assessment.pair, region) for region, _ in contours])
    width_mm = 2 * np.abs(points - margin.fixed_position).max() + _CLOSE_UP_MARGIN_MM
    views = (sampler.sample_close_up(x, margin.fixed_position, width_mm, figures.OVERVIEW_PIXEL_COUNT) for x in PLANES)
    is_uncertain = margin.estimated_error_mm is None or abs(margin.minimal_mm) < margin.estimated_error_mm
    return {
        "margin_table": _render_measure_table(row for row in assessment.rows if row["measure"] in MARGIN_MEASURES),
        "margin_warning": "<b>The registration error there may be larger than the margin.</b>" * is_uncertain,
        "margin_figures": _render_planes(
            (figures.render_contours(x, contours)[margin.zone.side] for x in views), _RING
        ),
        "margin_legend": _render_legend([("tumour", _TUMOR_COLOR), ("ablation zone", _ZONE_COLOR)]),
    }


def _iter_doubtful_figures(pair: RegisteredPair, sampler: SliceSampler) -> Iterator[str]:
    for number, point in enumerate(pair.registration.doubtful_points[:_DOUBTFUL_POINT_COUNT], 1):
        images = sampler.sample_close_up("axial", point, _DOUBTFUL_WIDTH_MM).images
        # The letters of Slicer's data probe, which need no knowledge of LPS or RAS.
        position = " ".join(
            f"{names[int(x < 0)]}{abs(x):.0f}" for names, x in zip(("LR", "PA", "SI"), point, strict=True)
        )
        overlay = figures.render_overlay(images["fixed"], images["moving"])
        yield _render_figure(overlay, "axial", f"{number}: {position}", _RING)


def _iter_record(pair: RegisteredPair, created: str) -> Iterator[tuple[str, str]]:
    report = pair.registration.report
    yield from {"Date": created, "Version": report["version"], "Preset": report["preset"]}.items()
    yield "Device", "{name} ({reason})".format(**report["device"])
    for side in SIDES:
        grid = pair.get_scan(side).grid
        size, spacing = " by ".join(map(str, grid.shape[::-1])), " by ".join(f"{step:.2f}" for step in grid.spacing)
        yield f"{side.title()} scan", f"{_get_modality(pair, side)}, {size} voxels of {spacing} mm"
    translation, angles = decompose_rigid(pair.registration.rigid_matrix, pair.fixed.grid.centre)
    shifts = "left {:z.1f}, posterior {:z.1f}, superior {:z.1f} mm".format(*translation)
    rotations = "{:z.1f}°, {:z.1f}° and {:z.1f}° about those axes".format(*angles)
    yield "Rigid part, fixed to moving", f"{shifts} at the centre of the fixed scan; {rotations}"
    yield "Guidance", ", ".join(f"{kind}: {count}" for kind, count in report["guidance"].items()) or "none"
    yield from ((name, f"SHA-256 {checksum}") for name, checksum in report["weights"].items())
    yield "Seconds", f"{report['seconds']['total']:.1f}"
