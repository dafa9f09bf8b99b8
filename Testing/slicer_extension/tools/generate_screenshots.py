"""Writes the manual's pictures of the panel and the slice views, from the phantom."""

import sys
from pathlib import Path

import numpy as np
import slicer
from PIL import Image, ImageDraw

from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.sample_data import add_phantom, add_volume
from slicer_extension.factories import add_mask
from slicer_extension.harness import application, qt
from slicer_extension.harness.proxy import unwrap
from slicer_extension.harness.rendering import SliceView
from slicer_extension.harness.scene import start_scene
from support.ablation_phantom import make_ablation_phantom

OUTPUT_DIRECTORY = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[3] / "docs" / "images"
SPACING_MM = 2.5
PANEL_WIDTH = 460
VIEW_WIDTH, VIEW_HEIGHT, FIELD_OF_VIEW_MM = 400, 300, 380


def save_image(image, name):
    image.quantize(256, dither=Image.Dither.NONE).save(OUTPUT_DIRECTORY / name, optimize=True)


def save_panel(widget, name, *open_sections):
    for section in ("result", "report", "correct", "ablation"):
        getattr(widget.panel.ui, f"{section}Section").collapsed = section not in open_sections
    window = unwrap(widget.parent)
    qt.QApplication.processEvents()
    window.setFixedWidth(PANEL_WIDTH)
    window.setFixedHeight(window.heightForWidth(PANEL_WIDTH))
    qt.QApplication.processEvents()
    window.grab().save(str(OUTPUT_DIRECTORY / name))


def save_views(panel, name, center, column_count, views):
    """Each of ``views`` is an orientation, a mode's title and a stage."""
    view, menu = SliceView(VIEW_WIDTH, VIEW_HEIGHT), panel.ui.modeMenu
    sheet = Image.new("RGB", (column_count * VIEW_WIDTH, len(views) // column_count * VIEW_HEIGHT))
    for index, (orientation, title, stage) in enumerate(views):
        view.node.SetOrientation(orientation)
        view.node.SetFieldOfView(FIELD_OF_VIEW_MM, FIELD_OF_VIEW_MM * VIEW_HEIGHT / VIEW_WIDTH, 1)
        mrml.center_slice_views(center)
        menu.currentIndex = [menu.itemText(item) for item in range(menu.count)].index(title)
        if stage:
            getattr(panel.ui, f"{stage}StageButton").click()
        image = view.render_image()
        ImageDraw.Draw(image).text(
            (8, 6), ", ".join(filter(None, (title, stage))), font_size=16, stroke_width=2, stroke_fill="black"
        )
        sheet.paste(image, (index % column_count * VIEW_WIDTH, index // column_count * VIEW_HEIGHT))
    menu.currentIndex = 0
    view.close()
    save_image(sheet, name)


def capture_registration(widget):
    panel, ui, nodes = widget.panel, widget.panel.ui, add_phantom(SPACING_MM)
    panel.enter()
    panel.binding["carry"] = [nodes.ct_organs]
    application.click_and_wait(panel, ui.registerButton)
    save_panel(widget, "panel.png", "result")
    ui.regionSelector.setCurrentNode(nodes.ct_organs)
    ui.regionSelector.setCurrentSegmentID("left kidney")
    ui.rigidButton.click()
    save_panel(widget, "correction.png", "correct")
    center = nodes.phantom.mr.grid.get_corners().mean(0) + np.array([0, 25, 10])
    stages = [
        (orientation, "Color fusion", stage) for orientation in ("Axial", "Coronal") for stage in ("before", "after")
    ]
    save_views(panel, "before-after.png", center, 2, stages)
    modes = [("Checkerboard", "rigid"), ("Checkerboard", "after")]
    modes += [
        (title, "") for title in ("Rigid against deformable", "Deformation grid", "Estimated error", "Confidence")
    ]
    save_views(panel, "review-modes.png", center, 3, [("Coronal", *mode) for mode in modes])


def capture_ablation(widget):
    panel, ui, phantom = widget.panel, widget.panel.ui, make_ablation_phantom(3, SPACING_MM)
    ct, mr = add_volume(phantom.ct, "CT after ablation"), add_volume(phantom.mr, "MR before ablation")
    tumor, zone = add_mask(phantom.tumor, "Tumor", mr), add_mask(phantom.ablation_zone, "Zone", ct)
    for name, value in {"fixed": ct, "moving": mr, "target": "liver", "carry": [tumor]}.items():
        panel.binding[name] = value
    for node, button in ((tumor, ui.tumorButton), (zone, ui.ablation_zoneButton)):
        ui.ablationSelector.setCurrentNode(node)
        ui.ablationSelector.setCurrentSegmentID("id9")
        button.click()
    application.click_and_wait(panel, ui.registerButton)
    save_panel(widget, "panel-ablation.png", "result", "ablation")


if __name__ == "__main__":
    start_scene()
    application.start_qt()
    qt.QApplication.setFont(qt.QtGui.QFont("DejaVu Sans", 9))
    slicer.app = application.Application()
    module_widget = application.open_module()
    capture_registration(module_widget)
    slicer.mrmlScene.Clear()
    capture_ablation(module_widget)
    application.close_module(module_widget)
