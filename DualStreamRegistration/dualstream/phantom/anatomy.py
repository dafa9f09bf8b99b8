"""The anatomy of the phantom: an atlas of tissue codes in body coordinates, LPS millimetres from the body's centre."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..core.grid import Grid

ORGANS = {1: "liver", 2: "right kidney", 3: "left kidney", 4: "spleen"}

# Hounsfield units in the portal venous phase, T1 signal, organ label.
_TISSUES = {
    "air": (-1000, 0, 0),
    "fat": (-100, 900, 0),
    "muscle": (55, 300, 0),
    "lung": (-820, 35, 0),
    "bone": (650, 90, 0),
    "marrow": (220, 450, 0),
    "disc": (85, 260, 0),
    "fluid": (10, 130, 0),
    "blood": (185, 150, 0),
    "gut": (80, 330, 0),
    "pancreas": (100, 500, 0),
    "liver": (115, 490, 1),
    "liver vessel": (190, 200, 1),
    "right cortex": (195, 370, 2),
    "right medulla": (135, 260, 2),
    "left cortex": (195, 370, 3),
    "left medulla": (135, 260, 3),
    "spleen": (130, 320, 4),
    "tumor": (65, 260, 1),
    "ablation zone": (40, 600, 1),
}
TISSUE_CODES = {name: code for code, name in enumerate(_TISSUES)}
TISSUE_HOUNSFIELD, TISSUE_T1_SIGNAL, TISSUE_LABELS = np.array(list(_TISSUES.values()), np.float32).T
_ATLAS_GRID = Grid.from_bounding_points([(-172, -122, -170), (172, 122, 170)], 1.5)


def sample_tissue(points: np.ndarray) -> np.ndarray:
    """Return the tissue codes ``(...)`` at body coordinates ``(..., 3)``."""
    flat_index = np.zeros(points.shape[:-1], np.int32)
    for axis, size in zip((2, 1, 0), _ATLAS_GRID.shape, strict=True):
        index = (points[..., axis] - float(_ATLAS_GRID.origin[axis])) / float(_ATLAS_GRID.spacing[axis]) + 0.5
        flat_index = flat_index * size + index.astype(np.int32).clip(0, size - 1)
    return _build_atlas().take(flat_index)


class _Canvas:
    """Paints tissues into the atlas, each shape within its own bounding box."""

    def __init__(self) -> None:
        self.codes = np.zeros(_ATLAS_GRID.shape, np.uint8)
        sizes = _ATLAS_GRID.shape[::-1]
        self.axes = [
            (_ATLAS_GRID.origin[a] + _ATLAS_GRID.spacing[a] * np.arange(sizes[a])).astype(np.float32) for a in range(3)
        ]

    def paint_mask(self, tissue: str, mask: np.ndarray) -> None:
        np.copyto(self.codes, TISSUE_CODES[tissue], where=mask)

    def paint_ellipsoid(
        self, tissue: str, center: ArrayLike, radii: ArrayLike, replaces: tuple[str, ...] = ("fat",)
    ) -> None:
        """Overwrite only the tissues in ``replaces``, so that an organ conforms to its neighbours."""
        center, semi_axes = np.asarray(center, float), np.broadcast_to(radii, 3)
        box = [
            slice(*np.searchsorted(self.axes[a], (center[a] - semi_axes[a], center[a] + semi_axes[a])))
            for a in range(3)
        ]
        x, y, z = (((self.axes[a][box[a]] - float(center[a])) / float(semi_axes[a])) ** 2 for a in range(3))
        region = self.codes[box[2], box[1], box[0]]
        is_replaceable = np.array([name in replaces for name in _TISSUES])
        region[(x + y[:, None] < 1 - z[:, None, None]) & is_replaceable[region]] = TISSUE_CODES[tissue]

    def paint_tube(
        self, tissue: str, start: ArrayLike, end: ArrayLike, radius: float, replaces: tuple[str, ...]
    ) -> None:
        count = int(np.linalg.norm(np.asarray(end) - np.asarray(start)) / radius * 1.5) + 2
        for center in np.linspace(np.asarray(start), np.asarray(end), count):
            self.paint_ellipsoid(tissue, center, radius, replaces)


@lru_cache(maxsize=1)
def _build_atlas() -> np.ndarray:
    canvas = _Canvas()
    x, y, z = canvas.axes[0], canvas.axes[1][:, None], canvas.axes[2][:, None, None]

    def compute_norm(x0: float, y0: float, width: float, depth: float, power: float = 2) -> np.ndarray:
        """Return the axial distance from ``(x0, y0)`` in a norm that is 1 on a superellipse."""
        return (np.abs((x - x0) / width) ** power + np.abs((y - y0) / depth) ** power) ** (1 / power)

    trunk, waist = compute_norm(0, 0, 166, 116, 2.5), 1 - 0.06 * np.exp(-(((z + 90) / 80) ** 2))
    cavity = trunk < 0.81 * waist
    canvas.paint_mask("fat", cavity)
    dome = np.maximum(128 - 62 * compute_norm(-55, -8, 85, 95) ** 2, 116 - 62 * compute_norm(62, 0, 85, 95) ** 2)
    canvas.paint_mask("muscle", cavity & (z > dome - 4))
    canvas.paint_mask("lung", cavity & (z > dome))
    canvas.paint_ellipsoid("muscle", (22, -32, 145), (58, 46, 46), ("lung",))
    canvas.paint_ellipsoid("blood", (26, -32, 148), (42, 32, 32), ("muscle",))
    for side in (-1, 1):
        canvas.paint_mask("muscle", cavity & (compute_norm(side * 30, 82, 34, 24) < 1))
        canvas.paint_ellipsoid("muscle", (side * 34, 44, -130), (19, 20, 130))
    canvas.paint_mask("blood", compute_norm(11, 13, 11, 11) < 1)
    canvas.paint_mask("blood", (compute_norm(-24, 12, 12, 9) < 1) & (z < 125))
    _paint_spine(canvas, compute_norm(0, 44, 21, 18), compute_norm(0, 71, 9, 8), compute_norm(0, 88, 4, 12), z)
    _paint_organs(canvas)

    wall = ~cavity & (trunk < 0.89 * waist)
    canvas.paint_mask("fat", ~cavity & (trunk < waist))
    canvas.paint_mask("muscle", wall)
    # The ribs slope inferiorly and anteriorly, and end before the midline.
    height = z - 0.4 * y
    ribs = (np.abs(x) > 28 + np.maximum(-y, 0) * 0.6) & (trunk > 0.825 * waist) & (trunk < 0.87 * waist)
    canvas.paint_mask("bone", ribs & (height % 32 < 11) & (height > -35))
    return canvas.codes


def _paint_spine(canvas: _Canvas, body: np.ndarray, canal: np.ndarray, process: np.ndarray, z: np.ndarray) -> None:
    vertebra = z % 34 < 26
    canvas.paint_mask("disc", body < 1)
    canvas.paint_mask("bone", ((body < 1) | (canal < 1.5) | (process < 1)) & vertebra)
    canvas.paint_mask("marrow", (body < 0.86) & (np.abs(z % 34 - 13) < 11))
    canvas.paint_mask("fluid", canal < 1)


def _paint_organs(canvas: _Canvas) -> None:
    for side, sign, height in (("right", -1, -42), ("left", 1, -28)):
        cortex, medulla = f"{side} cortex", f"{side} medulla"
        center = np.array([sign * 70, 42, height])
        # Air is a placeholder for the perirenal fat, which the neighbouring organs would otherwise replace.
        canvas.paint_ellipsoid("air", center, (33, 32, 58))
        canvas.paint_ellipsoid(cortex, center, (28, 27, 53), ("air",))
        canvas.paint_ellipsoid(medulla, center, (20, 19, 43), (cortex,))
        canvas.paint_ellipsoid("air", center + np.array([-sign * 13, -9, 0]), (17, 12, 21), (cortex, medulla))
    canvas.paint_ellipsoid("fluid", (-52, -48, -8), (14, 20, 20))
    canvas.paint_ellipsoid("liver", (-78, -4, 55), (66, 84, 80))
    canvas.paint_ellipsoid("liver", (-104, -4, 5), (32, 58, 70))
    canvas.paint_ellipsoid("liver", (-12, -50, 70), (74, 40, 44))
    canvas.paint_ellipsoid("spleen", (108, 36, 48), (30, 46, 56))
    canvas.paint_ellipsoid("spleen", (82, 58, 60), (38, 24, 38))
    porta, cava = (-42, -14, 38), (-28, 6, 104)
    for start, end, radius in (
        (porta, (-92, -6, 42), 6),
        (porta, (-22, -52, 62), 5),
        ((-22, -52, 62), (28, -56, 76), 3.5),
        ((-92, -6, 42), (-108, 28, 5), 4),
        ((-92, -6, 42), (-112, -36, 60), 4),
        ((-92, -6, 42), (-102, -26, -25), 3.5),
        (cava, (-98, 30, 68), 4.5),
        (cava, (-76, -52, 66), 4.5),
    ):
        canvas.paint_tube("liver vessel", start, end, radius, ("liver",))
    canvas.paint_tube("blood", porta, (-8, -16, -5), 6, ("fat",))
    canvas.paint_ellipsoid("gut", (66, -24, 52), (36, 40, 50))
    canvas.paint_ellipsoid("fluid", (66, -24, 52), (30, 34, 44), ("gut",))
    canvas.paint_ellipsoid("lung", (66, -48, 58), (24, 14, 28), ("fluid",))
    canvas.paint_tube("pancreas", (-16, -14, -22), (22, -16, 2), 13, ("fat",))
    canvas.paint_tube("pancreas", (22, -16, 2), (72, 10, 16), 11, ("fat",))
    rng = np.random.default_rng(1)
    for origin in rng.uniform((-95, -62, -165), (105, -8, -35), (34, 3)):
        canvas.paint_tube("gut", origin, origin + rng.uniform(-22, 22, 3), 11, ("fat",))
    for sign, height in ((-1, -42), (1, -28)):
        canvas.paint_ellipsoid("fat", (sign * 70, 42, height), (34, 33, 59), ("air",))
