"""Measures what the node interface adds to a warm registration, and for how long it blocks the GUI thread."""

import argparse
import time

import slicer

from dualstream.core.volume import Volume
from dualstream.phantom import make_phantom
from dualstream.resampling.volumes import resample_volume
from DualStreamRegistrationLib.scene.sample_data import add_volume
from slicer_extension.factories import add_mask
from slicer_extension.harness import application, qt
from slicer_extension.harness.scene import start_scene


def add_upsampled_phantom(ct_shape, mr_shape):
    phantom = make_phantom()
    ct_grid = phantom.ct.grid.with_shape(ct_shape)
    ct = add_volume(resample_volume(phantom.ct, ct_grid), "CT")
    mr = add_volume(resample_volume(phantom.mr, phantom.mr.grid.with_shape(mr_shape)), "MR")
    liver = resample_volume(phantom.ct_labels, ct_grid, nearest=True).voxels == 1
    return mr, ct, add_mask(Volume(liver.view("u1"), ct_grid), "liver", ct)


def measure_click(panel, button):
    """Return the wall time, this process's CPU time, and the CPU time of the longest turn of the event loop."""
    start, turn_seconds, run_turn = time.perf_counter(), [], button.click
    while not turn_seconds or panel.runner.job:
        turn_start = time.process_time()
        run_turn()
        turn_seconds.append(time.process_time() - turn_start)
        run_turn = qt.QApplication.processEvents
        time.sleep(0.005)
    return time.perf_counter() - start, sum(turn_seconds), max(turn_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct-shape", type=int, nargs=3, default=(300, 512, 512))
    parser.add_argument("--mr-shape", type=int, nargs=3, default=(72, 260, 320))
    arguments = parser.parse_args()
    start_scene()
    application.start_qt()
    slicer.app = application.Application()
    widget = application.open_module()
    panel = widget.panel
    mr, ct, liver = add_upsampled_phantom(arguments.ct_shape, arguments.mr_shape)
    print(f"{'Seconds':20}{'total':>10}{'pipeline':>10}{'GUI CPU':>10}{'longest':>10}")
    for title, fixed, moving, carried in (("CT onto MR", mr, ct, "carry"), ("MR onto CT", ct, mr, "carryFromFixed")):
        panel.binding["fixed"], panel.binding["moving"], panel.binding[carried] = fixed, moving, [liver]
        total, gui_cpu, longest = measure_click(panel, panel.ui.registerButton)
        print(f"{title:20}{total:10.2f}{panel.result.report['seconds']['total']:10.2f}{gui_cpu:10.2f}{longest:10.2f}")
    for index in reversed(range(panel.ui.modeMenu.count)):
        start = time.process_time()
        panel.ui.modeMenu.currentIndex = index
        print(f"{panel.ui.modeMenu.currentText:40}{time.process_time() - start:10.2f}")
    application.close_module(widget)


if __name__ == "__main__":
    main()
