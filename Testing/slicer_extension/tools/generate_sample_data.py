"""Writes Resources/SampleData from the phantom."""

from pathlib import Path

from DualStreamRegistrationLib.scene.sample_data import add_phantom
from slicer_extension.harness.scene import save_node, start_scene

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[3] / "Resources" / "SampleData"
SPACING_MM = 3.0

if __name__ == "__main__":
    start_scene()
    nodes = add_phantom(SPACING_MM)
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for node, name in ((nodes.mr, "MR.nrrd"), (nodes.ct, "CT.nrrd"), (nodes.ct_organs, "CT.seg.nrrd")):
        save_node(node, OUTPUT_DIRECTORY / f"Phantom{name}")
